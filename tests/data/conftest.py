import numpy as np
import pytest

from flwr_cardio.data.cohort import open_cohort


@pytest.fixture(scope="session")
def pixels():
    """Makes (frame, slice, row, column) noise, in which every image differs from every other."""

    def make(frames=10, slices=4, seed=0, size=(8, 6)):
        return np.random.default_rng(seed).integers(1, 4000, (frames, slices, *size)).astype(np.uint16)

    return make


@pytest.fixture(scope="session")
def only_study():
    def read(path, *arguments, **options):
        (case,) = open_cohort(path, *arguments, **options).cases
        return case.source.read()

    return read
