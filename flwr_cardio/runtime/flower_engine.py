"""Runs the apps on Flower's simulation runtime, through a SuperLink that lives only as long as the run."""

import json
import os
import re
import socket
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from flwr_cardio.errors import FederationError
from flwr_cardio.progress import log
from flwr_cardio.runtime.bundle import write_thin_app
from flwr_cardio.settings import Settings

NOTHING_CALLS_HOME = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this keeps Ray on the loopback address on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
START_SECONDS = 60
POLL_SECONDS = 0.1
OUR_LOG_LINE = re.compile(r"\[flwr-cardio\] (.*)")
FAILURE_PREFIX = "Simulation failed with exception: "


def run_on_flower(settings: Settings) -> None:
    """`flwr run` exits 0 even when the run fails, so its status is read afterwards."""
    with tempfile.TemporaryDirectory(prefix="flwr-cardio-") as home, _superlink(Path(home)) as environment:
        app = Path(home, "app")
        write_thin_app(app, settings)
        nodes = f"num-supernodes={settings.sites} client-resources-num-cpus=1"
        command = ["flwr", "run", str(app), "--stream", "--federation-config", nodes]
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8"
        ) as run:
            try:
                output = [_relay(line) for line in run.stdout or ()]
            except BaseException:
                run.kill()
                raise
        listing = subprocess.run(["flwr", "ls", "--format", "json"], env=environment, capture_output=True, check=False)
        runs = json.loads(listing.stdout or "{}").get("runs")
        if not runs:
            raise FederationError(f"Flower did not start the run:\n{''.join(output[-10:])}")
        if runs[0]["status"] != "finished:completed":
            raise FederationError(runs[0]["status-details"].removeprefix(FAILURE_PREFIX) or "Flower's run failed.")


def _relay(line: str) -> str:
    if match := OUR_LOG_LINE.search(line):
        log.info("%s", match[1])
    return line


@contextmanager
def _superlink(home: Path) -> Iterator[dict[str, str]]:
    """Yields the environment in which `flwr` talks to it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (home / "config.toml").write_text(
        f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    )
    environment = {
        **os.environ,
        **NOTHING_CALLS_HOME,
        "FLWR_HOME": str(home),
        # Flower would send its loopback traffic to a proxy too.
        **dict.fromkeys(("no_proxy", "NO_PROXY"), "*"),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
    }
    command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1", "--port", str(port)]
    with (home / "superlink.log").open("wb") as output:
        superlink = subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
        try:
            _wait_until_listening(superlink, port, home / "superlink.log")
            yield environment
        finally:
            end_processes(home)
            superlink.wait()


def _wait_until_listening(superlink: "subprocess.Popen[bytes]", port: int, log_file: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while superlink.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return
        time.sleep(POLL_SECONDS)
    raise FederationError(f"Flower's SuperLink did not start:\n{log_file.read_text(errors='replace')[-1000:]}")


def end_processes(home: Path) -> None:
    """Flower and Ray detach their children, which are then known by the private FLWR_HOME that they inherited."""
    # Again until none is left, since one may start another just before it ends.
    while ours := {
        p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("FLWR_HOME") == str(home)
    }:
        # Ray's workers overwrite their environment with their title, so they are found through their parents.
        for process in list(ours):
            with suppress(psutil.NoSuchProcess):
                ours.update(process.children(recursive=True))
        for process in ours:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(POLL_SECONDS)
