"""Who takes part in an optional stage, for which only some sites may have examples."""

from enum import Enum, auto


class Turnout(Enum):
    EVERYONE = auto()
    """Sites without examples add zeros, and so make up the quorum."""
    SOURCES = auto()
    """Only the sites that have examples."""
    NOBODY = auto()
    """The stage is skipped."""


def turnout_of(*, sources: int, sites: int, quorum: int, min_sources: int) -> Turnout:
    """No sum may hold the examples of fewer than `min_sources` sites, whichever `quorum` of them the server picks."""
    if sources - (sites - quorum) >= min_sources:
        return Turnout.EVERYONE
    return Turnout.SOURCES if sources >= max(quorum, min_sources) else Turnout.NOBODY
