"""Where a ClientApp runs: at a deployed site or in a simulator. Only its own process can say which."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from flwr.app import Context

from flwr_cardio.errors import NotASiteError
from flwr_cardio.plugin.policy import Policy


class Mode(Enum):
    DEPLOYED = "deployed"
    SIMULATED = "simulated"


@dataclass(frozen=True)
class Host:
    mode: Mode
    policy: Policy
    index: int
    """This site's place among the run's `policy.sites`."""
    folder: Path
    """Where the site keeps what the run leaves with it."""


_deployed: ContextVar[Host | None] = ContextVar("deployed", default=None)
_failures: ContextVar[list[Exception] | None] = ContextVar("failures", default=None)


def host_of(context: Context) -> Host:
    """The one place that tells the modes apart. A node that is neither deployed nor simulated refuses."""
    if host := _deployed.get():
        return host
    # Anyone can give a real SuperNode a `partition-id`, so it is believed only in a process that is a simulator's.
    if _failures.get() is None and not _in_ray_worker():
        raise NotASiteError(NotASiteError.public)
    index, sites = int(context.node_config["partition-id"]), int(context.node_config["num-partitions"])
    return Host(Mode.SIMULATED, Policy.simulated(sites, keeps_results=index == 0), index, run_folder(context.run_id))


def run_folder(run_id: int, root: Path | None = None) -> Path:
    """A simulated run's."""
    return Path(root or "~/flwr-cardio", f"run-{run_id}")


@contextmanager
def hosting(deployed: Host | None = None) -> Iterator[list[Exception]]:
    """Marks this process as that deployed site, or else as a simulator. Yields the sites' failures in full."""
    failures: list[Exception] = []
    host_token, failures_token = _deployed.set(deployed), _failures.set(failures)
    try:
        yield failures
    finally:
        _deployed.reset(host_token)
        _failures.reset(failures_token)


def keep_locally(failure: Exception) -> bool:
    """Whether the user's own process took the failure."""
    if (failures := _failures.get()) is not None:
        failures.append(failure)
    return failures is not None


def _in_ray_worker() -> bool:
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE)
