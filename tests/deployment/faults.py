"""Faults in a real consortium of four sites. It takes minutes, so `make faults` runs it and `make test` does not."""

import json
import subprocess
from contextlib import suppress

import pytest

from flwr_cardio import load_arrays
from flwr_cardio.api import consortium as coordinator
from flwr_cardio.api import site
from flwr_cardio.api.site_check import check
from flwr_cardio.deployment.certificates import new_node_key
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder
from flwr_cardio.deployment.coordinator.runs import connected
from flwr_cardio.deployment.coordinator.server_app import recorded_runs
from flwr_cardio.deployment.site.runs import runs_in
from flwr_cardio.errors import (
    BudgetError,
    FederationError,
    NotASiteError,
    RosterError,
    StorageError,
    UnapprovedAppError,
    UnapprovedRunError,
)
from flwr_cardio.plugin.session_state import SessionState
from flwr_cardio.runtime.processes import free_port, running
from flwr_cardio.runtime.superlink import follow
from tools.support.consortium import NAMES, PROGRAM, ROOT, SCHEMA, Consortium, ends, wait_until, write_app, write_table

ASKS_EVERYONE = """
from flwr.app import Message, RecordDict
from flwr.serverapp import ServerApp

app = ServerApp()

@app.main()
def main(grid, context):
    replies = grid.send_and_receive([Message(RecordDict(), node, "query") for node in grid.get_node_ids()])
    raise RuntimeError(" ".join(f"{reply.error.code} {reply.error.reason}" for reply in replies))
"""


@pytest.fixture(scope="module")
def started(offline, caddy, tmp_path_factory):
    root = tmp_path_factory.mktemp("faults")
    (root / "schema.json").write_text(json.dumps(SCHEMA))
    with Consortium(root) as consortium:
        for seed, name in enumerate(NAMES):
            write_table(root / f"{name}.csv", seed)
            consortium.join(name, root / f"{name}.csv", "--allow-absent-sites")
        consortium.agree(*study(consortium))
        yield consortium.start()


@pytest.fixture
def consortium(started):
    """With every service running, under the usual plan."""
    before = ConsortiumFolder(started.hub).plan()
    if coordinator.plan(started.hub, dict(word.split("=") for word in study(started))) != before:
        started.agree()
    for name in {"hub", *NAMES} - started.services.keys():
        started.start(name)
    started.wait_for_sites()
    return started


@pytest.fixture(scope="module")
def undisturbed(started):
    started.wait_for_sites()
    return started.models(coordinator.run(started.hub).name)


def study(consortium, *more):
    return "task=table", f"table.schema={consortium.root / 'schema.json'}", "rounds=5", *more


def latest(consortium):
    return recorded_runs(ConsortiumFolder(consortium.hub))[-1]


def uploads(consortium, *names):
    return sum(len(entry.get("ciphertexts", ())) for name in names or NAMES for entry in consortium.audit(name))


def stock_supernode(consortium, key, *flags):
    command = ["flower-supernode", "--superlink", consortium.address, "--root-certificates", consortium.hub / "ca.crt"]
    own = ["--auth-supernode-private-key", key, "--host", "127.0.0.1", "--port", free_port()]
    return running("stock", [*command, *own, *flags], consortium.root / "stock")


def test_a_site_killed_mid_round_rejoins_and_the_model_is_the_same(undisturbed, consortium):
    run = consortium.run_until_round("south", 3)
    consortium.kill("south")
    consortium.start("south")
    assert "south dropped out" in ends(run, 0)
    assert consortium.models(latest(consortium).name) == undisturbed


def test_a_killed_server_resumes_to_the_same_model(undisturbed, consortium):
    run = consortium.run_until_round("north", 3)
    consortium.kill("hub")
    assert "--resume" in ends(run, 1)
    consortium.start("hub").wait_for_sites()
    assert "round 1/5" not in ends(consortium.launch("hub", "run", "--resume"), 0)
    assert consortium.models(latest(consortium).name) == undisturbed


def test_a_full_disk_stops_the_run_and_loses_nothing(undisturbed, consortium):
    runs = consortium.sites["west"] / "runs"
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", runs], check=False).returncode:
        pytest.skip("needs a mount namespace of its own")
    try:
        run = consortium.run_until_round("west", 2)
        with suppress(OSError), (runs / "ballast").open("wb", buffering=0) as ballast:
            while ballast.write(bytes(4096)):
                pass
        assert StorageError.public in ends(run, 1)
        (runs / "ballast").unlink()
        ends(consortium.launch("hub", "run", "--resume"), 0)
        assert consortium.models(latest(consortium).name) == undisturbed
    finally:
        subprocess.run(["umount", runs], check=True)


def test_an_unapproved_app_never_runs(consortium, tmp_path):
    client = f"from flwr.clientapp import ClientApp\nopen({str(tmp_path / 'ran')!r}, 'w')\napp = ClientApp()\n"
    with connected(ConsortiumFolder(consortium.hub)) as control, pytest.raises(FederationError) as failure:
        follow(control, control.start(write_app(tmp_path / "app", ASKS_EVERYONE, client), {}), {})
    assert str(failure.value).count(f"102 {UnapprovedAppError.public}") == 4
    assert not (tmp_path / "ran").exists()
    assert site.audit(consortium.sites["north"]).entries[-1]["error"]["code"] == 102


