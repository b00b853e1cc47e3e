"""Which sites take part in a round: the quorum, simulated absences, and stages that only some have examples for."""

from enum import Enum, auto

import numpy as np

from flwr_cardio.settings import Settings


def quorum_of(settings: Settings, sites: int) -> int:
    return settings.quorum or (min(2, sites) if settings.dropout else sites)


def absentees(settings: Settings, sites: int, stage: int, round_: int) -> set[int]:
    """Every site draws the same. So many are never absent that the round would fail."""
    random = np.random.default_rng([settings.seed, stage, round_])
    drawn = random.permutation(sites)[: random.binomial(sites, settings.dropout)]
    return set(drawn[: max(0, sites - max(2, quorum_of(settings, sites)))].tolist())


class Turnout(Enum):
    """Who takes part in an optional stage."""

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
