"""What can be known before a run is known, at the site in full and at the coordinator as a code."""

import shutil
import threading
import zipfile
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from flwr.app import DEFAULT_TTL

from flwr_cardio.api import consortium, site
from flwr_cardio.api.site_check import check
from flwr_cardio.deployment.coordinator.roll_call import ask_sites
from flwr_cardio.deployment.site import checks, versions
from flwr_cardio.deployment.site.fleet import ServerCheck
from flwr_cardio.errors import FederationError, OversizedAppError, UnreadableDataError

DIGITS = Path(__file__).parents[2] / "examples/digits"
NEED_A_SERVER = ("certificate", "clock", "connection")


def codes(study, offline=()):
    network = study.network()
    network.offline = set(offline)
    return {name: code.name for name, code in ask_sites(study.hub, network, 60).items()}


def failures(folder):
    return {each.topic: each.detail for each in check(folder.path) if not (each.ok or each.topic in NEED_A_SERVER)}


def rename_column(table):
    table.write_text(table.read_text().replace("marker", "troponin"))


def test_each_site_answers_with_a_code_and_nothing_else(new_study, capfd):
    study = new_study(4).agree({"rounds": 3})
    study.plan()
    study.approve("north", "south", "west")
    rename_column(study.root / "west.csv")
    assert codes(study, ["south"]) == {"east": "OTHER_PLAN", "north": "READY", "south": "OFFLINE", "west": "DATA"}
    west = study.sites["west"]
    assert site.audit(west.path).entries[-1]["readiness"] == "DATA"
    assert "marker" in west.log_file.read_text()
    assert "troponin" not in west.audit_file.read_text() + capfd.readouterr().err
    assert (study.uploads("north"), site.status(study.sites["north"].path).runs) == ([], [])


def test_a_renamed_column_is_named_at_the_site_and_the_run_shows_as_failed(study):
    rename_column(study.agree().root / "west.csv")
    assert "marker" in failures(study.sites["west"])["data"]
    with pytest.raises(FederationError, check=lambda error: UnreadableDataError.public in str(error)):
        study.run()
    (run,) = site.status(study.sites["west"].path).runs
    assert (run["state"], run["failure"]) == ("failed", UnreadableDataError.public)


def test_a_full_disk_shows_beforehand(study, monkeypatch):
    monkeypatch.setattr(checks, "LEAST_FREE_MB", 10**12)
    assert list(failures(study.agree().sites["north"])) == ["disk"]
    assert set(codes(study).values()) == {"DISK"}


def test_what_only_training_would_find_is_found_by_the_rehearsal(study, monkeypatch):
    assert failures(study.agree().sites["north"]) == {}
    monkeypatch.setenv("FLWR_CARDIO_DEVICE", "tpu")
    assert "FLWR_CARDIO_DEVICE" in failures(study.sites["north"])["rehearsal"]
    assert set(codes(study).values()) == {"REHEARSAL"}


def test_a_site_with_no_patient_that_a_model_has_not_seen_is_not_ready_to_evaluate_it(study):
    record = study.agree({"folds": 2, "rounds": 1}).run()
    north = study.sites["north"]
    consortium.plan(study.hub.path, {"task": "evaluate", "init": str(north.runs / record.name / "model")})
    assert "trained on every one" in failures(study.approve().sites["north"])["rehearsal"]


def test_a_service_that_cannot_connect_fails_the_check_that_can(study, monkeypatch):
    """As when the shell has HTTPS_PROXY, and systemd does not."""

    class Stop(BaseException):
        pass

    def check_meanwhile(seconds):
        monkeypatch.setattr(checks, "probe_server", lambda *_: ServerCheck(datetime.now(UTC), 0, True))
        found.append(next(each for each in check(north.path) if each.topic == "connection"))
        assert site.status(north.path).connection.startswith("Cannot reach")
        raise Stop

    north, found = study.agree().sites["north"], []
    monkeypatch.setattr(checks, "RECONNECT_SECONDS", 0)
    monkeypatch.setattr("flwr_cardio.deployment.site.node.time.sleep", check_meanwhile)
    with pytest.raises(Stop):
        site.start(north.path)
    assert (found[0].ok, "Cannot reach 127.0.0.1:1" in found[0].detail) == (False, True)


@pytest.mark.parametrize(
    ("status", "cause"),
    [(None, "Cannot reach the web proxy"), (407, "The web proxy refuses"), (503, "Cannot reach 127.0.0.1:1")],
)
def test_a_proxy_that_is_away_or_refuses_is_told_from_a_server_that_is_away(new_study, status, cause):
    class Answer(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Answer) as proxy:
        north = new_study(proxy=f"http://user:secret@127.0.0.1:{proxy.server_port}").agree().sites["north"]
        if status:
            threading.Thread(target=proxy.handle_request, daemon=True).start()
        else:
            proxy.server_close()
        detail = next(each.detail for each in check(north.path) if each.topic == "certificate")
    assert (detail.startswith(cause), "secret" in detail) == (True, False)


def test_checks_spend_no_budget_and_see_one_that_is_spent(new_study):
    study = new_study(budget=2.0).agree({"dp.epsilon": 2, "rounds": 1})
    assert failures(study.sites["north"]) == {}
    assert set(codes(study).values()) == {"READY"}
    assert site.status(study.sites["north"].path).budget["spent"] == 0
    study.run()
    assert set(codes(study).values()) == {"BUDGET"}


def test_an_app_whose_dependency_is_missing_fails_the_check(study):
    app = shutil.copytree(DIGITS, study.root / "app")
    (app / "digits_client.py").write_text("import not_installed\n")
    consortium.plan(study.hub.path, app=app)
    assert "not_installed" in failures(study.approve().sites["north"])["rehearsal"]


@pytest.mark.parametrize("honest", [True, False])
def test_an_oversized_bundle_is_refused_with_an_audit_line(study, honest):
    plan, bomb = consortium.plan(study.hub.path, app=DIGITS), study.root / "bomb.fab"
    with zipfile.ZipFile(bomb, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("pyproject.toml", b"#" * 2**24)
        if not honest:
            archive.getinfo("pyproject.toml").file_size = 100
    with pytest.raises(OversizedAppError, match="10 MiB"):
        site.approve(study.sites["north"].path, study.hub.plan_file, plan.fingerprint, bomb)
    assert site.audit(study.sites["north"].path).entries[-1]["event"] == "refused"
    with pytest.raises(OversizedAppError):
        consortium.plan(study.hub.path, app=bomb)


def test_messages_live_as_long_as_the_server_waits(study):
    lives = []
    study.agree({"rounds": 1}).run(
        {"timeout": 2.0 * DEFAULT_TTL},
        lambda _, message, deliver: lives.append(message.metadata.ttl) or deliver(message),
    )
    assert set(lives) == {2 * DEFAULT_TTL}


def test_libraries_that_were_not_tested_are_named(monkeypatch, tmp_path):
    (tmp_path / "lock").write_text("# pins\nNumPy==0.1\nnot-installed==1\n")
    monkeypatch.setattr(versions, "LOCK", tmp_path / "lock")
    assert "such as numpy " in versions.describe_versions()
    assert "not-installed" not in versions.describe_versions()
