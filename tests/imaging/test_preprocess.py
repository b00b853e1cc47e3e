import shutil
import threading
from dataclasses import dataclass, field

import joblib
import numpy as np
import pytest

from flwr_cardio.data import phantom
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.study import Covariates
from flwr_cardio.imaging.cache import Cache
from flwr_cardio.imaging.features import FEATURES, cycle_features
from flwr_cardio.imaging.measures import measure
from flwr_cardio.imaging.preprocess import Preprocessor
from flwr_cardio.parallel import blas, map_on_all_cores


@dataclass
class Threshold:
    """A segmenter that counts its calls."""

    percentile: int = 90
    calls: list = field(default_factory=list)

    def fingerprint(self):
        return str(self.percentile)

    def __call__(self, study):
        self.calls.append(study)
        return (3 * (study.images > np.percentile(study.images, self.percentile))).astype(np.uint8)


def test_the_cache_goes_by_content_and_settings(tmp_path, write_patient):
    first = write_patient(tmp_path / "a", 0)
    cache = Cache(tmp_path / "cache")

    def calls(folder, percentile=90):
        segmenter = Threshold(percentile)
        (result,) = Preprocessor(segmenter, cache).measure_all(open_cohort(folder).cases)
        return len(segmenter.calls), result.curves.tolist()

    fresh, curves = calls(first)
    assert fresh == 1
    assert calls(shutil.copytree(first, tmp_path / "moved")) == (0, curves)
    assert calls(first, percentile=80)[0] == 1
    for entry in cache.folder.rglob("*.npz"):
        assert entry.stat().st_mode & 0o077 == 0
        entry.write_bytes(entry.read_bytes()[:100])
    assert calls(first) == (1, curves)
    shutil.copy(next(write_patient(tmp_path / "b", 2).glob("*_4d.nii.gz")), next(first.glob("*_4d.nii.gz")))
    assert calls(first)[0] == 1


@pytest.fixture(scope="module")
def curves():
    source = phantom.PhantomSource(phantom.draw_patient(0, 0), phantom.draw_scanner(0, 0))
    return measure(source.true_masks(), source.read().spacing)


def test_features_do_not_depend_on_the_starting_phase(curves):
    features = cycle_features(curves, Covariates(), 20)
    assert features.shape == (20, len(FEATURES))
    np.testing.assert_allclose(cycle_features(np.roll(curves, 5, axis=0), Covariates(), 20), features, atol=1e-6)


def test_features_stay_finite_when_nothing_was_found(curves):
    assert np.isfinite(cycle_features(np.zeros_like(curves), Covariates(50, "F", 170, 70), 20)).all()


def test_studies_are_worked_on_with_one_blas_thread_so_that_results_do_not_depend_on_the_cores():
    def threads(_):
        return {pool["num_threads"] for pool in blas().info()}

    with blas().limit(limits=2):
        assert list(map_on_all_cores(threads, [0], "Counting")) == [{1}]
        assert threads(0) == {2}


@pytest.mark.parametrize(("studies", "in_main_thread"), [(3, True), (4, False), (30, False)])
def test_threads_share_the_cores_by_study_only_if_the_studies_fill_them(monkeypatch, studies, in_main_thread):
    def is_main(_):
        return threading.current_thread() is threading.main_thread()

    monkeypatch.setattr(joblib, "cpu_count", lambda: 4)
    assert list(map_on_all_cores(is_main, range(studies), "Counting", threads=True)) == [in_main_thread] * studies
