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

from flwr_cardio.api.predict import predict
from flwr_cardio.api.segment import segment
from flwr_cardio.api.simulate import simulate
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


@pytest.mark.usefixtures("_installed")
def test_an_added_task_sees_no_body_size_that_fewer_than_k_people_share(small_run):
    with pytest.raises(NoExamplesError):
        simulate(small_run.replace({"task": "body_size", "anonymity.k": 6}))


@pytest.mark.parametrize(("key", "known"), [("model", "lstm, mf_lstm"), ("task", "cine"), ("segmenter", "builtin")])
def test_a_name_that_nothing_installed_offers_is_refused(small_run, key, known):
    with pytest.raises(SettingsError, match=f"There is no {key} `os:system`. Choose among {known}"):
        simulate(small_run.replace({key: "os:system"}))
