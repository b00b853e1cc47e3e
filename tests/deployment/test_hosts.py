"""The short form of `make hosts` and `make faults`: three hospitals on separate hosts, and a bad day."""

import json
import socket
import time

import pytest

from flwr_cardio.api import site
from tools.support.consortium import NAMES, SCHEMA, ends, wait_until, write_table
from tools.support.hosts import Hosts


@pytest.fixture(scope="module")
def hosts(namespaces, caddy, tmp_path_factory):
    root = tmp_path_factory.mktemp("hosts")
    (root / "schema.json").write_text(json.dumps(SCHEMA))
    with Hosts(root, NAMES[:3]) as hosts:
        for seed, name in enumerate(NAMES[:3]):
            write_table(root / f"{name}.csv", seed)
            hosts.join(name, root / f"{name}.csv")
        hosts.agree("task=table", f"table.schema={root / 'schema.json'}", "rounds=3")
        hosts.start().wait_for_sites()
        yield hosts


def test_the_network_lets_sites_only_dial_out(hosts):
    with hosts.on("north", socket.create_server, ("", 80)), pytest.raises(TimeoutError):
        hosts.on("hub", socket.create_connection, (hosts.hosts["north"].address, 80), 0.5)
    with pytest.raises(TimeoutError):
        hosts.on("west", socket.create_connection, (hosts.hosts["hub"].address, 8443), 0.5)
    assert hosts.proxy.tunnels


def test_a_run_outlasts_a_partition_a_dead_site_and_a_dead_server(hosts):
    assert ends(hosts.launch("hub", "check"), 0).count("READY") == 3

    run = hosts.run_until_round("west", 1)
    with hosts.network.partition("west"):
        time.sleep(3)
    wait_until(lambda: "round 2" in hosts.log("south"), "round 2")
    hosts.kill("south")
    hosts.kill("hub")
    assert "--resume" in ends(run, 1)

    hosts.start("hub", "south").wait_for_sites()
    wait_until(lambda: site.status(hosts.sites["north"]).runs[0]["state"] == "failed", "the failure to show", pause=1)
    assert "round 1/3" not in ends(hosts.launch("hub", "run", "--resume"), 0)
    first, *others = hosts.models()
    assert others == [first] * 2
    assert [site.status(folder).runs[0]["state"] for folder in hosts.sites.values()] == ["finished"] * 3
