"""Which simulated sites sit a round out."""

import numpy as np

from flwr_cardio.settings import Settings


def quorum_of(settings: Settings, sites: int) -> int:
    return settings.quorum or (min(2, sites) if settings.dropout else sites)


def absentees(settings: Settings, sites: int, stage: int, round_: int) -> set[int]:
    """Every site draws the same. So many are never absent that the round would fail."""
    random = np.random.default_rng([settings.seed, stage, round_])
    drawn = random.permutation(sites)[: random.binomial(sites, settings.dropout)]
    return set(drawn[: max(0, sites - max(2, quorum_of(settings, sites)))].tolist())
