"""Trying beforehand all that could keep a site out of a run."""

from collections.abc import Iterator
from pathlib import Path

from flwr_cardio.deployment.site.checks import CheckResult, check_site
from flwr_cardio.deployment.site.folder import SiteFolder


def check(path: Path) -> Iterator[CheckResult]:
    """Check the site in the folder `path`. This reads every study, which also fills the cache for the first run.

    Yields:
        For each topic in turn, whether it is `ok` and a `detail` that gives the cause and the remedy if it is not.

    Examples:
        >>> failed = [result for result in check(Path("north")) if not result.ok]
    """
    return check_site(SiteFolder.open(path))
