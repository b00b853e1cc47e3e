"""Fine-tuning the segmenter and then training on its masks, on a cohort small enough for a test."""

import json
import shutil

import nibabel
import numpy as np
import pytest
from scipy import ndimage

from flwr_cardio.api.predict import predict
from flwr_cardio.api.segment import segment
from flwr_cardio.api.simulate import simulate
from flwr_cardio.data.phantom import PhantomSource, draw_patient, draw_scanner
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.errors import DataError, ModelError
from flwr_cardio.models.builtin import BuiltinSegmenter
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.registry import deal_cohort


@pytest.fixture(scope="module")
def two_stages(cohort_folder):
    changes = {"data.path": str(cohort_folder), "sites": 2, "rounds": 3, "segmenter": "unet", "unet.rounds": 2}
    return Settings().replace(changes)


@pytest.fixture(scope="module")
def trained(two_stages, tmp_path_factory):
    return simulate(two_stages.replace({"out": str(tmp_path_factory.mktemp("unet"))}))


def run(settings, folder, **changes):
    return simulate(settings.replace({"out": str(folder), **{key.replace("__", "."): v for key, v in changes.items()}}))


def segmenter_of(folder):
    return (folder / "segmenter.safetensors").read_bytes()


def test_the_segmenter_learns_and_the_report_says_that_it_ran(trained):
    assert [training["task"] for training in trained.metrics["trainings"]] == [
        "segmentation",
        "distribution",
        "diagnosis",
    ]
    assert trained.metrics["segmentation"]["LV Dice"] > 0.9
    assert "built-in, fine-tuned" in (trained.folder / "report.html").read_text()


def test_fine_tuning_learns_the_sites_own_convention(two_stages, cohort_folder, tmp_path):
    folder = shutil.copytree(cohort_folder, tmp_path / "cohort")
    for file in folder.glob("*/*_gt.nii.gz"):
        image = nibabel.load(file)
        mask = np.asarray(image.dataobj).copy()
        mask[ndimage.binary_dilation(mask == 3, ndimage.generate_binary_structure(2, 1)[..., None])] = 3
        nibabel.save(nibabel.Nifti1Image(mask, image.affine), file)
    outcome = run(two_stages, tmp_path / "out", data__path=str(folder), rounds=1)
    study = PhantomSource(draw_patient(1, 0), draw_scanner(7, 0)).read()
    before, after = (
        np.sum(each(study) == 3) for each in (BuiltinSegmenter(), TrainedModel.load(outcome.folder).segmenter)
    )
    assert 1.08 < after / before < 1.3


def test_threads_and_encryption_change_no_bit(two_stages, tmp_path, monkeypatch):
    short = two_stages.replace({"unet.rounds": 2, "data.path": "", "data.patients": 5, "rounds": 1})
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    threaded = run(short, tmp_path / "a")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert segmenter_of(run(short, tmp_path / "b", encryption="none").folder / "model") == segmenter_of(
        threaded.folder / "model"
    )


def test_a_site_without_masks_joins_the_second_stage(two_stages, trained, cohort_folder, tmp_path):
    folder = shutil.copytree(cohort_folder, tmp_path / "cohort")
    for case in deal_cohort(two_stages, 3)[0].cases:
        for mask in (folder / case.id).glob("*_gt.nii.gz"):
            mask.unlink()
    outcome = run(
        two_stages, tmp_path / "out", data__path=str(folder), sites=3, init=str(trained.folder), unet__rounds=1
    )
    assert (outcome.metrics["studies"], outcome.metrics["facts"]["Segmenter"]) == (15, "built-in, fine-tuned")
    assert segmenter_of(outcome.folder / "model") != segmenter_of(trained.folder / "model")


def test_with_no_masks_anywhere_the_built_in_one_stays(two_stages, cohort_folder, tmp_path):
    folder = shutil.copytree(cohort_folder, tmp_path / "cohort", ignore=shutil.ignore_patterns("*_gt*"))
    outcome = run(two_stages, tmp_path / "out", data__path=str(folder))
    assert (
        outcome.metrics["facts"]["Segmenter"] == "built-in, since too few sites have contours of all three structures"
    )
    assert [training["task"] for training in outcome.metrics["trainings"]] == ["distribution", "diagnosis"]


