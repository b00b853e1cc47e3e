"""Starting other programs: nothing calls home, nothing is installed, and none outlives its parent."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from flwr_cardio.errors import DeploymentError

LOOPBACK = "127.0.0.1"
NOTHING_CALLS_HOME = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this keeps Ray on the loopback address on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
START_SECONDS = 180
STOP_SECONDS = 10
PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Child:
    name: str
    process: "subprocess.Popen[bytes]"
    log_file: Path

    def check(self) -> None:
        if self.process.poll() is not None:
            last = "\n".join(self.log_file.read_text(errors="replace").splitlines()[-5:])
            raise DeploymentError(f"The {self.name} stopped. The end of {self.log_file} reads:\n{last}")

    def wait_for_port(self, port: int, host: str = LOOPBACK) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.check()
            with suppress(OSError), socket.create_connection((host, port), timeout=1):
                return
            time.sleep(0.1)
        raise DeploymentError(f"The {self.name} did not start in {START_SECONDS} s. See {self.log_file}.")


@contextmanager
def running(name: str, command: Sequence[object], home: Path, more: Mapping[str, str] | None = None) -> Iterator[Child]:
    log_file = home / f"{name.casefold()}.log"
    environment = {**os.environ, **NOTHING_CALLS_HOME, "FLWR_HOME": str(home), "PATH": search_path(), **(more or {})}
    try:
        home.mkdir(exist_ok=True)
        log_file.touch(0o600)
        with log_file.open("wb") as output:
            process = subprocess.Popen(
                list(map(str, command)),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                umask=0o077,
                # Ctrl-C is for the parent, which ends its children in order.
                process_group=0,
                preexec_fn=_end_with_parent() if sys.platform == "linux" else None,
            )
    except OSError as error:
        raise DeploymentError(f"Cannot start the {name}: {error}") from error
    try:
        yield Child(name, process, log_file)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        process.kill()
        process.wait()


def search_path() -> str:
    """Flower finds its own programs by name, also where no virtual environment was activated."""
    return os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def keep_loopback_direct() -> None:
    """A hospital's web proxy may carry the traffic to the coordinator, but never that between local processes."""
    others = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if others != "*" and LOOPBACK not in others.split(","):
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), f"{others},{LOOPBACK},localhost".lstrip(",")))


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
        time.sleep(0.1)


def _end_with_parent() -> "partial[int]":
    """So that a port is free again even after `kill -9`."""
    return partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, signal.SIGKILL)
