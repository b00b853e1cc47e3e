"""Whole runs under DP, through the two apps."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from flwr_cardio.api.simulate import simulate
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.errors import BudgetError, SettingsError
from flwr_cardio.federation import client_app, private_site, server_app
from flwr_cardio.federation.site import Prepared
from flwr_cardio.imaging.preprocess import Preprocessor
from flwr_cardio.inference.served import ServedModel
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.models.pretrained import REPRESENTATION, shipped
from flwr_cardio.models.weights import get_weights
from flwr_cardio.plugin.host import Host, Mode
from flwr_cardio.plugin.policy import Policy
from flwr_cardio.privacy.accounting import epsilon_of
from flwr_cardio.privacy.ledger import Ledger
from flwr_cardio.runtime.local_engine import LocalGrid, run_locally
from flwr_cardio.settings import parse_settings
from flwr_cardio.training.task import Examples
from tools.support import faults
from tools.support.consortium import SCHEMA, write_table


@pytest.fixture
def private_run(small_run):
    return small_run.replace({"dp.epsilon": 2, "folds": 2, "refit": False, "rounds": 2, "dp.secure": False})


@pytest.mark.parametrize("changes", [{"refit": True}, {"segmenter": "unet", "unet.rounds": 1, "dp.sampling_rate": 1}])
def test_what_each_site_runs_in_all_stages_costs_the_epsilon_asked_for(private_run, monkeypatch, changes):
    ran = {}

    def record(task, model, examples, mechanism, **options):
        ran.setdefault(options["seeds"][-1], []).append(mechanism)
        return train(task, model, examples, mechanism, **options)

    def record_sums(rows, mechanism, randomness):
        calibrations.append(mechanism)
        return add(rows, mechanism, randomness)

    train, add, calibrations = private_site.train_privately, private_site.noisy_sums, []
    monkeypatch.setattr(private_site, "noisy_sums", record_sums)
    monkeypatch.setattr(private_site, "train_privately", record)
    settings = private_run.replace(changes)
    # A head for each fold and for all patients, and a calibration for each fold.
    heads, sums = 3, 5
    if settings.segmenter == "unet":
        # So few patients would not stand out from the noise of their count.
        monkeypatch.setattr(private_site, "COUNT_DEVIATIONS", -10)
        heads, sums = 2, 3
        settings = settings.replace({"data.path": "", "data.patients": 5, "folds": 1, "data.split_seed": 1})
    metrics = simulate(settings).metrics
    assert len(ran) == 3
    assert len(calibrations) == 3 * sums
    for mechanisms in ran.values():
        # A fold's head and its calibration see different patients, so only one of the two counts.
        mechanisms += calibrations[:3:3] + calibrations[-1:] * (heads - 1)
        assert 1.98 < epsilon_of(mechanisms, delta=1e-5) <= 2
    assert metrics["privacy"]["epsilon"] == pytest.approx(epsilon_of(ran[0], delta=1e-5))
    assert metrics["facts"]["Differential privacy"].startswith("epsilon 2 at each site")


def test_a_head_from_one_release_gives_a_model_like_any_other(small_run, cohort_folder, tmp_path):
    changes = {"rounds": 50, "dp.epsilon": 2, "dp.ledger": str(tmp_path / "ledgers")}
    outcome = simulate(small_run.replace(changes))
    privacy = outcome.metrics["privacy"]
    assert 1.99 < privacy["epsilon"] == privacy["epsilon_against_all"] == privacy["epsilon_all_runs"] <= 2
    assert "does not cover the names of the classes" in (outcome.folder / "model/model-card.html").read_text()
    model = TrainedModel.load(outcome.folder)
    changed = {
        n for n, own in get_weights(model.classifier).items() if not np.array_equal(own, shipped(REPRESENTATION)[n])
    }
    assert changed == {"network.dense.2.weight", "network.dense.2.bias"}
    assert ServedModel.load(outcome.folder / "model").description.model == "mf_lstm"

    case = open_cohort(cohort_folder / "patient003").cases[0]
    sound = replace(case.source.read(), masks={})
    damaged = faults.drowned_in_noise(sound, np.random.default_rng(0))
    measured = [
        Preprocessor(model.segmenter).measure(replace(case, source=faults.InMemory(s))) for s in (sound, damaged)
    ]
    surprises = model.flow.surprise(np.array([item.analysis.signs for item in measured]))
    assert surprises[0] < model.card.calibration.most_surprise < surprises[1]


def test_declared_classes_keep_a_rare_diagnosis_out_of_the_model(small_run, tmp_path):
    (schema := tmp_path / "schema.json").write_text(json.dumps({"classes": ["DCM", "HCM", "NOR", "amyloid"]}))
    outcome = simulate(small_run.replace({"rounds": 50, "dp.epsilon": 2, "data.schema": str(schema)}))
    assert TrainedModel.load(outcome.folder).card.classes == ("DCM", "HCM", "NOR", "amyloid")
    assert "names of the classes" not in (outcome.folder / "model/model-card.html").read_text()


def test_sites_that_share_the_noise_take_one_step_each_and_report_both_guarantees(tmp_path, monkeypatch):
    def record(task, model, examples, mechanism, **options):
        ran.append(mechanism)
        return train(task, model, examples, mechanism, **options)

    train, ran = private_site.train_privately, []
    monkeypatch.setattr(private_site, "train_privately", record)
    changes = {"task": "table", "table.rows": 200, "sites": 5, "rounds": 2, "encryption": "masks", "out": str(tmp_path)}
    settings = parse_settings(changes | {"dp.epsilon": 2, "dp.colluders": 1, "dp.ledger": str(tmp_path / "ledgers")})
    metrics = simulate(settings).metrics
    (own,) = set(ran)
    assert (len(ran), own.steps) == (10, 1)
    # Four sites do not collude, so their noise together is twice that of one.
    expected = [epsilon_of([replace(own, noise=own.noise * share)] * 2, delta=1e-5) for share in (2, 1)]
    assert 1.99 < expected[0] <= 2
    for key in ("epsilon", "epsilon_all_runs"):
        assert [metrics["privacy"][key], metrics["privacy"][f"{key}_against_all"]] == pytest.approx(expected)
    for page in ("report.html", "model/model-card.html"):
        text = (tmp_path / page).read_text()
        assert f"against the server and any 1 hospital; epsilon {expected[1]:.3g} against all other" in text


@pytest.mark.parametrize(
    ("unsound", "reason"),
    [
        ({"encryption": "none"}, "cannot be shared"),
        ({"quorum": 3}, "every sum"),
        ({"dropout": 0.1}, "every sum"),
        ({"dp.colluders": 3}, "at least 5 sites"),
        ({"train.optimiser": "adamw"}, "optimiser=sgd"),
    ],
)
def test_noise_is_not_shared_where_that_would_be_unsound(unsound, reason, tmp_path, monkeypatch):
    charges = []
    monkeypatch.setattr("flwr_cardio.federation.budget.Budget._charge", lambda *charge: charges.append(charge))
    changes = {"task": "table", "table.rows": 50, "encryption": "masks", "dp.epsilon": 2, "dp.colluders": 1}
    with pytest.raises(SettingsError, match=reason):
        simulate(parse_settings(changes | unsound | {"dp.sampling_rate": 1, "out": str(tmp_path)}))
    assert not charges


@pytest.mark.parametrize(("patients", "takes_part"), [(0, False), (2, False), (200, True)])
def test_only_a_site_with_enough_contoured_patients_fine_tunes(patients, takes_part, monkeypatch):
    settings = parse_settings({"segmenter": "unet", "dp.epsilon": 2})
    host = Host(Mode.SIMULATED, Policy.simulated(3, keeps_results=False), 0, None)
    site = private_site.PrivateSite(settings, [None], host, ledger=None)
    slices = torch.arange(patients).repeat(50)
    work = Prepared(0, None, Examples(slices, slices, slices), None)
    monkeypatch.setattr(site, "_prepare", lambda *_: work)
    assert site._count_privately(0) == site.state.has_enough_examples(0) == takes_part
    if not takes_part:
        assert site._train_round(work, None, 1, 0).examples == 0


def test_nothing_but_the_model_and_the_noisy_sums_depends_on_the_patients(
    private_run, cohort_folder, tmp_path, monkeypatch
):
    def replies(folder):
        def record(*arguments):
            seen.append(reply(*arguments))
            return seen[-1]

        seen = []
        monkeypatch.setattr(client_app, "_reply", record)
        run_locally(server_app.app, LocalGrid(client_app.app, 3, private_run.replace({"data.path": folder}).flatten()))
        contents = [{name: dict(record) for name, record in m.content.items() if name != "arrays"} for m in seen]
        return contents, (tmp_path / "out/model/model.json").read_text()

    reply, add = client_app._reply, private_site.noisy_sums
    monkeypatch.setattr(
        private_site, "noisy_sums", lambda rows, *rest: add({name: a[:0] for name, a in rows.items()}, *rest)
    )
    fewer = shutil.copytree(cohort_folder, tmp_path / "fewer", ignore=shutil.ignore_patterns("patient00[01]"))
    assert replies(str(cohort_folder)) == replies(str(fewer))


def test_every_patient_is_scored_though_no_score_is_sent(private_run):
    assert sum(map(sum, simulate(private_run).metrics["confusion"])) == 15


@pytest.mark.parametrize(
    ("own_data", "secure", "secret"),
    [(True, "auto", True), (True, False, False), (False, "auto", False), (False, True, True)],
)
def test_noise_is_seeded_only_on_synthetic_data_or_when_asked(tmp_path, monkeypatch, own_data, secure, secret):
    monkeypatch.setattr("flwr_cardio.federation.results.result_files", lambda report: {})
    changes = {"task": "table", "sites": 2, "rounds": 2, "dp.epsilon": 1, "dp.secure": secure, "out": str(tmp_path)}
    if own_data:
        write_table(tmp_path / "rows.csv", seed=0)
        (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
        changes |= {"data.path": str(tmp_path / "rows.csv"), "table.schema": str(tmp_path / "schema.json")}
    models = set()
    for encryption in ("ckks", "none"):
        assert simulate(parse_settings(changes | {"encryption": encryption})).metrics["privacy"]["secure"] == secret
        card = json.loads((tmp_path / "model/model.json").read_text())
        assert card["privacy"] == {
            "epsilon": 1,
            "delta": 1e-5,
            "noise": "secret" if secret else "seeded",
            "colluders": 0,
        }
        models.add((tmp_path / "model/table.safetensors").read_bytes())
    assert len(models) == 1 + secret


def test_epsilon_keeps_rising_from_run_to_run_until_the_budget_refuses(private_run, tmp_path):
    settings = private_run.replace({"dp.ledger": str(tmp_path / "ledgers"), "dp.budget": 3.2, "dp.secure": True})
    first = simulate(settings).metrics["privacy"]["epsilon_all_runs"]
    with pytest.raises(BudgetError, match="would have no effect"):
        simulate(settings.replace({"dp.budget": 2}))
    second = simulate(settings).metrics["privacy"]["epsilon_all_runs"]
    assert 1.98 < first < 2.7 < second < 3.2
    with pytest.raises(BudgetError, match=r"over its budget of 3\.2"):
        simulate(settings.replace({"dp.budget": 100}))
    assert Ledger(path=tmp_path / "ledgers/site-3.sqlite", epsilon=3.2, delta=1e-5).spent() == second
    for unprotected in ({"dp.epsilon": 0}, {"dp.secure": False}):
        with pytest.raises(SettingsError, match="only under DP"):
            settings.replace(unprotected)
