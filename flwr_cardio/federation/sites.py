"""Finding the site that a message is for."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from flwr.app import Context

from flwr_cardio.data.cohort.simulated import deal_cohort
from flwr_cardio.federation.site import Site
from flwr_cardio.federation.stages import run_settings
from flwr_cardio.plugin.host import host_of

_finding_cohort = threading.Lock()


def simulated_site(context: Context) -> Site:
    host = host_of(context)
    with _finding_cohort:
        return _simulated_sites(context.run_id, tuple(context.run_config.items()), host.policy.sites)[host.index]


@lru_cache(maxsize=1)
def _simulated_sites(run_id: int, run_config: tuple[tuple[str, Any], ...], sites: int) -> Sequence[Site]:
    """One process serves many simulated sites and many messages, and finds the cohort once for each run."""
    settings = run_settings(run_id, dict(run_config))
    shards, dp = deal_cohort(settings, sites), settings.dp
    if not dp.epsilon:
        return [Site(settings, data, index, sites) for index, data in enumerate(shards)]
    from flwr_cardio.federation.private_site import PrivateSite  # Opacus takes a second to import
    from flwr_cardio.privacy.ledger import Ledger

    def ledger(index: int) -> Ledger | None:
        if not dp.ledger:
            return None
        path = Path(dp.ledger, f"site-{index + 1}.sqlite")
        return Ledger(path=path, epsilon=dp.budget or dp.epsilon, delta=dp.delta, stated=bool(dp.budget))

    return [PrivateSite(settings, data, n, sites, ledger=ledger(n), shards=shards) for n, data in enumerate(shards)]
