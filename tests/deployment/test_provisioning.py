import json
import shutil
import subprocess

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError
from typer.testing import CliRunner

from flwr_cardio.api import consortium, site
from flwr_cardio.api.site_check import check
from flwr_cardio.cli.main import app
from flwr_cardio.cli.plans import print_plan
from flwr_cardio.deployment import documents
from flwr_cardio.errors import CardioError, DeploymentError, PolicyError, RosterError, UnapprovedAppError


def edit_policy(folder, old, new):
    text = folder.policy_file.read_text()
    assert old in text
    folder.policy_file.write_text(text.replace(old, new))


def test_private_keys_are_private_and_stay_at_the_site(study):
    study.agree().run()
    north = study.sites["north"]
    files = [file for file in north.path.rglob("*") if file.is_file()]
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    assert north.path.stat().st_mode & 0o777 == 0o700
    identity = json.loads(north.identity_file.read_text())
    secrets = [*identity.values(), *north.node_key_file.read_text().splitlines()[4:-2]]
    at_the_hub = b"".join(file.read_bytes() for file in study.hub.path.rglob("*") if file.is_file())
    elsewhere = at_the_hub + b"".join(file.read_bytes() for file in files if file.suffix != ".key")
    assert not any(secret.encode() in elsewhere for secret in secrets)
    assert json.loads(north.request_file.read_text())["identity"]["signing"].encode() in at_the_hub


def test_the_certificate_holds_for_its_host_alone(tmp_path):
    consortium.init(tmp_path, "Université", "https://fl.example.org:8443/")
    authority, server = (x509.load_pem_x509_certificate((tmp_path / n).read_bytes()) for n in ("ca.crt", "server.crt"))
    trust = PolicyBuilder().store(Store([authority]))
    assert trust.build_server_verifier(x509.DNSName("fl.example.org")).verify(server, []) == [server, authority]
    with pytest.raises(VerificationError):
        trust.build_server_verifier(x509.DNSName("other.example.org")).verify(server, [])


@pytest.mark.parametrize("address", ["example.org", "example.org:99999", "0.0.0.0:8443", "a b:1"])
def test_an_address_that_no_site_could_dial_is_refused(tmp_path, address):
    with pytest.raises(DeploymentError, match="HOST:PORT"):
        consortium.init(tmp_path, "hub", address)
    assert not any(tmp_path.iterdir())


def test_init_never_overwrites_keys(study):
    before = study.sites["north"].identity_file.read_bytes()
    with pytest.raises(DeploymentError, match="not empty"):
        study.make_site("north")
    assert study.sites["north"].identity_file.read_bytes() == before


def test_sudo_cannot_leave_files_that_the_service_could_not_read(study, monkeypatch):
    north = study.agree().sites["north"]
    monkeypatch.setattr("os.geteuid", lambda: north.path.stat().st_uid + 1)
    files = sorted(north.path.rglob("*"))
    with pytest.raises(DeploymentError, match="belongs to another user"):
        site.approve(north.path, north.plan_file, north.approved().fingerprint)
    assert site.status(north.path).name == "north"
    assert site.audit(north.path).entries
    assert sorted(north.path.rglob("*")) == files


@pytest.mark.parametrize("line", ["", "budget = 0", "budget = true", "budget = inf", 'budget = ""'])
def test_a_policy_must_state_a_budget_or_none(study, line):
    edit_policy(study.sites["north"], 'budget = "none"', line)
    with pytest.raises(DeploymentError, match="must state `budget`"):
        site.request(study.sites["north"].path)


def test_a_misspelt_policy_key_is_not_ignored(study):
    edit_policy(study.sites["north"], "min_k", "min-k")
    with pytest.raises(DeploymentError, match="min-k"):
        study.sites["north"].policy()


