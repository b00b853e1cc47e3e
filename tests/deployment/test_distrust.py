"""What a provisioned site does when the server asks for more than the plan."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict

from flwr_cardio import EncryptedFedAvg, load_arrays
from flwr_cardio.api import consortium, site
from flwr_cardio.api.predict_table import predict_table
from flwr_cardio.crypto.identity import Identity
from flwr_cardio.crypto.sum.agreement import deal_key, make_key, new_card
from flwr_cardio.deployment.apps import bundle
from flwr_cardio.errors import (
    CardioError,
    DeploymentError,
    EmptySiteError,
    FederationError,
    IntegrityError,
    PlainMessageError,
    PolicyError,
    ProtocolError,
    RosterError,
    SmallCohortError,
    UnapprovedAppError,
    UnapprovedRunError,
    UnreadableDataError,
)
from flwr_cardio.plugin.protocol import ENVELOPE, Reply, Request, disclose, enclose

DIGITS = Path(__file__).parents[2] / "examples/digits"


def refused(kind):
    return pytest.raises(FederationError, check=lambda error: kind.public in str(error))


def rewriting(change, when=lambda request: True):
    def meddle(name, message, deliver):
        request, sums = disclose(message.content, Request)
        if when(request):
            message.content[ENVELOPE] = enclose(request.model_copy(update=change(request)), sums)
        return deliver(message)

    return meddle


def test_every_site_gets_the_same_good_model_and_the_server_nothing(study):
    replies = []
    record = study.agree({"rounds": 10}).run(meddle=lambda _, m, deliver: replies.append(deliver(m)) or replies[-1])
    assert study.model(record)
    assert record.scores is None
    assert not any(disclose(reply.content, Reply)[0].releases for reply in replies)
    # Hello, deal, describe, the first round's census, evaluate, finish and end: otherwise one message a round.
    assert len(replies) == 3 * (10 + 6) + 1

    runs = [site.status(folder.path).runs[0] for folder in study.sites.values()]
    assert [run["local"]["tested"] for run in runs] == [12] * 3
    assert runs[0]["pooled"]["tested"] == 36
    assert runs[0]["pooled"]["auc"] > 0.9
    assert np.mean([run["local"]["accuracy"] for run in runs]) > 0.85
    assert len(predict_table(study.root / "west.csv", Path(runs[0]["model"]))) == 60


DEPARTURES = [
    {"encryption": "none"},
    {"anonymity.k": 0},
    {"quorum": 2},
    {"dp.epsilon": 0.0},
    {"dp.secure": False},
    {"dp.ledger": "/tmp"},
    {"data.path": "/etc"},
    {"out": "/tmp/out"},
    {"init": "/tmp/model"},
    {"model": "os:system"},
    {"task": "other"},
    {"table.label": "age"},
    {"value_range": 1.0},
    {"data.split_seed": 1},
    {"rounds": 11},
    {"rounds": 2.5},
    {"rounds": "3"},
    {"train.learning_rate": float("nan")},
    {"resume": "../.."},
    {"_target_": "os.system"},
]


def test_no_run_config_departs_from_the_plan(study):
    study.agree({"dp.epsilon": 2}, ranges={"rounds": (1, 10), "train.learning_rate": (0.1, 1)})
    for change in DEPARTURES:
        with refused(UnapprovedRunError):
            study.run(meddle=lambda _, message, deliver, change=change: deliver(message, **change))
        assert not list(study.sites["north"].runs.glob("*/state")), change
    assert {run["state"] for run in site.status(study.sites["north"].path).runs} == {"failed"}


def test_a_run_may_choose_within_the_ranges_but_the_same_for_all_and_throughout(study):
    study.agree(ranges={"rounds": (1, 10)})
    metrics = study.sites["north"].runs / study.run({"rounds": 2}).name / "metrics.json"
    assert json.loads(metrics.read_text())["settings"]["rounds"] == 2
    with refused(UnapprovedRunError):
        study.run(meddle=lambda name, message, deliver: deliver(message, rounds=3 if name == "west" else 4))
    with refused(UnapprovedRunError):
        study.run(meddle=lambda _, message, deliver: deliver(message, rounds=5 if study.round_of(message) else 4))


def test_sites_that_approved_different_plans_do_not_train_together(study):
    study.agree()
    study.schema.write_text(study.schema.read_text().replace('["well", "ill"]', '["ill", "well"]'))
    study.plan()
    plans = {name: folder.approved().fingerprint for name, folder in study.approve("west").sites.items()}
    # The server tells each site that the run is of the plan which that site approved.
    failure = study.failure(meddle=lambda name, message, deliver: deliver(message, plan=plans[name]))
    assert failure == f"{UnapprovedRunError.public} These groups differ: north, south; west."
    assert not study.uploads("north")


def test_an_unapproved_app_is_never_unpacked(study):
    with refused(UnapprovedAppError):
        study.agree().run(app=bundle(DIGITS))
    assert not list(study.root.rglob("digits_client.py"))


def test_a_site_without_an_approval_refuses(study):
    study.plan()
    with refused(PolicyError):
        study.run()


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda terms: {"encryption": "none"}, PolicyError),
        (lambda terms: {"encryption": "paillier"}, UnapprovedRunError),
        (lambda terms: {"free_seats": 1}, RosterError),
        (lambda terms: {"members": terms.members[:2], "free_seats": 1}, PolicyError),
        (
            lambda terms: {"members": (*terms.members[:2], new_card(Identity.generate(), terms.members[0].study)[0])},
            RosterError,
        ),
    ],
    ids=["plain", "scheme", "seat", "pair", "stranger"],
)
def test_the_dealer_makes_no_key_on_other_terms(study, change, kind):
    def other_terms(request):
        return {"terms": request.terms.model_copy(update=change(request.terms))}

    with refused(kind):
        study.agree().run(meddle=rewriting(other_terms, lambda request: request.action == "deal"))


@pytest.mark.parametrize(("listed", "kind"), [(True, RosterError), (False, IntegrityError)])
def test_a_key_that_the_server_made_is_refused(study, listed, kind):
    server = Identity.generate()

    def own_key(request):
        first, *others = request.terms.members
        terms = request.terms.model_copy(
            update={"members": (new_card(server, first.study)[0] if listed else first, *others)}
        )
        return {"terms": terms, "grant": deal_key(server, make_key(terms))[1]}

    with refused(kind):
        study.agree().run(meddle=rewriting(own_key, lambda request: request.grant))
    assert not any(study.uploads(name) for name in study.sites)


def test_the_range_of_values_is_the_plans(study):
    def narrow(request):
        return {"conventions": request.conventions.model_copy(update={"value_range": 0.5})}

    with refused(UnapprovedRunError):
        study.agree().run(meddle=rewriting(narrow))


def test_no_site_masks_again_for_a_cohort_below_the_quorum(study, monkeypatch):
    def without_west(name, message, deliver):
        return study.lost(message) if (name, study.round_of(message)) == ("west", 2) else deliver(message)

    monkeypatch.setattr("flwr_cardio.plugin.coordinator.Coordinator.quorum", 2)
    with refused(SmallCohortError):
        study.agree().run(meddle=without_west)
    sums = [upload["sum"] for upload in study.uploads("north")]
    assert len(sums) == len(set(sums))


def test_an_altered_sum_retires_and_deletes_the_key_for_good(study):
    def alter(name, message, deliver):
        if study.round_of(message) == 2:
            request, (*sums, last) = disclose(message.content, Request)
            message.content[ENVELOPE] = enclose(request, [*sums, last[:-100] + bytes(100)])
        return deliver(message)

    with refused(IntegrityError):
        study.agree().run(meddle=alter)
    with refused(IntegrityError):
        study.resume()
    assert "retired" in {study.session(name).closed for name in study.sites}


def test_a_card_of_another_run_is_refused(study):
    def earlier_card(name, message, deliver):
        reply = deliver(message)
        if name == "west" and disclose(message.content, Request)[0].action == "hello":
            reply.content = cards.setdefault(name, reply.content)
        return reply

    cards = {}
    study.agree({"rounds": 1}).run(meddle=earlier_card)
    with refused(UnapprovedRunError):
        study.run(meddle=earlier_card)


@pytest.mark.parametrize(
    ("kind", "change"), [("train", {"server-round": 5}), ("train", {"stage": -1}), ("evaluate", {})], ids=str
)
def test_the_server_cannot_add_or_skip_rounds_or_supply_the_model(study, kind, change):
    def meddle(_, message, deliver):
        if study.round_of(message) == 1:
            model = ArrayRecord([np.zeros(2)])
            records = {"arrays": model, "config": ConfigRecord({**message.content["config"], **change})}
            message = Message(RecordDict({**message.content, **records}), message.metadata.dst_node_id, kind)
            reasons.append(deliver(message).error.reason)
            raise KeyboardInterrupt
        return deliver(message)

    reasons = []
    with pytest.raises(KeyboardInterrupt):
        study.agree().run(meddle=meddle)
    assert reasons == [ProtocolError.public]


def test_details_of_a_failure_stay_in_the_sites_log(study):
    study.agree()
    with (study.root / "west.csv").open("a") as table:
        table.write("50,1.0,Jane Roe\n")
    with refused(UnreadableDataError) as failure:
        study.run()
    west = study.sites["west"]
    assert "Roe" in west.log_file.read_text()
    assert "Roe" not in str(failure.value) + west.audit_file.read_text()


@pytest.mark.parametrize("willing", [3, 2])
def test_final_scores_are_released_only_if_every_policy_allows(new_study, willing):
    study = new_study(willing, release_totals=True)
    if willing < 3:
        study.join("west")
    record = study.agree().run()
    pooled = site.status(study.sites["north"].path).runs[0]["pooled"]
    assert record.scores == (pytest.approx(pooled) if willing == 3 else None)
    study.resume()
    entries = site.audit(study.sites["north"].path).entries
    assert sum("releases" in entry.get("readable", ()) for entry in entries) == (willing == 3)


def test_scores_of_part_of_the_roster_are_never_released(new_study):
    def without_east(name, message, deliver):
        return (
            study.lost(message) if (name, message.metadata.message_type) == ("east", "evaluate") else deliver(message)
        )

    study = new_study(4, release_totals=True, allow_absent_sites=True).agree({"quorum": 3})
    assert study.run(meddle=without_east).scores is None


def train_own_app(study, app, **settings):
    consortium.plan(study.hub.path, settings, app=app)
    network = study.approve().network()
    result = EncryptedFedAvg().start(network, ArrayRecord([np.zeros((64, 10)), np.zeros(10)]), 2)
    return result, [folder.runs / str(network.run.run_id) / "model.safetensors" for folder in study.sites.values()]


def test_an_approved_app_of_ones_own_trains_under_the_plugin(new_study):
    result, files = train_own_app(new_study(release_totals=True), DIGITS, rounds="2")
    assert (list(result.evaluate_metrics_clientapp), result.train_metrics_clientapp) == ([2], {})
    assert result.evaluate_metrics_clientapp[2]["accuracy"] > 0.9
    first, *others = (load_arrays(file).to_numpy_ndarrays() for file in files)
    np.testing.assert_equal(others, [first] * 2)
    assert len({file.read_bytes() for file in files}) == 1


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("mods=[encryption_mod])", "mods=[lambda m, c, _: Message(m.content, reply_to=m)])", ProtocolError),
        ("mods=[encryption_mod])", "mods=[lambda m, c, _: Message(RecordDict(), reply_to=m)])", PlainMessageError),
        ("STEPS = 50", "raise ValueError('Jane Roe')", CardioError),
        ('MetricRecord({"num-examples": len(labels)})', 'MetricRecord({"num-examples": 0})', EmptySiteError),
    ],
    ids=["echo", "no mod", "broken", "no examples"],
)
def test_an_approved_app_still_sends_only_what_the_mod_would(study, old, new, kind):
    app = shutil.copytree(DIGITS, study.root / "app")
    (app / "digits_client.py").write_text((DIGITS / "digits_client.py").read_text().replace(old, new))
    with refused(kind):
        train_own_app(study, app)
    assert not study.uploads("north")


def test_ones_own_app_needs_reading_and_cannot_serve_a_budget(study):
    plan = consortium.plan(study.hub.path, app=DIGITS)
    with pytest.raises(UnapprovedAppError, match="--app"):
        site.approve(study.sites["north"].path, study.hub.plan_file, plan.fingerprint)
    study.join("east", budget=4.0)
    with pytest.raises(DeploymentError, match="cannot be enforced"):
        consortium.plan(study.hub.path)
