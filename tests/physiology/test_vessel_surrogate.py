import json
from pathlib import Path

import pytest

from flwr_cardio.api.coronary import coronary, coronary_surrogate
from flwr_cardio.api.coronary import surrogate as api
from flwr_cardio.api.coronary.surrogate import beyond_training
from flwr_cardio.api.export import export
from flwr_cardio.errors import ModelError
from flwr_cardio.inference.options import Server
from flwr_cardio.physiology.vessels.coronary import Conditions
from simulations.vessels import study
from tools.support.service import serving

ARTERY = Path(__file__).parents[2] / "examples/vessels/synthetic_coronary.csv"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("surrogate")
    coronary_surrogate(out, ["rounds=3", "sites=2", "train.epochs=20", "train.server_momentum=0"], anatomies=250)
    return out


def test_a_small_federation_learns_from_rows_marked_as_synthetic(run, capsys):
    metrics = json.loads((run / "metrics.json").read_bytes())
    assert metrics["synthetic"]
    assert metrics["targets"]["ffr"]["pearson"] > 0.85
    study(run, unseen=30)
    assert "Pearson's r | 0." in capsys.readouterr().out


def test_the_surrogate_answers_with_a_wider_interval_unless_it_strays(run, monkeypatch):
    exact = coronary(ARTERY)
    monkeypatch.setattr(api, "MOST_DISAGREEMENT", 1)
    learnt = coronary(ARTERY, model=run)
    assert (learnt.source, learnt.physics["ffr"]) == ("surrogate", exact.ffr)
    assert learnt.ffr != exact.ffr
    assert learnt.ffr_interval[0] < exact.ffr_interval[0] < exact.ffr_interval[1] < learnt.ffr_interval[1]
    monkeypatch.setattr(api, "MOST_DISAGREEMENT", 1e-9)
    assert "not learnt this shape" in coronary(ARTERY, model=run).warnings[0]


def test_a_service_gives_the_same_answer_to_a_client_without_the_weights(run, tmp_path, monkeypatch):
    monkeypatch.setattr(api, "MOST_DISAGREEMENT", 1)
    export(run, tmp_path)
    with serving(run) as service:
        remote = coronary(ARTERY, model=tmp_path, server=Server(service.url))
    local = coronary(ARTERY, model=run)
    assert remote.source == "surrogate"
    assert (remote.ifr, *remote.ffr_interval) == pytest.approx((local.ifr, *local.ffr_interval), abs=1e-5)


def test_beyond_the_trained_ranges_the_physics_answers_and_says_so(run):
    result = coronary(ARTERY, Conditions(pressure_mmhg=170), model=run)
    assert (result.source, result.ffr) == ("physics", result.physics["ffr"])
    assert "`pressure_mmhg` is 170, but it learnt only" in result.warnings[0]


def test_a_model_of_other_inputs_is_refused(run):
    with pytest.raises(ModelError, match="no coronary surrogate"):
        beyond_training({"age": 60, "weight": 80}, run)