@pytest.mark.parametrize(("name", "flag"), [("Coordinator", False), ("east", True)])
def test_a_member_may_coordinate_if_three_other_sites_are_in_each_sum(study, capsys, name, flag):
    consortium.add(study.hub.path, [study.make_site(name)], coordinator=flag)
    print_plan(study.agree({"encryption": "masks"}).hub.plan())
    assert f"{study.hub.plan().coordinator} alone can learn the sum of the other 3 sites" in capsys.readouterr().out
    assert len(study.run().finished_at) == 4
    consortium.remove(study.hub.path, "west")
    with pytest.raises(DeploymentError, match="quorum must be at least 4"):
        study.plan()
    for other in ("north", "south", name):
        allow(study, other, "accept_member_coordinator")
    assert study.plan().coordinator_is_member


def test_a_quorum_below_the_roster_needs_every_sites_consent(new_study, capsys):
    study = new_study(4)
    for name in study.sites:
        with pytest.raises(DeploymentError, match=f"For {name}, every sum needs all 4 sites"):
            study.plan({"quorum": 3})
        allow(study, name, "allow_absent_sites")
    print_plan(study.plan({"quorum": 3}))
    assert "one member together CAN READ THIS SITE'S UPDATE" in capsys.readouterr().out
    edit_policy(study.sites["north"], "allow_absent_sites = true", "")
    with pytest.raises(PolicyError, match="allow_absent_sites"):
        study.approve("north")


def allow(study, name, key):
    edit_policy(study.sites[name], f"{key} = false", f"{key} = true")
    site.request(study.sites[name].path)
    consortium.add(study.hub.path, [study.sites[name].request_file], replace=True)


def test_sites_can_be_added_rekeyed_and_removed(study):
    study.agree()
    study.join("east")
    consortium.plan(study.hub.path)
    assert study.approve().run().finished_at == ("east", "north", "south", "west")

    site.rekey(study.sites["south"].path)
    with pytest.raises(CardioError, match=RosterError.public):
        study.run()
    with pytest.raises(DeploymentError, match="--replace"):
        consortium.add(study.hub.path, [study.sites["south"].request_file])
    consortium.add(study.hub.path, [study.sites["south"].request_file], replace=True)
    consortium.remove(study.hub.path, "North")
    with pytest.raises(DeploymentError, match="The plan lists north, south"):
        consortium.run(study.hub.path)
    consortium.plan(study.hub.path)
    assert study.approve().run().finished_at == ("east", "south", "west")
    with pytest.raises(RosterError):
        study.approve("north")


@pytest.mark.parametrize(
    ("settings", "ranges", "message"),
    [
        ({"encryption": "none"}, {}, "only in encrypted runs"),
        ({"quorum": 2}, {}, "at least 3 sites"),
        ({"quorum": 4}, {}, "quorum is 4"),
        ({"anonymity.k": 1}, {}, "must be at least 5"),
        ({"data.path": "/etc"}, {}, "own business"),
        ({"init": "/models"}, {}, "`task=cine`|neither a model"),
        ({"dp.epsilon": 1, "dp.secure": False}, {}, "hides nothing"),
        ({"dp.epsilon": 1}, {"dp.epsilon": (0, 2)}, "above 0"),
        ({}, {"anonymity.k": (0, 9)}, "cannot have a range"),
        ({}, {"model": (0, 9)}, "cannot have a range"),
        ({}, {"rounds": (10, 20)}, "outside its range"),
        ({"table.schema": ""}, {}, "agree on their columns"),
        ({"task": "cine", "table.schema": ""}, {}, "Name the diagnoses"),
    ],
)
def test_a_plan_that_sites_would_refuse_is_not_written(study, settings, ranges, message):
    with pytest.raises(CardioError, match=message):
        study.plan(settings, ranges=ranges)
    assert not study.hub.plan_file.exists()


