"""Finding the simulated site that a message is for."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from flwr.app import Context

from flwr_cardio.data.simulated import deal_cohort
from flwr_cardio.federation.plan import run_settings
from flwr_cardio.federation.policy import simulated_position
from flwr_cardio.federation.site import Site

_finding_cohort = threading.Lock()


def site_of(context: Context) -> Site:
    index, sites = simulated_position(context)
    with _finding_cohort:
        return _simulated_sites(context.run_id, tuple(context.run_config.items()), sites)[index]


@lru_cache(maxsize=1)
def _simulated_sites(run_id: int, run_config: tuple[tuple[str, Any], ...], sites: int) -> Sequence[Site]:
    """One process serves many simulated sites and many messages, and finds the cohort once for each run."""
    settings = run_settings(run_id, dict(run_config))
    shards = deal_cohort(settings, sites)
    if not settings.dp.epsilon:
        return [Site(settings, data, index, sites) for index, data in enumerate(shards)]
    from flwr_cardio.federation.private_site import PrivateSite  # Opacus takes a second to import

    return [PrivateSite(settings, shards, index) for index in range(sites)]
