"""Quality control and the choice of segmenter, through training and the commands."""

import json
import shutil

import nibabel
import numpy as np
import pytest
from typer.testing import CliRunner

from flwr_cardio.api.predict import predict
from flwr_cardio.api.segment import segment
from flwr_cardio.api.simulate import simulate
from flwr_cardio.cli.main import app
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.study import Structure
from flwr_cardio.errors import OutputError, SettingsError
from flwr_cardio.imaging.preprocess import Preprocessor
from flwr_cardio.imaging.segmenters import NO_CONTOURS, PARTIAL_CONTOURS, AdaptiveKMeans
from flwr_cardio.imaging.signs import CINE_SIGNS
from flwr_cardio.models.builtin import BuiltinSegmenter, shipped_weights
from flwr_cardio.models.flow import SignFlow
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.cine.diagnosis import CineDiagnosis
from flwr_cardio.tasks.cine.measuring import preprocessor_for
from flwr_cardio.training.task import Setup


def rewrite(file, change):
    image = nibabel.load(file)
    nibabel.save(nibabel.Nifti1Image(change(np.asarray(image.dataobj)), image.affine), file)


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def studies(cohort_folder, tmp_path_factory):
    """Patient 0 has a slice twice, patient 1 no masks, and patient 2 no RV in them."""
    root = shutil.copytree(cohort_folder, tmp_path_factory.mktemp("own") / "studies")
    for file in root.glob("patient000/*.nii.gz"):
        rewrite(file, lambda voxels: voxels[:, :, np.sort([5, *range(voxels.shape[2])])])
    for file in root.glob("patient001/*_gt.nii.gz"):
        file.unlink()
    for file in root.glob("patient002/*_gt.nii.gz"):
        rewrite(file, lambda mask: mask * (mask != Structure.RV))
    return root


@pytest.fixture(scope="module")
def settings(studies):
    return Settings().replace({"data.path": str(studies), "segmenter": "contours", "sites": 2, "rounds": 2})


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    return simulate(settings.replace({"folds": 2, "out": str(tmp_path_factory.mktemp("run"))}))


def test_training_counts_each_problem_and_still_tests_the_faulty_study(run):
    assert run.metrics["quality"]["repeated_slices"] == 1
    assert np.sum(run.metrics["confusion"]) == 13
    warnings = " ".join(run.metrics["warnings"])
    for part in (
        "1 of 13 studies: The same slice",
        "would mislead: 1.",
        "contours of their own: 2",
        "interpolated: 13",
    ):
        assert part in warnings


def test_a_misleading_study_is_not_trained_on(settings, studies):
    cases = [case for case in open_cohort(studies).cases if case.id in ("patient000", "patient003")]
    task = CineDiagnosis(Setup(settings, [case.label for case in cases]))
    assert task.training_examples(cases).targets.tolist() == [1]
    assert task.unseen_examples(cases).targets.tolist() == [0, 1]


def test_contours_diagnoses_from_the_masks_alone(run, studies):
    repeated, bare, partial, sound, *_ = predict(studies, run.folder)
    assert (bare.label, bare.reason, partial.reason) == (None, NO_CONTOURS, PARTIAL_CONTOURS)
    assert (repeated.decision, repeated.function.unreliable) == ("refer", ["lv", "rv", "myocardium"])
    study = open_cohort(studies / "patient003").cases[0].source.read()
    voxel_ml = study.spacing.pixel_area * study.spacing.slices[0] / 1000
    volumes = {frame: np.sum(mask == Structure.LV) * voxel_ml for frame, mask in study.masks.items()}
    lv = sound.function.lv
    assert {lv.end_diastole: lv.edv_ml, lv.end_systole: lv.esv_ml} == pytest.approx(volumes)
    assert (sound.interpolated, sound.problems) == (True, [])
    with pytest.raises(SettingsError, match="draws none"):
        segment(studies, studies / "masks", run.folder)


def test_the_table_marks_what_a_problem_spoils(run, studies):
    result = invoke("predict", studies / "patient000", "--model", run.folder)
    (row,) = (line.split() for line in result.stdout.splitlines() if line.split()[:2] == ["patient000", "refer"])
    assert row[2:8] == ["-"] * 6
    assert all(figure.endswith("?") for figure in row[8:])
    assert result.exit_code == 0


def test_an_unreadable_study_reaches_the_exit_status(run, studies, tmp_path):
    shutil.copytree(studies / "patient003", tmp_path / "patient003")
    (tmp_path / "broken.nii.gz").write_bytes(b"\x1f\x8b nonsense")
    result = invoke("predict", tmp_path, "--model", run.folder, "--json")
    assert (result.exit_code, [own["id"] for own in json.loads(result.stdout)]) == (3, ["patient003"])
    assert invoke("segment", tmp_path, "--out", tmp_path / "masks", "--segmenter", "kmeans").exit_code == 3


def test_other_segmenters_never_see_a_mask_and_survive_a_broken_one(studies, tmp_path):
    def segmenter(study):
        assert not study.masks
        return (3 * (study.images > np.percentile(study.images, 95))).astype(np.uint8)

    folder = shutil.copytree(studies / "patient003", tmp_path / "patient003")
    (sound,) = Preprocessor(segmenter).measure_all(open_cohort(folder).cases)
    rewrite(min(folder.glob("*_gt.nii.gz")), lambda mask: mask + 7)
    (broken,) = Preprocessor(segmenter).measure_all(open_cohort(folder).cases)
    assert np.array_equal(broken.curves, sound.curves)
    assert "contours were not used" in broken.warnings[-1]
    wrong = Preprocessor(lambda study: study.images).measure(sound.case)
    assert "must give uint8 masks" in wrong.reason


def test_segment_replaces_only_the_same_studys_masks(studies, tmp_path):
    for name in ("patient003", "patient004"):
        (tmp_path / name).mkdir()
        shutil.copy(studies / name / f"{name}_4d.nii.gz", tmp_path / name / "cine.nii.gz")
    for _ in range(2):
        (file,) = segment(tmp_path / "patient003", tmp_path / "masks", segmenter="kmeans")
    first = file.read_bytes()
    with pytest.raises(OutputError, match="another study's"):
        segment(tmp_path / "patient004", tmp_path / "masks", segmenter="kmeans")
    assert file.read_bytes() == first


def test_a_model_of_pairs_checks_a_cine_at_its_extremes(run, studies):
    flow = TrainedModel.load(run.folder).flow
    cine = open_cohort(studies / "patient003").cases[0]
    analysis = Preprocessor(AdaptiveKMeans()).measure(cine).analysis
    assert np.isfinite(analysis.signs).all()
    assert np.isnan(flow.signs_of(analysis)).sum() == len(CINE_SIGNS)
    assert SignFlow().signs_of(analysis) is analysis.signs


def test_a_model_keeps_the_built_in_weights_that_it_was_trained_with(run, tmp_path):
    model = TrainedModel.load(run.folder)
    older = {name: 0.5 * array if array.dtype.kind == "f" else array for name, array in shipped_weights().items()}
    card = model.card.model_copy(update={"segmenter": "builtin"})
    TrainedModel(card, model.classifier, older, model.flow).save(tmp_path)
    chosen = {
        name: preprocessor_for(Settings().replace({"init": str(tmp_path), "segmenter": name})).segmenter.fingerprint()
        for name in ("auto", "builtin")
    }
    assert chosen["auto"] == BuiltinSegmenter(older).fingerprint() != chosen["builtin"]
    assert chosen["builtin"] == BuiltinSegmenter().fingerprint()
