"""A federated run's own flow and calibration, through `predict`."""

import json
from dataclasses import replace

import nibabel
import numpy as np
import pytest

from flwr_cardio.api.predict import predict
from flwr_cardio.api.simulate import simulate
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.study import Spacing
from flwr_cardio.imaging.measures import measure
from flwr_cardio.imaging.preprocess import AdaptiveKMeans
from flwr_cardio.imaging.signs import study_signs
from flwr_cardio.settings import Settings
from simulations import uncertainty


@pytest.fixture(scope="module")
def run(cohort_folder, tmp_path_factory):
    changes = {"data.path": str(cohort_folder), "sites": 3, "rounds": 10, "folds": 3, "refit": False}
    return simulate(Settings().replace({**changes, "out": str(tmp_path_factory.mktemp("run"))}))


def test_each_fold_is_calibrated_on_the_others_and_the_result_on_all(run):
    cards = [run.folder / place / "model.json" for place in ("folds/1", "folds/3", "model")]
    assert [json.loads(card.read_text())["calibration"]["patients"] for card in cards] == [10, 10, 15]
    assert sum(run.metrics["reliability"]["studies"]) == 15
    page = (run.folder / "report.html").read_text()
    assert "When the model is unsure" in page
    assert "Accuracy against share referred" in page


def test_faulty_studies_and_contours_stand_out(run, capsys):
    uncertainty.main(run.folder, faulty=1)
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()]
    faults = {row[0]: row[2:] for row in rows if len(row) == 5 and row[1] == "3"}
    assert faults.pop(uncertainty.REFERENCE)
    assert len(faults) == 10
    assert np.mean([float(auroc) for auroc, _, _ in faults.values()]) > 0.95


def test_a_study_without_a_heart_is_referred_and_shows_no_diagnosis(command, run, tmp_path):
    noise = np.random.default_rng(0).normal(100, 30, (64, 64, 6, 20)).astype(np.float32)
    nibabel.save(nibabel.Nifti1Image(noise, np.diag([2, 2, 10, 1])), tmp_path / "noise.nii")
    (prediction,) = predict(tmp_path, run.folder)
    assert (prediction.label, prediction.decision, prediction.uncertainty.distribution) == (None, "refer", 1)
    table = command("predict", tmp_path, "--model", run.folder).stdout
    assert ["noise", "refer", *"-" * 9] in [line.split() for line in table.splitlines()]
    assert "noise is referred. Nothing in the cine beats" in table


def test_signs_ignore_intensity_range_orientation_and_slice_order(cohort_folder):
    study = replace(open_cohort(cohort_folder / "patient001").cases[0].source.read(), masks={})
    masks, spacing = AdaptiveKMeans()(study), study.spacing
    turned = replace(
        study,
        images=7 * study.images[:, ::-1].swapaxes(2, 3) + 100,
        spacing=Spacing(spacing.column, spacing.row, spacing.slices[::-1]),
    )
    curves = measure(masks, spacing)
    np.testing.assert_allclose(
        study_signs(turned, masks[:, ::-1].swapaxes(2, 3), curves), study_signs(study, masks, curves), atol=1e-3
    )
