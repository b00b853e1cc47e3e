"""Building a site, and finding the simulated one that a message is for."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flwr.app import Context

from flwr_cardio.data.site_data import SiteData
from flwr_cardio.federation.run_config import run_settings
from flwr_cardio.federation.site import Site
from flwr_cardio.plugin.host import Host, host_of
from flwr_cardio.settings import DpSettings, Settings
from flwr_cardio.tasks.registry import deal_cohort

if TYPE_CHECKING:
    from flwr_cardio.privacy.ledger import Ledger

_finding_cohort = threading.Lock()


def build_site(
    settings: Settings, cohorts: Sequence[SiteData], host: Host, ledger: Callable[[], "Ledger | None"], plan: str = ""
) -> Site:
    if not settings.dp.epsilon:
        return Site(settings, cohorts, host, plan)
    from flwr_cardio.federation.private_site import PrivateSite  # Opacus takes a second to import

    return PrivateSite(settings, cohorts, host, plan, ledger=ledger())


def simulated_site(context: Context) -> Site:
    host = host_of(context)
    with _finding_cohort:
        settings, cohorts, sites = _simulated_run(context.run_id, tuple(context.run_config.items()), host.policy.sites)
        if host.index not in sites:
            sites[host.index] = build_site(
                settings, cohorts, host, partial(_ledger, settings.dp, host.index, context.run_id)
            )
        return sites[host.index]


@lru_cache(maxsize=1)
def _simulated_run(
    run_id: int, run_config: tuple[tuple[str, Any], ...], sites: int
) -> tuple[Settings, Sequence[SiteData], dict[int, Site]]:
    """One process serves many simulated sites and many messages, and finds the cohort once for each run."""
    settings = run_settings(run_id, dict(run_config))
    return settings.for_sites(sites), deal_cohort(settings, sites), {}


def _ledger(dp: DpSettings, index: int, run_id: int) -> "Ledger | None":
    from flwr_cardio.privacy.ledger import Ledger

    path = Path(dp.ledger, f"site-{index + 1}.sqlite")
    if not dp.ledger:
        return None
    budget = dp.budget or dp.epsilon
    return Ledger(
        path=path, epsilon=budget, delta=dp.delta, colluders=dp.colluders, stated=bool(dp.budget), run=str(run_id)
    )