@pytest.mark.parametrize(
    "change",
    [{"encryption": "none"}, {"data.path": "/etc"}, {"data.cache": "/tmp"}, {"anonymity.k": 0}, {"quorum": 2}],
    ids=str,
)
def test_a_site_checks_a_plan_that_was_written_by_hand(study, change):
    plan = study.plan()
    documents.write(study.hub.plan_file, plan.model_copy(update={"settings": plan.settings | change}))
    with pytest.raises(DeploymentError, match="cannot be used"):
        study.approve("north")
    assert not study.sites["north"].plan_file.exists()


def test_other_code_cannot_pass_for_the_thin_app(study):
    documents.write(study.hub.plan_file, study.plan().model_copy(update={"app": "0" * 64}))
    with pytest.raises(UnapprovedAppError):
        study.approve("north")


def test_a_swapped_roster_key_shows_at_approval(study):
    honest = study.plan()
    text = study.hub.plan_file.read_text()
    north, south = (member["identity"]["sealing"] for member in json.loads(text)["members"][:2])
    study.hub.plan_file.write_text(text.replace(south, north))
    with pytest.raises(DeploymentError, match="south was altered"):
        site.review(study.sites["north"].path, study.hub.plan_file)

    study.hub.plan_file.write_text(text)
    site.init(study.root / "impostor", {"name": "south", "budget": "none", "data": {"path": study.root}})
    consortium.add(study.hub.path, [study.root / "impostor/request.json"], replace=True)
    study.plan()
    with pytest.raises(RosterError, match="does not list south"):
        study.approve("south")
    with pytest.raises(DeploymentError, match="not this plan's fingerprint"):
        site.approve(study.sites["north"].path, study.hub.plan_file, honest.fingerprint)


def test_a_plan_survives_the_post_and_a_fingerprint_the_telephone(study):
    plan, copy = study.plan(), study.root / "copy.json"
    copy.write_text(json.dumps(json.loads(study.hub.plan_file.read_text()), indent=4), "utf-8-sig", newline="\r\n")
    assert site.approve(study.sites["north"].path, copy, plan.fingerprint.upper().replace("-", " ")) == plan


def test_a_plan_shows_the_task_that_it_runs(study, capsys):
    print_plan(consortium.plan(study.hub.path, {"task": "describe", "table.schema": str(study.schema)}))
    print_plan(consortium.plan(study.hub.path, {"task": "evaluate", "init": "0" * 64}))
    lines = [line.split(None, 1) for line in capsys.readouterr().out.splitlines()]
    assert [text for heading, text in lines if heading in ("Task", "Outcome", "Model")] == [
        *("describe", "outcome"),
        *("evaluate", "0" * 64),
    ]


def test_approval_needs_the_fingerprint(study):
    plan, north = study.plan(), study.sites["north"]
    result = CliRunner().invoke(app, ["site", "approve", str(north.path), str(study.hub.plan_file)])
    assert "Nothing was approved" in str(result.exception)
    assert all(each.fingerprint in result.stdout for each in (plan, *plan.members))
    assert not north.plan_file.exists()


def test_a_stricter_policy_applies_to_a_plan_already_approved(study):
    edit_policy(study.agree().sites["north"], 'budget = "none"', "budget = 2")
    with pytest.raises(PolicyError, match="privacy budget"):
        study.sites["north"].approved()


def test_check_names_what_is_wrong(study):
    north = study.agree().sites["north"]
    findings = {finding.topic: finding for finding in check(north.path)}
    assert [topic for topic in findings if not findings[topic].ok] == ["certificate", "clock", "connection"]
    assert "Cannot reach 127.0.0.1:1" in findings["certificate"].detail
    assert findings["data"].detail.startswith("60 rows")
    north.node_key_file.chmod(0o644)
    assert "chmod 600" in next(check(north.path)).detail


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(tmp_path):
    folder, unit = tmp_path / "St Mary's 100% $site", tmp_path / "flwr-cardio-site.service"
    site.init(folder, {"name": "St Mary's", "budget": 4.0, "data": {"path": tmp_path}})
    unit.write_text(site.unit(folder))
    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, check=False)
    assert (verdict.returncode, unit.name in verdict.stderr) == (0, False), verdict.stderr
