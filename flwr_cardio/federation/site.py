"""What one hospital does with its own patients at each step of the plan. It knows no task by name."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from flwr.app import Context
from torch import nn

from flwr_cardio.crypto.packing import Contribution
from flwr_cardio.data.simulated import SiteData, deal_cohort
from flwr_cardio.federation.journal import Journal, Totals, file_under
from flwr_cardio.federation.output import prepare_output
from flwr_cardio.federation.plan import plan_stages, run_settings
from flwr_cardio.federation.policy import simulated_position
from flwr_cardio.models.weights import Weights, best_device, get_weights, set_weights
from flwr_cardio.settings import Settings
from flwr_cardio.training.loop import reproducible, train_locally
from flwr_cardio.training.tasks import build_task


class Site:
    def __init__(self, settings: Settings, data: SiteData, index: int, sites: int) -> None:
        self.settings = settings
        self.data = data
        self.index = index
        self.sites = sites
        self.stages = plan_stages(settings)
        self.tasks = {name: build_task(name, settings, data.classes) for name in {stage.task for stage in self.stages}}

    def describe(self, stage: int) -> Totals:
        if self.index == 0:
            prepare_output(Path(self.settings.out))
        task = self.tasks[self.stages[stage].task]
        unusable = task.unusable(self.data.cases)
        cohort = {
            "studies": np.array(len(self.data.cases) - unusable),
            "left out": np.array(len(self.data.skipped) + unusable),
        }
        training, _ = self.data.split(self.stages[stage].fold)
        return file_under("cohort", stage, cohort) | file_under(
            "description", stage, task.describe(task.examples(training))
        )

    def new_model(self, stage: int, journal: Journal) -> nn.Module:
        """The same at every site, since it follows from the seed and from summed totals."""
        with reproducible(self.settings.seed, stage):
            model = self.tasks[self.stages[stage].task].build_model(journal.latest("description", stage))
        return model.to(best_device())

    def load_model(self, stage: int, weights: Weights) -> nn.Module:
        with reproducible(self.settings.seed, stage):
            model = self.tasks[self.stages[stage].task].build_model(None)
        set_weights(model, weights)
        return model.to(best_device())

    def train(self, stage: int, round_: int, model: nn.Module) -> Contribution:
        """Test the model that the last round gave, then train it."""
        plan = self.stages[stage]
        task = self.tasks[plan.task]
        training, unseen = map(task.examples, self.data.split(plan.fold))
        with reproducible(self.settings.seed, stage, round_, self.index):
            curves = task.monitor(model, unseen)
            loss = train_locally(task, model, training, self.settings.train, elapsed=(round_ - 1) / plan.rounds)
        totals = file_under("curve", stage, {"Training loss": np.array([loss * len(training), len(training)])}, round_)
        totals |= file_under("curve", stage, curves, round_ - 1)
        return Contribution(len(training), get_weights(model), totals=totals)

    def evaluate(self, stage: int, model: nn.Module) -> Totals:
        plan = self.stages[stage]
        task = self.tasks[plan.task]
        _, unseen = self.data.split(plan.fold)
        with reproducible(self.settings.seed, stage):
            curves = file_under("curve", stage, task.monitor(model, task.examples(unseen)), plan.rounds)
            totals = curves | file_under("evaluation", stage, task.evaluate(model, unseen))
        return totals | file_under("cohort", stage, {"sites tested": np.array(1)})


def site_of(context: Context) -> Site:
    index, sites = simulated_position(context)
    return _simulated_sites(context.run_id, run_settings(context), sites)[index]


@lru_cache(maxsize=1)
def _simulated_sites(run_id: int, settings: Settings, sites: int) -> list[Site]:
    """One process serves many simulated sites and many messages, and finds the cohort once for each run."""
    return [Site(settings, data, index, sites) for index, data in enumerate(deal_cohort(settings, sites))]
