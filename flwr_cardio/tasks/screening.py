"""Trying the data before a run. Unlike those of a site in a run, these messages can name files and cells."""

from collections.abc import Sequence

from flwr_cardio.data.cohort import Cohort, nothing_usable, warn_of_cohort, warn_of_skipped
from flwr_cardio.data.site_data import SiteData
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.declaration import Screening
from flwr_cardio.tasks.registry import declare


def screen_sites(settings: Settings, sites: Sequence[SiteData], *, thorough: bool = False) -> Screening:
    """Uses all cores, and fills the cache for the run."""
    cases = [case for site in sites for case in site.cases]
    warn_of_cohort(Cohort(cases, warnings=[warning for site in sites for warning in site.warnings]))
    screening = declare(settings).screen(cases, thorough=thorough)
    skipped = [*(item for site in sites for item in site.skipped), *screening.failed]
    if cases and len(screening.failed) == len(cases):
        raise nothing_usable(settings.data.path, skipped)
    warn_of_skipped(skipped)
    return screening
