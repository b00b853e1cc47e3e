"""Stopped runs, lost sites and full disks."""

import errno
import os
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from flwr_cardio import load_arrays
from flwr_cardio.api import site
from flwr_cardio.api.site_check import check
from flwr_cardio.deployment.coordinator.server_app import recorded_runs
from flwr_cardio.deployment.site.own_data import own_data
from flwr_cardio.deployment.site.runs import SiteRun
from flwr_cardio.errors import (
    BudgetError,
    CardioError,
    ChangedDataError,
    DeploymentError,
    EmptySiteError,
    FederationError,
    PolicyError,
    QuorumError,
    RestoredStateError,
    StorageError,
)
from flwr_cardio.federation.site import Site
from flwr_cardio.plugin.handshake import Membership
from flwr_cardio.tasks.table.declaration import TableDeclaration


class PowerCut(BaseException):
    pass


def cut_after(messages):
    """The server dies before it has read the reply to that message."""
    seen = []

    def meddle(_, message, deliver):
        seen.append(deliver(message))
        if len(seen) == messages:
            raise PowerCut
        return seen[-1]

    return meddle


def charges(folder):
    with closing(sqlite3.connect(folder.ledger_file)) as database:
        return [purpose for (purpose,) in database.execute("SELECT purpose FROM charges")]


def test_a_run_that_stops_at_every_step_ends_with_the_same_model(study):
    expected = study.model(study.agree({"folds": 2, "refit": False, "rounds": 3}).run())
    before = len(study.uploads("north"))
    # The handshake takes four messages. Each later start gets one sum further, and one site ahead of the server.
    with pytest.raises(PowerCut):
        study.run(meddle=cut_after(5))
    stops = 0
    while True:
        try:
            record = study.resume(cut_after(4))
            break
        except PowerCut:
            stops += 1
    # The last stop falls among the messages that end the run.
    assert stops == before
    assert study.model(record) == expected
    uploads = study.uploads("north")[before:]
    assert len(uploads) > len({upload["sha256"] for upload in uploads}) == before


def test_a_site_that_restarts_mid_round_is_asked_again(study):
    def crash_once(name, message, deliver):
        reply = deliver(message)
        if (name, study.round_of(message)) == ("south", 3) and not crashes:
            crashes.append(study.restart(name))
            return study.lost(message)
        return reply

    crashes, expected = [], study.model(study.agree().run())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flwr_cardio.plugin.exchange.CONNECT_SECONDS", 600)
        assert study.model(study.run(meddle=crash_once)) == expected
    assert crashes


def test_without_a_quorum_the_run_fails_and_can_be_resumed(study):
    def lose_west(name, message, deliver):
        return study.lost(message) if (name, study.round_of(message)) == ("west", 2) else deliver(message)

    expected = study.model(study.agree().run())
    with pytest.raises(QuorumError, match="2 of 3 sites"):
        study.run(meddle=lose_west)
    assert study.model(study.resume()) == expected


@pytest.mark.parametrize("away", [range(99), range(6, 24), range(20, 99)], ids=["throughout", "a while", "at the end"])
def test_a_quorum_goes_on_and_the_absent_site_still_gets_the_model(new_study, away):
    def count(name, message, deliver):
        sent.append(name)
        network.offline = {"west"} if len(sent) in away else set()
        return deliver(message)

    study, sent = new_study(4, allow_absent_sites=True).agree({"quorum": 3, "folds": 2, "rounds": 3}), []
    network = study.network(meddle=count)
    network.offline = {"west"} if 0 in away else set()
    record = network.conduct()
    assert ("west" in record.finished_at) == (98 not in away)
    model = study.model(record)
    assert bool(study.session("north").key) == (98 in away)
    record = study.resume()
    assert {study.session(name).closed for name in study.sites} == {"ended"}
    assert study.model(record) == model
    assert len(record.finished_at) == 4
    assert not study.sites["west"].log_file.exists()


def test_a_run_that_lost_its_quorum_between_rounds_resumes_with_everyone(study):
    def leave_after_round_2(name, message, deliver):
        network.offline |= {name} if (name, study.round_of(message)) == ("west", 2) else set()
        return deliver(message)

    network = study.agree().network(meddle=leave_after_round_2)
    # The two that refuse a sum without it are not named.
    with pytest.raises(QuorumError, match=rf"could be asked.*: Node {study.hub.link().nodes['west']}\.$"):
        network.conduct()
    assert len(study.resume().finished_at) == 3


