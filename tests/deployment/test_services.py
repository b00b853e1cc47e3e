"""The demo, cut short: a real SuperLink, proxy and three SuperNodes, each with its own DICOM folder."""

import json
import ssl
from contextlib import suppress

import httpx
import psutil
import pytest

from flwr_cardio.api import consortium as coordinator
from flwr_cardio.api.predict import predict
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder
from flwr_cardio.deployment.site.fleet import joined
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.errors import DeploymentError
from tools.deploy_demo import provision, train
from tools.support.consortium import wait_until


def test_three_sites_train_one_model_behind_the_proxy(offline, caddy, tmp_path):
    with provision(tmp_path, rounds=2, patients=5).start() as consortium:
        train(consortium)
        hub, north = ConsortiumFolder(consortium.hub), SiteFolder(consortium.sites["north"])
        assert_only_the_fleet_api_is_open(hub)
        services = [psutil.Process(process.pid) for process in consortium.services.values()]
        processes = [child for service in services for child in service.children(True)]
        assert_all_stay_at_home(services + processes)

        coordinator.remove(hub.path, "north")
        wait_until(lambda: "north" not in hub.link().nodes, "the removal")
        with pytest.raises(DeploymentError, match="does not accept this site's key"), joined(north, north.approved()):
            pass

    assert [process for process in processes if process.is_running() and process.status() != "zombie"] == []
    assert [process.returncode for process in consortium.services.values()] == [0] * 4
    (run,) = north.runs.iterdir()
    metrics = json.loads((run / "metrics.json").read_text())
    assert (metrics["local"]["tested"], metrics["pooled"]) == (1, None), "three test patients are fewer than k"
    assert metrics["warnings"][0].startswith("Too few patients were tested")
    own = json.loads((run / "local/metrics.json").read_text())
    assert (own["studies"], own["facts"]["Encryption"]) == (5, "CKKS")
    assert (run / "local/report.html").stat().st_size > 10_000
    assert len(predict(tmp_path / "north-dicom/P0000", run / "model")) == 1


def assert_all_stay_at_home(processes):
    listening, switches = [], []
    for process in processes:
        # The ServerApp is just ending.
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            listening += [each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"]
            if "flower-superlink" in " ".join(process.cmdline()):
                names = "FLWR_TELEMETRY_ENABLED", "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"
                switches.append(tuple(map(process.environ().get, names)))
    assert listening == ["127.0.0.1"] * 2, "the SuperLink and its proxy: a site opens no port"
    assert switches == [("0", "1")]


def assert_only_the_fleet_api_is_open(hub):
    with httpx.Client(verify=ssl.create_default_context(cafile=hub.authority_file), timeout=120) as client:

        def answer(address, path):
            headers = {"content-type": "application/protobuf"}
            return client.post(f"https://{address}", headers=headers, extensions={"target": path.encode()}).status_code

        public, own = hub.roster().address, f"127.0.0.1:{hub.link().port}"
        assert answer(own, "/v1/control/list-runs") == 200
        assert answer(public, "/v1/fleet/pull-messages") == 401
        for path in (
            *("/v1/control/list-runs", "/v1/control/start-run", "/v1/control/register-node"),
            *("/v1/runtime/acquire-task", "/docs", "/v1/fleet/../control/list-runs"),
            *("/v1/fleet/%2e%2e/control/list-runs", "/v1/fleet/..%2fcontrol%2flist-runs", "//v1/control/list-runs"),
        ):
            assert answer(public, path) == 403, path
