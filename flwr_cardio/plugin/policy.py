"""What a site allows. It comes from the site's own process, and no message or run config can change it."""

from dataclasses import dataclass
from typing import Literal, Self

from flwr_cardio.crypto.identity import Identity, PublicIdentity
from flwr_cardio.crypto.sum.agreement import Terms
from flwr_cardio.errors import PolicyError, RosterError, UnapprovedRunError
from flwr_cardio.plugin.protocol import Conventions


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
    """Where the plan fixes them."""

    @classmethod
    def simulated(cls, sites: int, *, keeps_results: bool) -> Self:
        least = min(2, sites)
        return cls(sites, least, least, allows_unencrypted=True, releases="all", keeps_results=keeps_results)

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