@pytest.mark.parametrize("change", [{"encryption": "none"}, {"anonymity.k": 0, "quorum": 2}], ids=str)
def test_a_downgrade_is_refused(consortium, change):
    hub, before = ConsortiumFolder(consortium.hub), uploads(consortium)
    with connected(hub) as control, pytest.raises(FederationError, match=UnapprovedRunError.public):
        follow(control, control.start(hub.app_file.read_bytes(), hub.plan().settings | change), {})
    assert uploads(consortium) == before


def test_an_unregistered_node_is_turned_away(consortium, tmp_path):
    (tmp_path / "key").write_bytes(new_node_key())
    with stock_supernode(consortium, tmp_path / "key") as node:
        assert node.process.wait(600) == 1
    assert "Failed to initialize the connection" in node.log_file.read_text()


def test_a_quorum_goes_on_without_a_killed_site_which_gets_the_model_later(consortium):
    consortium.agree(*study(consortium, "quorum=3"))
    consortium.wait_for_sites()
    run = consortium.run_until_round("east", 2)
    consortium.kill("east")
    output = ends(run, 0)
    assert "round 5/5: 3 sites" in output
    assert "Without the model: east" in output
    consortium.start("east").wait_for_sites()
    ends(consortium.launch("hub", "run", "--resume"), 0)
    first, *others = consortium.models(latest(consortium).name)
    assert others == [first] * 3


def test_waiting_ends_and_a_supernode_without_a_site_folder_refuses(consortium):
    consortium.services["east"].terminate()
    consortium.services.pop("east").wait()
    output = ends(consortium.launch("hub", "run", "timeout=20"), 1)
    assert "Only 3 of 4 sites connected" in output
    assert "Offline: east." in output
    flags = "--node-config", "partition-id=0 num-partitions=4"
    with stock_supernode(consortium, consortium.sites["east"] / "node.key", *flags):
        assert NotASiteError.public in ends(consortium.launch("hub", "run"), 1)


def test_a_swapped_roster_key_gets_no_key_and_no_upload(consortium, tmp_path):
    """The coordinator puts a site of its own in south's place, and tells no one."""
    hub, honest, before = ConsortiumFolder(consortium.hub), consortium.sites["south"], uploads(consortium)
    kept, impostor = hub.plan_file.read_bytes(), tmp_path / "impostor"
    site.init(impostor, {"name": "south", "budget": "none", "data": {"path": consortium.root / "south.csv"}})
    coordinator.add(hub.path, [impostor / "request.json"], replace=True)
    site.approve(impostor, hub.plan_file, coordinator.plan(hub.path).fingerprint)
    with running("impostor", [*PROGRAM, "site", "start", impostor], tmp_path / "service"):
        output = ends(consortium.launch("hub", "run"), 1)
    assert RosterError.public in output or UnapprovedRunError.public in output
    assert uploads(consortium) == before
    assert [finding.topic for finding in check(honest) if not finding.ok] == ["connection"]

    coordinator.add(hub.path, [honest / "request.json"], replace=True)
    hub.plan_file.write_bytes(kept)
    wait_until(lambda: "starts afresh" in consortium.log("hub"), "the server to take the old key back")


def test_an_approved_app_of_ones_own_runs_after_a_rekey(consortium):
    consortium.command("site", "rekey", consortium.sites["west"])
    consortium.command("consortium", "add", consortium.hub, consortium.sites["west"] / "request.json", "--replace")
    consortium.agree("--app", ROOT / "examples/digits", "rounds=2")
    consortium.wait_for_sites()
    assert "keeps the metrics from the server" in ends(consortium.launch("hub", "run"), 0)
    files = [site.status(folder).model for folder in consortium.sites.values()]
    assert len({load_arrays(file)["0"].data for file in files}) == 1
    runs = [runs_in(folder / "runs")[-1] for folder in consortium.sites.values()]
    wait_until(lambda: all(SessionState.load(run.load()).closed for run in runs), "the sites to delete the keys", 1)


def test_a_run_under_dp_outlasts_both_kills_on_a_budget_of_one_run(consortium):
    north = consortium.sites["north"]
    (north / "policy.toml").write_text((north / "policy.toml").read_text().replace('budget = "none"', "budget = 2"))
    consortium.command("site", "request", north)
    consortium.command("consortium", "add", consortium.hub, north / "request.json", "--replace")
    consortium.agree(*study(consortium, "dp.epsilon=2"))
    consortium.wait_for_sites()
    run = consortium.run_until_round("north", 3)
    consortium.kill("north")
    consortium.kill("hub")
    ends(run, 1)
    consortium.start("hub", "north").wait_for_sites()
    ends(consortium.launch("hub", "run", "--resume"), 0)
    first, *others = consortium.models(latest(consortium).name)
    assert others == [first] * 3
    assert site.status(north).budget["spent"] == pytest.approx(2, rel=0.01)
    assert BudgetError.public in ends(consortium.launch("hub", "run"), 1)
