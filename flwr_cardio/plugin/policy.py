"""What a site allows. It comes from the site's own process, and no message or run config can change it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from flwr.app import Context

from flwr_cardio.crypto.identity import Identity, PublicIdentity
from flwr_cardio.crypto.sum.agreement import Terms
from flwr_cardio.errors import NotASiteError, PolicyError, RosterError, UnapprovedRunError
from flwr_cardio.plugin.protocol import Conventions

if TYPE_CHECKING:
    from flwr_cardio.federation.site import Site


@dataclass(frozen=True)
class Policy:
    sites: int
    """How many members the run may have."""
    min_contributors: int = 3
    """With two, each site can subtract its own update and read the other's."""
    min_sources: int = 3
    """The fewest sites whose own examples must be in a sum, where others take part without any."""
    allows_unencrypted: bool = False
    releases: Literal["nothing", "final", "all"] = "nothing"
    """`final`: one sum's metrics, at the end, if every member is in it. `all`: every sum's totals and metrics."""
    keeps_results: bool = True
    identity: Identity | None = None
    """A provisioned site's. A simulated site makes one on the spot, and has no roster."""
    roster: frozenset[PublicIdentity] = frozenset()
    study: str = ""
    """A digest of the plan and the run's settings, which every member's card must show."""
    scheme: tuple[str, int] | None = None
    """The encryption and key size, where the plan fixes them."""
    conventions: Conventions | None = None
    """Where the plan fixes them. The server then supplies no arrays either."""

    def check(self, terms: Terms) -> None:
        if terms.encryption == "none" and not self.allows_unencrypted:
            raise PolicyError("This site takes part only in encrypted runs. Set `encryption` to a real scheme.")
        if len(terms.members) < self.min_contributors:
            raise PolicyError(f"This site takes part only in runs of at least {self.min_contributors} sites.")
        if self.identity is None:
            return
        if terms.sites != self.sites or not self.roster.issuperset(card.identity for card in terms.members):
            raise RosterError("The server lists a member, or a number of seats, that is not on this site's roster.")
        if any(card.study != self.study for card in terms.members):
            raise UnapprovedRunError("Another member approved a different plan, or was sent different settings.")
        if self.scheme not in (None, (terms.encryption, terms.key_bits)):
            raise UnapprovedRunError("The server asks for another encryption or key size than the plan's.")


@dataclass(frozen=True)
class Host:
    """A provisioned site, as an app that it runs may know it."""

    policy: Policy
    folder: Path
    """This run's."""
    site: Callable[[], "Site"]
    failures: list[Exception] = field(default_factory=list)


_local_failures: ContextVar[list[Exception] | None] = ContextVar("local_failures", default=None)
_host: ContextVar[Host | None] = ContextVar("host", default=None)


def run_folder(run_id: int, root: Path | None = None) -> Path:
    """Where a site keeps what a run leaves with it."""
    host = _host.get()
    return host.folder if host and not root else Path(root or "~/flwr-cardio", f"run-{run_id}")


def policy_of(context: Context) -> Policy:
    """The one place where a node's policy is found. A node that is neither provisioned nor simulated refuses."""
    if host := _host.get():
        return host.policy
    index, sites = simulated_position(context)
    least = min(2, sites)
    return Policy(
        sites,
        min_contributors=least,
        min_sources=least,
        allows_unencrypted=True,
        releases="all",
        keeps_results=index == 0,
    )


def current_host() -> Host | None:
    return _host.get()


def simulated_position(context: Context) -> tuple[int, int]:
    """This site's index and the number of sites.

    Anyone can give a real SuperNode a `partition-id`, so it is believed only in a process that is a simulator's.
    """
    if _local_failures.get() is None and not _in_ray_worker():
        raise NotASiteError(NotASiteError.public)
    return int(context.node_config["partition-id"]), int(context.node_config["num-partitions"])


@contextmanager
def hosted_by(host: Host) -> Iterator[None]:
    token = _host.set(host)
    try:
        yield
    finally:
        _host.reset(token)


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
    host = _host.get()
    if (failures := host.failures if host else _local_failures.get()) is not None:
        failures.append(failure)
    return failures is not None


def _in_ray_worker() -> bool:
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE)
