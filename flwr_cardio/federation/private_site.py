"""A site under differential privacy. Only noisy updates and histograms leave it and depend on its patients."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from flwr_cardio.crypto.sum.packing import Contribution
from flwr_cardio.data.site_data import SiteData
from flwr_cardio.errors import PolicyError
from flwr_cardio.federation.budget import Budget, Release
from flwr_cardio.federation.history import History, Totals, file_under
from flwr_cardio.federation.site import Prepared, Site
from flwr_cardio.plugin.host import Host, Mode
from flwr_cardio.privacy.ledger import Ledger
from flwr_cardio.privacy.randomness import choose_randomness
from flwr_cardio.privacy.sums import noisy_sums
from flwr_cardio.settings import Settings
from flwr_cardio.training.loop import seeded
from flwr_cardio.training.private_loop import train_privately
from flwr_cardio.training.statistic import Statistic
from flwr_cardio.uncertainty.calibration import NOISE_VARIANCE

# A site with no examples passes for one that has some once in 740 stages.
COUNT_DEVIATIONS = 3


class PrivateSite(Site):
    """Counts, scales, losses and scores are withheld, and all sites weigh the same."""

    def __init__(
        self, settings: Settings, cohorts: Sequence[SiteData], host: Host, plan: str = "", *, ledger: Ledger | None
    ) -> None:
        super().__init__(settings, cohorts, host, plan)
        self._budget = Budget(settings, self.stages, ledger, sites=self.sites)
        if settings.dp.colluders and self.mode is Mode.DEPLOYED and host.policy.min_contributors < self.sites:
            raise PolicyError("This site shares the noise only if every site must be in every sum.")

    def describe(self, stage: int) -> Totals:
        if stage == 0:
            self._budget.check()
        return super().describe(stage)

    def scored(self) -> History:
        """The simulator holds every site's data. A deployed site can score only its own patients."""
        return self.score_locally(self.cohorts)

    def privacy(self) -> dict[str, Any] | None:
        return self._budget.summary()

    def _describe_examples(self, work: Prepared) -> Totals:
        takes_part = not self.stages[work.stage].optional or self._count_privately(work.stage)
        return file_under("cohort", work.stage, {"examples": np.array(int(takes_part))})

    def _add_statistic(self, stage: int, statistic: Statistic, data: SiteData) -> Totals:
        return self._add_patients(stage, statistic.rows(data), "statistics")

    def _scores(self, work: Prepared, model: nn.Module) -> Totals:
        return {}

    def _count_privately(self, stage: int) -> bool:
        """Whether enough patients have examples to stand out from the noise. Fewer would add only noise."""
        patients = self._prepare(stage).training.patients
        assert patients is not None
        mechanism, ones = self._budget.charge_once(stage, "count"), np.ones(len(set(patients.tolist())))
        with seeded(self.settings.seed, stage, self.index, 1):
            sums, variance = noisy_sums({"": ones}, mechanism, choose_randomness(secure=self.settings.secret_noise))
        enough = bool(sums[""] > COUNT_DEVIATIONS * math.sqrt(variance))
        self.state.keep_enough_examples(stage, enough)
        return enough

    def _add_patients(self, stage: int, rows: Mapping[str, NDArray[Any]], release: Release = "calibration") -> Totals:
        mechanism = self._budget.charge_once(stage, release)
        with seeded(self.settings.seed, stage, self.index):
            sums, variance = noisy_sums(rows, mechanism, choose_randomness(secure=self.settings.secret_noise))
        return sums | {NOISE_VARIANCE: np.array(variance)}

    def _describe_model(self, stage: int) -> Totals | None:
        return None

    def _train_round(self, work: Prepared, model: nn.Module, round_: int, elapsed: float) -> Contribution:
        if self.stages[work.stage].optional and not self.state.has_enough_examples(work.stage):
            return Contribution()
        mechanism = self._budget.charge(work.stage, round_)
        seeds = self.settings.seed, work.stage, round_, self.index
        train_privately(work.task, model, work.training, mechanism, elapsed=elapsed, seeds=seeds)
        return Contribution(examples=1)