def test_init_reuses_the_segmenter_and_goes_on_training(small_run, trained, tmp_path):
    changes = {"init": str(trained.folder / "model"), "rounds": 1, "train__learning_rate": 1e-9}
    outcome = run(small_run, tmp_path, **changes)
    assert segmenter_of(outcome.folder / "model") == segmenter_of(trained.folder / "model")
    before, after = (TrainedModel.load(each.folder).classifier.state_dict() for each in (trained, outcome))
    for name, weights in before.items():
        np.testing.assert_allclose(after[name], weights, atol=1e-5)
    assert not any("`init`" in warning for warning in outcome.metrics["warnings"])


@pytest.mark.parametrize("changes", [{"seed": 1}, {"folds": 5, "refit": False}])
def test_init_that_has_seen_test_patients_is_flagged(small_run, tmp_path, changes):
    earlier = run(small_run, tmp_path / "earlier").folder
    assert "too high" in " ".join(run(small_run, tmp_path, init=str(earlier), **changes).metrics["warnings"])


def test_an_adaptive_run_ends_on_the_servers_model_however_long_the_local_steps(small_run, tmp_path):
    folder = run(small_run, tmp_path, train__optimiser="adamw", train__learning_rate=2).folder
    assert TrainedModel.load(folder).classifier.network.merging.weight_hh_l0.abs().max() < 0.3


def test_a_thin_stack_is_referred(trained, cohort_folder, tmp_path):
    nibabel.save(nibabel.load(cohort_folder / "patient001/patient001_4d.nii.gz").slicer[:, :, 2:4], tmp_path / "a.nii")
    assert "too little of the heart" in predict(tmp_path, trained.folder)[0].reason


def test_each_fold_starts_from_its_own_model_and_only_under_the_same_split(small_run, tmp_path):
    settings = small_run.replace({"folds": 2, "refit": False})
    folds = run(settings, tmp_path / "first").folder / "folds"
    again = run(settings, tmp_path / "again", init=str(folds), seed=5, data__split_seed=0)
    assert not any("`init`" in warning for warning in again.metrics["warnings"])
    with pytest.raises(ModelError, match="has seen some of those patients"):
        run(settings, tmp_path / "leaky", init=str(folds), seed=5)
    fewer = shutil.copytree(settings.data.path, tmp_path / "fewer", ignore=shutil.ignore_patterns("patient000"))
    with pytest.raises(ModelError, match="another split"):
        run(settings, tmp_path / "leaky", init=str(folds), data__path=str(fewer))


def test_predict_reports_function_and_takes_corrected_contours(command, trained, cohort_folder, tmp_path):
    patient, model = cohort_folder / "patient001", trained.folder / "model"
    (plain,) = predict(patient, model)
    (file,) = segment(patient, tmp_path / "masks", model)
    (unchanged,) = predict(patient, model, ReadingOptions(masks=file.parent))
    assert (plain.corrected_frames, unchanged.probabilities) == ([], plain.probabilities)

    image = nibabel.load(file)
    masks = np.asarray(image.dataobj).copy()
    masks[:, :, :2] = 0
    nibabel.save(nibabel.Nifti1Image(masks, image.affine), file)
    (corrected,) = json.loads(command("predict", patient, "--model", model, "--masks", file.parent, "--json").stdout)
    function, voxel_ml = corrected["function"], np.prod(image.header.get_zooms()[:3]) / 1000
    assert function["lv"]["edv_ml"] == pytest.approx(np.sum(masks[..., function["end_diastole"]] == 3) * voxel_ml)
    assert function["lv"]["edv_ml"] < plain.function.lv.edv_ml

    file.rename(file.with_name("someone else.nii.gz"))
    with pytest.raises(DataError, match="No contours"):
        predict(patient, model, ReadingOptions(masks=file.parent))
