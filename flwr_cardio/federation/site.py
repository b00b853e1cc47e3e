"""What one hospital does with its own patients at each step of the plan. It knows no task by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from flwr_cardio.crypto.sum.packing import Contribution
from flwr_cardio.data.cohort.simulated import SiteData
from flwr_cardio.errors import EmptySiteError, NoExamplesError
from flwr_cardio.federation.history import History, Totals, file_under
from flwr_cardio.federation.output import prepare_output
from flwr_cardio.federation.stages import plan_stages
from flwr_cardio.federation.state import SiteState
from flwr_cardio.models.weights import Weights, best_device, get_weights, set_weights
from flwr_cardio.plugin.host import Mode
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.registry import build_task
from flwr_cardio.training.init import held_out_name, load_init
from flwr_cardio.training.loop import seeded, train_locally, use_one_thread
from flwr_cardio.training.server_step import ServerState, rests, server_step
from flwr_cardio.training.task import Examples, Setup, Task


@dataclass(frozen=True)
class Work:
    """A stage's task and examples, which take a while to make and serve all its rounds."""

    stage: int
    task: Task
    training: Examples
    unseen: Examples


class Site:
    """Holds only what can be made again. What must last between messages is in the `SiteState`."""

    def __init__(
        self, settings: Settings, data: SiteData, index: int, sites: int, *, mode: Mode = Mode.SIMULATED, plan: str = ""
    ) -> None:
        """`plan` is the fingerprint of a deployed site's plan."""
        self.mode = mode
        self.plan = plan
        self.settings = settings
        self.data = data
        self.index = index
        self.sites = sites
        self.stages = plan_stages(settings)
        self._work: Work | None = None

    def task(self, stage: int, notebook: SiteState) -> Task:
        fold = self.stages[stage].fold
        earlier = {plan.task: notebook.model(n) for n, plan in enumerate(self.stages[:stage]) if plan.fold == fold}
        with seeded():
            setup = Setup(
                self.settings,
                self.data.classes,
                self._held_out(fold),
                load_init(self.settings, self.data.folds, fold),
                earlier,
                self.data.schema,
            )
            return build_task(self.stages[stage].task, setup)

    def describe(self, stage: int, notebook: SiteState) -> Totals:
        if self.index == 0:
            prepare_output(Path(self.settings.out))
        work = self._prepare(stage, notebook)
        unusable = work.task.unusable(self.data.cases)
        # Only some sites may have examples for an optional stage, so their number must not show.
        examples = min(1, len(work.training)) if self.stages[stage].optional else len(work.training)
        cohort = {
            "studies": np.array(len(self.data.cases) - unusable),
            "left out": np.array(len(self.data.skipped) + unusable),
            "examples": np.array(examples),
        }
        return file_under("cohort", stage, cohort) | file_under("description", stage, work.task.describe(work.training))

    def catch_up(self, stage: int, round_: int, missed: Sequence[Weights], notebook: SiteState) -> None:
        """Take the server's steps of the rounds that this site missed; the last of `missed` led to round `round_ - 1`.

        A site that trained from any other model than the rest would swamp their gradients with the difference.
        """
        for earlier in range(notebook.last_round(stage) + 1, round_):
            self._take_server_step(stage, earlier, missed[earlier - round_] if earlier > 1 else {}, notebook)

    def train(self, stage: int, round_: int, mean: Weights, notebook: SiteState) -> Contribution:
        """`mean` is the last round's average. Test the model that follows from it, then train that."""
        work, rounds = self._prepare(stage, notebook), self.stages[stage].rounds
        model, state = self._take_server_step(stage, round_, mean, notebook)
        outcome = self._train_round(work, model, round_, notebook, elapsed=(round_ - 1) / rounds)
        return replace(
            outcome, model=state.model if rests(work.task.train_settings, round_, rounds) else get_weights(model)
        )

    def evaluate(self, stage: int, mean: Weights, notebook: SiteState) -> Totals:
        """A stage's result is the last round's plain mean, which is the same even at a site that missed rounds."""
        work, plan = self._prepare(stage, notebook), self.stages[stage]
        model = self.load_model(work.task, mean)
        return {
            **file_under("curve", stage, work.task.monitor(model, work.unseen), plan.rounds),
            **file_under("evaluation", stage, work.task.evaluate(model, self.data.split(plan.fold)[1], work.unseen)),
            **file_under("cohort", stage, {"sites tested": np.array(1)}),
            **self._calibration(work, model),
        }

    def scored(self, notebook: SiteState) -> History:
        """The totals that the run's results are drawn from."""
        return notebook.history()

    def score_locally(self, notebook: SiteState, shards: Sequence[SiteData]) -> History:
        """Exact totals over data that this process holds. None is sent."""
        filed: dict[str, Any] = {}
        for index, data in enumerate(shards):
            site = Site(self.settings, data, index, self.sites)
            for stage in {plan.fold: n for n, plan in enumerate(self.stages)}.values():
                totals = site.describe(stage, notebook) | site.evaluate(stage, notebook.model(stage), notebook)
                filed |= {name: filed.get(name, 0) + array for name, array in totals.items() if "curve/" not in name}
        return History(filed)

    def privacy(self) -> dict[str, Any] | None:
        return None

    @staticmethod
    def load_model(task: Task, weights: Weights) -> nn.Module:
        with seeded():
            model = task.build_model(None)
        set_weights(model, weights)
        return model.to(best_device())

    def _held_out(self, fold: int | None) -> str | None:
        """A deployed site knows only its own split, and every site must write the same model."""
        if self.mode is Mode.DEPLOYED and fold is not None:
            return f"fold {fold + 1} of {self.settings.parts} at each site, under plan {self.plan}"
        return held_out_name(self.settings, self.data.folds, fold)

    def _train_round(
        self, work: Work, model: nn.Module, round_: int, notebook: SiteState, elapsed: float
    ) -> Contribution:
        """Trains in place, and returns all that goes into the sum beside the model."""
        curves = file_under("curve", work.stage, work.task.monitor(model, work.unseen), round_ - 1)
        seeds, count = (*self._seeds(work.stage), round_, self.index), len(work.training)
        loss = train_locally(work.task, model, work.training, elapsed=elapsed, seeds=seeds)
        losses = file_under("curve", work.stage, {"Training loss": np.array([loss * count, count])}, round_)
        return Contribution(count, totals=losses | curves)

    def _calibration(self, work: Work, model: nn.Module) -> Totals:
        plan = self.stages[work.stage]
        if not plan.calibrates:
            return {}
        rows = work.task.calibration(model, self.data.split(plan.fold)[1])
        return file_under("calibration", work.stage, self._add_patients(work.stage, rows))

    def _add_patients(self, stage: int, rows: Mapping[str, NDArray[Any]]) -> Totals:
        return {name: array.sum(axis=0) for name, array in rows.items()}

    def _describe_model(self, stage: int, notebook: SiteState) -> Totals | None:
        return notebook.history().latest("description", stage)

    def _take_server_step(
        self, stage: int, round_: int, mean: Weights, notebook: SiteState
    ) -> tuple[nn.Module, ServerState]:
        work, elapsed = self._prepare(stage, notebook), (round_ - 1) / self.stages[stage].rounds
        if round_ == 1:
            model = self._new_model(work, notebook)
            state = ServerState(get_weights(model))
        else:
            model = self.load_model(work.task, mean)
            parameters, last = dict(model.named_parameters()), notebook.server_state(stage, round_ - 1)
            state = server_step(last, mean, parameters, work.task.train_settings, elapsed)
            set_weights(model, state.model)
        notebook.keep_server_state(stage, round_, state)
        return model, state

    def _seeds(self, stage: int) -> tuple[int, int]:
        """By fold, so that a model comes out the same whether its segmenter was trained just now or given."""
        return self.settings.seed, self.stages[stage].fold or 0

    def _new_model(self, work: Work, notebook: SiteState) -> nn.Module:
        """It follows from the seed and from summed totals, so sites differ only by their processors' rounding."""
        if not notebook.examples(work.stage):
            raise NoExamplesError(NoExamplesError.public)
        with seeded(*self._seeds(work.stage)):
            return work.task.build_model(self._describe_model(work.stage, notebook)).to(best_device())

    def _prepare(self, stage: int, notebook: SiteState) -> Work:
        use_one_thread()
        if self._work is None or self._work.stage != stage:
            self._work = None
            task = self.task(stage, notebook)
            training, unseen = self.data.split(self.stages[stage].fold)
            self._work = Work(stage, task, task.training_examples(training), task.unseen_examples(unseen))
        if self.mode is Mode.DEPLOYED and not self.settings.dp.epsilon:
            self._check_counts_in_quorum(self._work)
        return self._work

    def _check_counts_in_quorum(self, work: Work) -> None:
        """Zeros in place of its totals or scores would make a sum seem to hide the other sites."""
        plan = self.stages[work.stage]
        if not plan.optional and not (work.training and (work.unseen or plan.fold is None)):
            raise EmptySiteError(
                f"In {plan.name}, this site has {len(work.training)} examples to train on and {len(work.unseen)} to "
                "test on, and needs both. `flwr-cardio site check` shows what was left out."
            )
