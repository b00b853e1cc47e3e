"""A coordinator and five sites on separate hosts. It is slow, so `make hosts` runs it and `make test` does not."""

import json
import subprocess
import sys
import time

import pytest
import tomli_w

from flwr_cardio.api import site
from flwr_cardio.deployment.site.folder import SiteFolder
from tools.support.consortium import NAMES, SCHEMA, ends, write_table
from tools.support.hosts import Hosts

SITES = ("centre", *NAMES)
CLASSES = ("--classes", "DCM,HCM,MINF,NOR,RV")
PATIENTS = 5
REGRESSION = {
    "targets": {"marker": {"range": [-8, 8]}},
    "quasi": ["age"],
    "columns": {"age": {"range": [20, 90]}, "outcome": {"categories": ["well", "ill"]}},
}


@pytest.fixture(scope="module")
def hosts(namespaces, caddy, tmp_path_factory):
    root = tmp_path_factory.mktemp("hosts")
    for name, schema in {"classes": SCHEMA, "numbers": REGRESSION}.items():
        (root / f"{name}.json").write_text(json.dumps(schema))
    with Hosts(root, SITES) as hosts:
        for seed, name in enumerate(SITES):
            write_table(root / f"{name}.csv", seed)
            hosts.join(name, root / f"{name}.csv")
        hosts.agree(*table(hosts))
        yield hosts.start()


@pytest.fixture(scope="module")
def studies(hosts, write_patient):
    for index in range(PATIENTS * len(SITES)):
        write_patient(hosts.root / f"{SITES[index // PATIENTS]}-studies", index)


def table(hosts, schema="classes", rounds=3):
    return "task=table", f"table.schema={hosts.root / schema}.json", f"rounds={rounds}"


def edit_policy(folder, **changes):
    own = SiteFolder(folder)
    own.policy_file.write_text(tomli_w.dumps(own.policy().model_dump() | changes))


def agree(hosts, data, *words):
    """`data` completes each site's name to the name of its table or its folder of studies."""
    for name, folder in hosts.sites.items():
        edit_policy(folder, data={"path": f"{hosts.root / name}{data}"})
    hosts.agree(*words)
    hosts.wait_for_sites()


def finished(hosts):
    """Each site's folder of the latest run, which all must have finished."""
    runs = {name: site.status(folder).runs[-1] for name, folder in hosts.sites.items()}
    assert {run["state"] for run in runs.values()} == {"finished"}
    return [hosts.sites[name] / "runs" / run["run"] for name, run in runs.items()]


def train(hosts, run=None):
    """The one model that all sites then hold."""
    ends(run or hosts.launch("hub", "run"), 0)
    first, *others = hosts.models(finished(hosts)[0].name)
    assert first
    assert others == [first] * 4
    return first


def test_the_hosts_run_the_wheel(hosts):
    where = [sys.executable, "-c", "import flwr_cardio; print(flwr_cardio.__file__)"]
    assert str(hosts.installed) in ends(hosts.popen("north", where, stdout=subprocess.PIPE, text=True), 0)


def test_a_site_behind_a_proxy_is_ready_and_is_told_of_a_wrong_password(hosts):
    hosts.wait_for_sites()
    assert "FAILED" not in ends(hosts.launch(hosts.proxied, "check"), 0)
    edit_policy(hosts.sites[hosts.proxied], proxy=hosts.proxy.url.replace("secret", "wrong"))
    try:
        assert "The web proxy refuses" in ends(hosts.launch(hosts.proxied, "check"), 1)
    finally:
        edit_policy(hosts.sites[hosts.proxied], proxy=hosts.proxy.url)


def test_a_second_run_gives_the_same_model_through_a_partition_that_heals_in_mid_round(hosts):
    """For longer than the server waits for a heartbeat, and on both a direct site and the one behind the proxy."""
    agree(hosts, ".csv", *table(hosts))
    expected, run = train(hosts), hosts.run_until_round("north", 2)
    with hosts.network.partition("north", "proxy"):
        time.sleep(75)
        assert run.poll() is None
    assert train(hosts, run) == expected
    assert hosts.network.lost > 0


def test_regression_under_paillier(hosts):
    agree(hosts, ".csv", *table(hosts, "numbers", rounds=2), "encryption=paillier")
    assert "marker" in train(hosts)["model.json"].decode()


@pytest.mark.parametrize(
    "words",
    [
        "segmenter=kmeans encryption=masks",
        "segmenter=contours encryption=paillier",
        "segmenter=unet unet.rounds=1 encryption=masks",
        "segmenter=builtin encryption=ckks",
    ],
)
def test_each_segmenter(hosts, studies, words):
    agree(hosts, "-studies", *CLASSES, "rounds=1", *words.split())
    assert ends(hosts.launch("hub", "check"), 0).count("READY") == 5
    card = json.loads(train(hosts)["model.json"])
    assert f"segmenter={card['segmenter']}" in words


def test_a_run_from_the_last_model_and_its_evaluation(hosts, studies):
    digest = site.status(hosts.sites["north"]).model_digest
    agree(hosts, "-studies", *CLASSES, "rounds=1", f"init={digest}")
    train(hosts)
    agree(hosts, "-studies", "task=evaluate", f"init={digest}")
    assert ends(hosts.launch("hub", "check"), 0).count("READY") == 5
    ends(hosts.launch("hub", "run"), 0)
    metrics = [json.loads((run / "metrics.json").read_text()) for run in finished(hosts)]
    # The model was trained on all but one patient of each site, and those are not scored.
    assert {(own["flow"]["Studies found"], own["tested"]) for own in metrics} == {(PATIENTS * len(SITES), len(SITES))}


def test_table_1(hosts, studies):
    agree(hosts, "-studies", "task=describe", *CLASSES)
    assert ends(hosts.launch("hub", "check"), 0).count("READY") == 5
    ends(hosts.launch("hub", "run"), 0)
    assert len({(run / "table1.csv").read_bytes() for run in finished(hosts)}) == 1


def test_a_member_as_coordinator_under_dp(hosts):
    hosts.kill("centre")
    hosts.hosts["centre"] = hosts.hosts["hub"]
    hosts.command("consortium", "add", hosts.hub, hosts.sites["centre"] / "request.json", "--coordinator")
    agree(hosts.start("centre"), ".csv", *table(hosts, rounds=2), "dp.epsilon=2")
    assert SiteFolder(hosts.sites["north"]).approved().coordinator_is_member
    train(hosts)


def test_a_site_that_is_offline_is_named(hosts):
    hosts.services["west"].terminate()
    hosts.services.pop("west").wait()
    codes = json.loads(ends(hosts.launch("hub", "check", "--json"), 1).partition("Error")[0])
    assert codes == dict.fromkeys(SITES, "READY") | {"west": "OFFLINE"}
    assert "Offline: west." in ends(hosts.launch("hub", "run", "timeout=15"), 1)
