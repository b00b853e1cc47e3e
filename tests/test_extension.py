"""The example package, built and installed as its author would."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
import safetensors.numpy
from typer.testing import CliRunner

from flwr_cardio.api.predict import predict
from flwr_cardio.api.segment import segment
from flwr_cardio.api.simulate import simulate
from flwr_cardio.cli.main import app
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.errors import NoExamplesError, SettingsError

EXAMPLE = Path(__file__).parents[1] / "examples/extension"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extension")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, EXAMPLE]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def _installed(wheel, monkeypatch):
    monkeypatch.syspath_prepend(wheel)


@pytest.mark.usefixtures("_installed")
def test_an_added_model_trains_and_predicts(small_run, cohort_folder):
    model = simulate(small_run.replace({"model": "gru"})).folder / "model"
    assert json.loads((model / "model.json").read_text())["model"] == "gru"
    assert "network.gru.weight_hh_l0" in safetensors.numpy.load_file(model / "diagnosis.safetensors")
    assert sum(predict(cohort_folder / "patient000", model)[0].probabilities.values()) == pytest.approx(1)


@pytest.mark.usefixtures("_installed")
def test_an_added_segmenter_outlines_a_study(cohort_folder, tmp_path):
    (file,) = segment(cohort_folder / "patient000", tmp_path, segmenter="smoothed")
    assert np.unique(nibabel.load(file).dataobj).tolist() == [0, 1, 2, 3]


@pytest.mark.usefixtures("_installed")
def test_an_added_task_is_federated_and_reported(small_run):
    outcome = simulate(small_run.replace({"task": "body_size", "folds": 3, "anonymity.k": 2}))
    assert sum(map(sum, outcome.metrics["confusion"])) == 15
    assert safetensors.numpy.load_file(outcome.folder / "model/weights.safetensors")["weight"].shape == (5, 2)
    assert len(predict(Path(small_run.data.path), outcome.folder)) == 15


@pytest.mark.usefixtures("_installed")
def test_a_declared_task_takes_its_own_setting_sums_a_statistic_and_predicts(cohort_folder, tmp_path):
    common = ["simulate", "task=stature", f"data.path={cohort_folder}", "rounds=2", "sites=2", f"out={tmp_path}"]
    assert CliRunner().invoke(app, [*common, "stature.hidden=3", "folds=2", "anonymity.k=1"]).exit_code == 0
    weights = safetensors.numpy.load_file(tmp_path / "model/weights.safetensors")
    heights = [case.covariates.height_cm for case in open_cohort(cohort_folder).cases]
    assert weights["1.weight"].shape == (3, 1)
    assert 250 * weights["0.mean"] == pytest.approx(np.mean(heights), abs=0.01)

    asking = ["predict", str(cohort_folder / "patient000"), "--model", str(tmp_path)]
    (answer,) = json.loads(CliRunner().invoke(app, [*asking, "--json"]).stdout)
    assert (answer["id"], sum(answer["probabilities"].values())) == ("patient000", pytest.approx(1))
    assert f"{answer['probabilities']['DCM']:.3g}" in CliRunner().invoke(app, asking).stdout


@pytest.mark.usefixtures("_installed")
def test_under_dp_a_statistic_is_charged_to_the_budget(small_run, tmp_path):
    changes = {"task": "stature", "dp.epsilon": 2, "dp.ledger": str(tmp_path / "ledger"), "rounds": 1}
    privacy = simulate(small_run.replace(changes)).metrics["privacy"]
    assert privacy["epsilon_all_runs"] == pytest.approx(2, abs=0.01)


@pytest.mark.usefixtures("_installed")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": "stature", "stature.hidden": 0}, "Bad setting `stature.hidden=0`"),
        ({"task": "stature", "stature.width": 3}, "no setting `stature.width`. That task has: hidden"),
        ({"stature.hidden": 3}, "it needs `task=stature`"),
    ],
)
def test_a_declared_tasks_settings_are_checked(small_run, changes, message):
    with pytest.raises(SettingsError, match=message):
        simulate(small_run.replace(changes))


@pytest.mark.usefixtures("_installed")
def test_an_added_task_sees_no_body_size_that_fewer_than_k_people_share(small_run):
    with pytest.raises(NoExamplesError):
        simulate(small_run.replace({"task": "body_size", "anonymity.k": 6}))


@pytest.mark.parametrize(("key", "known"), [("model", "lstm, mf_lstm"), ("task", "cine"), ("segmenter", "builtin")])
def test_a_name_that_nothing_installed_offers_is_refused(small_run, key, known):
    with pytest.raises(SettingsError, match=f"There is no {key} `os:system`. Choose among {known}"):
        simulate(small_run.replace({key: "os:system"}))
