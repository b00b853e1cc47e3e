"""What a site allows. It comes from the site's own process, and no message or run config can change it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from flwr.app import Context

from flwr_cardio.crypto.agreement import Terms
from flwr_cardio.errors import NotASiteError, PolicyError

_local_failures: ContextVar[list[Exception] | None] = ContextVar("local_failures", default=None)


@dataclass(frozen=True)
class Policy:
    sites: int
    """How many members the run may have."""
    min_contributors: int = 3
    """With two, each site can subtract its own update and read the other's."""
    allows_unencrypted: bool = False
    releases_totals: bool = False
    keeps_results: bool = True

    def check(self, terms: Terms) -> None:
        if terms.encryption == "none" and not self.allows_unencrypted:
            raise PolicyError("This site takes part only in encrypted runs. Set `encryption` to a real scheme.")
        if len(terms.members) < self.min_contributors:
            raise PolicyError(f"This site takes part only in runs of at least {self.min_contributors} sites.")


def run_folder(run_id: int, root: Path | None = None) -> Path:
    """Where a site keeps what a run leaves with it."""
    return Path(root or "~/flwr-cardio", f"run-{run_id}")


def policy_of(context: Context) -> Policy:
    """The one place where a node's policy is found. Any node but a simulated site has none, and refuses."""
    index, sites = simulated_position(context)
    return Policy(
        sites, min_contributors=min(2, sites), allows_unencrypted=True, releases_totals=True, keeps_results=index == 0
    )


def simulated_position(context: Context) -> tuple[int, int]:
    """This site's index and the number of sites.

    Anyone can give a real SuperNode a `partition-id`, so it is believed only in a process that is a simulator's.
    """
    if _local_failures.get() is None and not _in_ray_worker():
        raise NotASiteError(NotASiteError.public)
    return int(context.node_config["partition-id"]), int(context.node_config["num-partitions"])


@contextmanager
def simulating_locally() -> Iterator[list[Exception]]:
    """Marks this process as a simulator. Yields the sites' failures in full, since they are all the user's own."""
    failures: list[Exception] = []
    token = _local_failures.set(failures)
    try:
        yield failures
    finally:
        _local_failures.reset(token)


def keep_locally(failure: Exception) -> bool:
    """Whether the user's own process took the failure."""
    if (failures := _local_failures.get()) is not None:
        failures.append(failure)
    return failures is not None


def _in_ray_worker() -> bool:
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE)