@pytest.mark.parametrize("quorum", [3, 4])
def test_a_site_without_examples_does_not_count_but_gets_the_model(new_study, monkeypatch, quorum):
    """As a site without masks has none for the segmenter."""
    study, train = new_study(4, allow_absent_sites=True).agree({"quorum": quorum}), Site.train
    monkeypatch.setattr(Site, "train", lambda own, *rest: replace(train(own, *rest), examples=own.index))
    if quorum == 4:
        with pytest.raises(QuorumError, match=EmptySiteError.public):
            study.run()
        return
    record = study.run()
    assert (len(record.finished_at), bool(study.model(record))) == (4, True)
    # Describe, evaluate and finish. The others add a census, which they mask twice, and one upload a round.
    assert (len(study.uploads("east")), len(study.uploads("north"))) == (3, 3 + 2 + 4)


def test_a_site_with_no_one_to_test_on_does_not_count_but_gets_the_model(new_study, monkeypatch):
    """As when its test studies cannot be read. Its zeros would pass for scores, and hide no one else's."""

    def untested_at_east(settings, plan, position):
        data = own_data(settings, plan, position)
        return data if position else replace(data, folds=dict.fromkeys(data.folds, 1))

    for module in ("deployment.site.gate", "deployment.site.checks"):
        monkeypatch.setattr(f"flwr_cardio.{module}.own_data", untested_at_east)
    study = new_study(4, release_totals=True, allow_absent_sites=True).agree({"quorum": 3, "rounds": 2})
    record = study.run()
    assert (len(record.finished_at), bool(study.model(record)), record.scores) == (4, True, None)
    assert [upload["arrays"] for upload in study.uploads("east")] == [{}]
    verdicts = [next(r for r in check(study.sites[name].path) if r.topic == "data") for name in ("east", "north")]
    assert ["0 to test on" in verdicts[0].detail, *(verdict.ok for verdict in verdicts)] == [True, False, True]


def test_too_few_sites_are_not_waited_for_for_ever(study):
    network = study.agree().network()
    network.offline = {"west"}
    with pytest.raises(FederationError, match="Only 2 of 3 sites connected"):
        network.conduct()


def test_a_run_is_not_resumed_on_other_patients(study):
    with pytest.raises(PowerCut):
        study.agree().run(meddle=cut_after(14))
    table = study.root / "west.csv"
    rows = table.read_text()
    table.write_text(rows + "50,1.0,ill\n")
    with pytest.raises(QuorumError, check=lambda error: ChangedDataError.public in str(error)):
        study.resume()
    table.write_text(rows)
    assert study.model(study.resume())


@pytest.mark.parametrize("full", ["west/runs", "west/audit", "hub/runs"])
def test_a_full_disk_loses_nothing(study, full):
    def fsync(descriptor):
        if filled and str(Path(f"/proc/self/fd/{descriptor}").readlink()).startswith(str(study.root / full)):
            raise OSError(errno.ENOSPC, "No space left on device")

    def fill(_, message, deliver):
        filled.extend([True] * (study.round_of(message) == 3))
        return deliver(message)

    if not Path("/proc/self/fd").is_dir():
        pytest.skip("needs /proc")
    expected, filled = study.model(study.agree().run()), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(CardioError, match="Free room" if full == "hub/runs" else StorageError.public):
            study.run(meddle=fill)
    assert study.model(study.resume()) == expected
    assert site.audit(study.sites["west"].path).entries
    assert not list(study.root.rglob("*.part"))


def test_under_dp_each_release_is_charged_once_whatever_stops(new_study, monkeypatch):
    """The budget is exactly one run's, so a single charge too many would end it."""
    study, save, saves = new_study(budget=2.0).agree({"dp.epsilon": 2}), SiteRun.save, []

    def cut_between_training_and_saving(run, state):
        if run.folder.is_relative_to(north.path) and len(charges(north)) == 3 and not saves:
            saves.append(run)
            raise PowerCut
        save(run, state)

    north = study.sites["north"]
    monkeypatch.setattr(SiteRun, "save", cut_between_training_and_saving)
    with pytest.raises(PowerCut):
        study.run(meddle=cut_after(14))
    with pytest.raises(PowerCut):
        study.resume()
    assert saves
    assert study.model(study.resume())
    assert charges(north) == [f"table, hold-out, round {n}" for n in (1, 2, 3, 4)]
    status = site.status(north.path)
    assert status.budget["spent"] == pytest.approx(2, rel=0.01)
    assert (status.runs[0]["pooled"], status.runs[0]["local"]["tested"] < 30) == (None, True)

    with pytest.raises(FederationError, match=BudgetError.public):
        study.run()
    north.ledger_file.unlink()
    with pytest.raises(DeploymentError, match="Restore it"):
        study.approve("north")


