import os
import socket
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from hypothesis import settings

from flwr_cardio.data import phantom
from flwr_cardio.settings import Settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

SLOW_FILES = (
    "test_flower_runtime.py",
    "test_tutorials.py",
    "test_simulate.py",
    "test_services.py",
    "test_hosts.py",
    "test_segmenter.py",
    "test_commands.py",
)


def pytest_collection_modifyitems(items):
    """So that neither worker is left with a slow file at the end."""
    items.sort(key=lambda item: item.path.name not in SLOW_FILES)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets named by FLWR_CARDIO_DATA; CONTRIBUTING.md lists its contents."""
    folder = os.environ.get("FLWR_CARDIO_DATA", "")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FLWR_CARDIO_DATA does not name a folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Tests share one cache of their own, and write nothing to the developer's home."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        yield home


@pytest.fixture(scope="session")
def offline():
    """Ray asks cloud metadata addresses who runs it, so it is started only where they cannot be reached."""
    if socket.if_nameindex() != [(1, "lo")]:
        pytest.skip("needs loopback as its only network; `make test` arranges that on Linux")


@pytest.fixture(scope="session")
def command():
    """Runs `flwr-cardio` as a user does."""

    def run(*arguments, **options):
        program = [sys.executable, "-m", "flwr_cardio", *map(str, arguments)]
        return subprocess.run(program, capture_output=True, text=True, check=False, timeout=600, **options)

    return run


@pytest.fixture(scope="session")
def write_patient():
    """Saves phantom patient `index` as an ACDC-style folder under `root`."""

    def write(root, index):
        patient = phantom.draw_patient(7, index)
        study = phantom.PhantomSource(patient, phantom.draw_scanner(7, index % 2)).read()
        folder = root / f"patient{index:03}"
        folder.mkdir(parents=True)
        affine = np.diag([study.spacing.column, study.spacing.row, study.spacing.slices[0], 1])
        nibabel.save(nibabel.Nifti1Image(study.images.T, affine), folder / f"{folder.name}_4d.nii.gz")
        for frame, mask in study.masks.items():
            nibabel.save(nibabel.Nifti1Image(mask.T, affine), folder / f"{folder.name}_frame{frame + 1:02}_gt.nii.gz")
        body = patient.covariates
        (folder / "Info.cfg").write_text(
            f"Group: {patient.label}\nHeight: {body.height_cm}\nWeight: {body.weight_kg}\n"
        )
        return folder

    return write


@pytest.fixture(scope="session")
def cohort_folder(tmp_path_factory, write_patient):
    """Fifteen patients, three of each class. Tests must not change it."""
    root = tmp_path_factory.mktemp("cohort")
    for index in range(15):
        write_patient(root, index)
    return root


@pytest.fixture
def small_run(cohort_folder, tmp_path):
    return Settings().replace({"data.path": str(cohort_folder), "sites": 3, "rounds": 3, "out": str(tmp_path / "out")})
