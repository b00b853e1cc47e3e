"""A site under differential privacy. Only noisy updates and histograms leave it and depend on its patients."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from flwr_cardio.crypto.sum.packing import Contribution
from flwr_cardio.data.cohort.simulated import SiteData
from flwr_cardio.federation.budget import Budget
from flwr_cardio.federation.history import History, Totals, file_under
from flwr_cardio.federation.site import Site, Work
from flwr_cardio.federation.state import SiteState
from flwr_cardio.models.weights import Weights
from flwr_cardio.plugin.host import Mode
from flwr_cardio.privacy.ledger import Ledger
from flwr_cardio.privacy.randomness import choose_randomness
from flwr_cardio.privacy.sums import noisy_sums
from flwr_cardio.settings import Settings
from flwr_cardio.training.loop import seeded
from flwr_cardio.training.private_loop import train_privately
from flwr_cardio.uncertainty.calibration import NOISE_VARIANCE

# A site with no examples passes for one that has some once in 740 stages.
COUNT_DEVIATIONS = 3


class PrivateSite(Site):
    """Counts, scales, losses and scores are withheld, and all sites weigh the same."""

    def __init__(
        self,
        settings: Settings,
        data: SiteData,
        index: int,
        sites: int,
        *,
        ledger: Ledger | None,
        mode: Mode = Mode.SIMULATED,
        plan: str = "",
        shards: Sequence[SiteData] = (),
    ) -> None:
        """`shards` is every simulated site's data. Only `scored` looks beyond this site's own."""
        super().__init__(settings, data, index, sites, mode=mode, plan=plan)
        self._shards = shards or [data]
        self._budget = Budget(settings, self.stages, ledger)

    def describe(self, stage: int, notebook: SiteState) -> Totals:
        if stage == 0:
            self._budget.check()
        super().describe(stage, notebook)
        takes_part = not self.stages[stage].optional or self._count_privately(stage, notebook)
        return file_under("cohort", stage, {"examples": np.array(int(takes_part))})

    def evaluate(self, stage: int, mean: Weights, notebook: SiteState) -> Totals:
        work = self._prepare(stage, notebook)
        return self._calibration(work, self.load_model(work.task, mean))

    def scored(self, notebook: SiteState) -> History:
        """The simulator holds every site's data. A deployed site can score only its own patients."""
        return self.score_locally(notebook, self._shards)

    def privacy(self) -> dict[str, Any] | None:
        return self._budget.summary()

    def _count_privately(self, stage: int, notebook: SiteState) -> bool:
        """Whether enough patients have examples to stand out from the noise. Fewer would add only noise."""
        patients = self._prepare(stage, notebook).training.patients
        assert patients is not None
        mechanism, ones = self._budget.charge_count(stage), np.ones(len(set(patients.tolist())))
        with seeded(self.settings.seed, stage, self.index, 1):
            sums, variance = noisy_sums({"": ones}, mechanism, choose_randomness(secure=self.settings.secret_noise))
        enough = bool(sums[""] > COUNT_DEVIATIONS * math.sqrt(variance))
        notebook.keep_enough_examples(stage, enough)
        return enough

    def _add_patients(self, stage: int, rows: Mapping[str, NDArray[Any]]) -> Totals:
        mechanism = self._budget.charge_calibration(stage)
        with seeded(self.settings.seed, stage, self.index):
            sums, variance = noisy_sums(rows, mechanism, choose_randomness(secure=self.settings.secret_noise))
        return sums | {NOISE_VARIANCE: np.array(variance)}

    def _describe_model(self, stage: int, notebook: SiteState) -> Totals | None:
        return None

    def _train_round(
        self, work: Work, model: nn.Module, round_: int, notebook: SiteState, elapsed: float
    ) -> Contribution:
        if self.stages[work.stage].optional and not notebook.has_enough_examples(work.stage):
            return Contribution()
        mechanism = self._budget.charge(work.stage, round_)
        seeds = self.settings.seed, work.stage, round_, self.index
        train_privately(work.task, model, work.training, mechanism, elapsed=elapsed, seeds=seeds)
        return Contribution(examples=1)
