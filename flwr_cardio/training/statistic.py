"""The work of a stage that trains nothing, and only adds up numbers about the sites' patients."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flwr_cardio.data.site_data import SiteData
from flwr_cardio.errors import EmptySiteError
from flwr_cardio.training.task import Setup, Totals


class Statistic(ABC):
    """One encrypted sum. A later stage finds it in `setup.sums`, so several passes are several stages.

    Its methods get a site's data without the patients that the stage's fold keeps for testing.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @abstractmethod
    def rows(self, data: SiteData) -> Totals:
        """Arrays with a row for each patient. Under DP each row is cut to a norm of 1, and the sums get noise."""

    def totals(self, data: SiteData) -> Totals:
        """What a site adds to the sum without DP."""
        return {name: rows.sum(axis=0) for name, rows in self.rows(data).items()}

    def check_takes_part(self, patients: int) -> None:
        """Zeros from a deployed site would make a sum seem to hide the other sites."""
        if self.setup.deployed and not patients:
            raise EmptySiteError("This site has no usable patient. `flwr-cardio site check` shows what was left out.")

    def write(
        self, totals: Totals, folder: Path, cohorts: Sequence[SiteData], facts: Mapping[str, str]
    ) -> dict[str, Any]:
        """Of the run's last stage: writes what the pooled `totals` come to, and returns what metrics.json holds.

        `cohorts` is a deployed site's own data, or that of every simulated site. `facts` describe the run, for a page.
        """
        return {name: array.tolist() for name, array in totals.items()}