def test_sites_share_the_noise_only_if_every_policy_accepts_the_colluders(new_study):
    study = new_study(budget=2.0, colluders=1)
    study.join("fourth", budget=2.0)
    study.plan({"dp.epsilon": 2, "dp.colluders": 1, "rounds": 1})
    with pytest.raises(PolicyError, match="set `colluders = 1`"):
        study.approve("fourth")
    policy = study.sites["fourth"].policy_file
    policy.write_text(policy.read_text().replace('colluders = "all"', "colluders = 1"))
    assert study.model(study.approve().run())
    budget = site.status(study.sites["fourth"].path).budget
    assert budget["spent"] <= 2 < 3 < budget["spent_against_all"]


def test_a_site_restored_from_a_backup_draws_no_new_noise_under_a_used_mask(new_study):
    study = new_study(budget=9.0).agree({"dp.epsilon": 2})
    north, backup = study.sites["north"], {}

    def back_up_then_cut(name, message, deliver):
        if (name, study.round_of(message)) == ("north", 2):
            backup.update({file: file.read_bytes() for file in north.runs.glob("*/state")})
            deliver(message)
            raise PowerCut
        return deliver(message)

    with pytest.raises(PowerCut):
        study.run(meddle=back_up_then_cut)
    for file, content in backup.items():
        file.write_bytes(content)
    with pytest.raises(QuorumError, check=lambda error: RestoredStateError.public in str(error)):
        study.resume()
    assert charges(north).count("table, hold-out, round 2") == 1


def test_the_keys_of_a_run_that_never_ends_expire_but_its_model_stays(study, monkeypatch):
    with pytest.raises(PowerCut):
        study.agree().run(meddle=cut_after(20))
    north, (run,), now = study.sites["north"], recorded_runs(study.hub), time.time()
    site.recover(north.path, run.name, study.root / "ahead", study.hub.runs / run.name)
    # As a kill in the middle of a write leaves it.
    (draft := north.runs / run.name / ".x1y2z3.part").write_bytes((north.runs / run.name / "state").read_bytes())
    for days, kept in ((29, True), (31, False)):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86_400)
        study.restart("north")
        study.gates["north"].delete_expired_keys()
        assert bool(study.session("north").key) == draft.exists() == kept
        # A message that brings no new sum does not put the expiry off.
        with pytest.raises(FederationError):
            Membership(study.network(run.config | {"resume": run.name}), "ckks", 3072, 1).found(3)
    site.recover(north.path, run.name, study.root / "own")
    ahead, own = (load_arrays(study.root / name) for name in ("ahead", "own"))
    assert list(ahead) == list(own)
    assert not any(name.startswith("flwr-cardio") for name in own)


@pytest.mark.parametrize(
    ("quorum", "sources", "uploaders"),
    [(4, 3, 4), (4, 2, 0), (3, 3, 3), (3, 2, 0)],
    ids=["the fourth adds zeros", "too few", "the fourth sits out", "too few for a quorum"],
)
def test_an_optional_stage_runs_only_if_enough_sites_have_examples(new_study, monkeypatch, quorum, sources, uploaders):
    """As for the segmenter, with tables in place of contours. The policies ask for three sites in a sum."""

    def stages(declaration):
        (stage,) = declaration.fold_stages()
        return [replace(stage, fold=0, rounds=2, optional=True), replace(stage, fold=0, rounds=2)]

    def without_examples_at_some(own, stage):
        work = prepare(own, stage)
        return replace(work, training=work.training[:0]) if stage == 0 and own.index >= sources else work

    prepare = Site._prepare
    monkeypatch.setattr(Site, "_prepare", without_examples_at_some)
    monkeypatch.setattr(TableDeclaration, "stages", stages)
    study = new_study(4, allow_absent_sites=True).agree({"quorum": quorum})
    record = study.run()
    assert (len(record.finished_at), bool(study.model(record))) == (4, True)
    in_round_1 = [
        any("curve/0/1/Training loss" in sent["arrays"] for sent in study.uploads(name)) for name in study.sites
    ]
    assert sum(in_round_1) == uploaders
