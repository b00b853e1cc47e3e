import json
import shutil

import numpy as np
import pytest

from flwr_cardio.api.simulate import simulate
from flwr_cardio.errors import DataError, OutputError, RangeError, SettingsError, TooFewPatientsError, TrainingError
from flwr_cardio.federation import client_app, server_app
from flwr_cardio.runtime.local_engine import LocalGrid, run_locally
from flwr_cardio.settings import Settings


def weights(outcome):
    return {file.name: file.read_bytes() for file in outcome.folder.glob("model/*.safetensors")}


def test_encryption_changes_no_bit_of_the_model_and_the_seed_does(small_run):
    encrypted = weights(simulate(small_run))
    assert encrypted
    assert weights(simulate(small_run.replace({"encryption": "none"}))) == encrypted
    assert weights(simulate(small_run.replace({"seed": 1}))) != encrypted


def test_paillier_gives_the_model_that_ckks_does(small_run):
    tiny = small_run.replace({"rounds": 2, "lstm.hidden": 4, "lstm.segments": 1})
    assert weights(simulate(tiny.replace({"encryption": "paillier"}))) == weights(simulate(tiny))


def test_simulated_dropouts_repeat_and_leave_the_quorum(small_run):
    settings = small_run.replace({"sites": 5, "dropout": 0.8, "quorum": 3, "rounds": 4})
    first = simulate(settings)
    model, (_, training) = weights(first), first.metrics["trainings"]
    assert max(cost["absent_sites"] for cost in training["rounds"]) == 2
    assert weights(simulate(settings)) == model


def test_the_phantom_is_learnt_but_not_perfectly(tmp_path):
    metrics = simulate(
        Settings().replace({"data.patients": 40, "folds": 2, "rounds": 25, "out": str(tmp_path)})
    ).metrics
    assert 0.4 < metrics["accuracy"] < 0.97
    assert np.sum(metrics["confusion"], axis=1).tolist() == [8] * 5
    assert [training["name"] for training in metrics["trainings"][1::2]] == ["fold 1", "fold 2", "all patients"]
    assert metrics["synthetic"]


def test_real_patients_are_diagnosed_well_above_chance(real_data, tmp_path):
    settings = Settings().replace(
        {"data.path": str(real_data / "acdc_whole"), "folds": 2, "refit": False, "rounds": 30, "out": str(tmp_path)}
    )
    assert simulate(settings).metrics["accuracy"] >= 0.75


def test_the_last_point_of_the_curve_is_the_reported_accuracy(small_run):
    metrics = simulate(small_run).metrics
    _, training = metrics["trainings"]
    assert training["curves"]["Accuracy on test patients"][-1] == metrics["accuracy"]
    assert all(cost["bytes_down"] > 0 < cost["bytes_up"] for cost in training["rounds"])


@pytest.mark.parametrize("changes", [{"sites": 1}, {"sites": 15}, {"data.dirichlet_alpha": 0.05, "sites": 5}])
def test_sites_may_be_few_tiny_or_skewed(small_run, changes):
    assert np.sum(simulate(small_run.replace(changes)).metrics["confusion"]) == 3


def test_earlier_results_are_kept(small_run):
    first = simulate(small_run)
    second = simulate(small_run.replace({"rounds": 1}))
    assert json.loads((second.folder / "earlier-1/metrics.json").read_text()) == first.metrics
    assert second.metrics["settings"]["rounds"] == 1


def test_a_damaged_study_is_left_out_and_counted(small_run, cohort_folder, tmp_path):
    folder = shutil.copytree(cohort_folder, tmp_path / "cohort")
    cine = folder / "patient003/patient003_4d.nii.gz"
    cine.write_bytes(cine.read_bytes()[:50_000])
    (folder / "patient004/patient004_4d.nii.gz").write_bytes(b"")
    outcome = simulate(small_run.replace({"data.path": str(folder)}))
    assert (outcome.metrics["studies"], outcome.metrics["left_out"]) == (13, 2)
    assert "left out as unusable: 2" in (outcome.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"sites": 16}, TooFewPatientsError, "15 labelled patients cannot fill 16 sites"),
        ({"folds": 16}, TooFewPatientsError, "at least 16"),
        (
            {"train.learning_rate": 1e30, "train.epochs": 3},
            TrainingError,
            "the loss is nan. Lower `train.learning_rate`",
        ),
        ({"train.learning_rate": 1e6}, RangeError, "Lower the learning rate"),
        ({"quorum": 4}, SettingsError, "only 3 sites"),
        ({"out": "/proc/nowhere"}, OutputError, "another `out`"),
    ],
)
def test_a_run_that_cannot_work_says_why(small_run, changes, error, message):
    with pytest.raises(error, match=message):
        simulate(small_run.replace(changes))


def test_studies_without_labels_cannot_be_trained_on(small_run, cohort_folder, tmp_path):
    shutil.copytree(cohort_folder, tmp_path / "cohort", ignore=shutil.ignore_patterns("Info.cfg"))
    with pytest.raises(DataError, match="has a diagnosis"):
        simulate(small_run.replace({"data.path": str(tmp_path / "cohort")}))


@pytest.mark.parametrize(
    ("run_config", "message"),
    [({"out": "results"}, "absolute"), ({"data.path": "../scans"}, "absolute"), ({"sites": 5}, "num-supernodes=5")],
)
def test_the_server_app_refuses_what_flwr_run_cannot_honour(run_config, message):
    with pytest.raises(SettingsError, match=message):
        run_locally(server_app.app, LocalGrid(client_app.app, 2, run_config))
