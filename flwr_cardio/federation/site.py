"""What one hospital does with its own patients at each step of a run. It knows no task by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from flwr.app import RecordDict
from numpy.typing import NDArray
from torch import nn

from flwr_cardio.crypto.sum.packing import Contribution
from flwr_cardio.data.site_data import SiteData
from flwr_cardio.errors import AbsentError, EmptySiteError, NoExamplesError, ProtocolError
from flwr_cardio.federation.attendance import Turnout, absentees, turnout_of
from flwr_cardio.federation.history import History, Totals, file_under
from flwr_cardio.federation.state import SiteState
from flwr_cardio.federation.steps import StepLabel
from flwr_cardio.federation.update import Mean, read_mean, wrap_update
from flwr_cardio.files import prepare_output
from flwr_cardio.models.weights import Weights, best_device, get_weights, set_weights
from flwr_cardio.plugin.host import Host, Mode
from flwr_cardio.plugin.inbox import Inbox
from flwr_cardio.plugin.records import to_arrays
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.registry import declare
from flwr_cardio.training.loop import seeded, train_locally, use_one_thread
from flwr_cardio.training.server_step import ServerState, rests, server_step
from flwr_cardio.training.statistic import Statistic
from flwr_cardio.training.task import Examples, Setup, Task


@dataclass(frozen=True)
class Prepared:
    """A stage's task and examples, which take a while to make and serve all its rounds."""

    stage: int
    task: Task
    training: Examples
    unseen: Examples


class Site:
    """All that must last between messages is in `state`, which only this class writes. The rest can be made again."""

    def __init__(self, settings: Settings, cohorts: Sequence[SiteData], host: Host, plan: str = "") -> None:
        """`cohorts` is what this process holds: a deployed site's own data, or that of every simulated site.

        `plan` is the fingerprint of a deployed site's plan.
        """
        self.settings, self.cohorts, self.host, self.plan_fingerprint = settings, cohorts, host, plan
        self.mode, self.index, self.sites = host.mode, host.index, host.policy.sites
        self.data = cohorts[0 if self.mode is Mode.DEPLOYED else self.index]
        self.declaration = declare(settings)
        self.stages = self.declaration.stages()
        if settings.split == "sites" and len(cohorts) > 1:
            parts = {fold: f"without {data.name}" for fold, data in enumerate(cohorts)}
            self.stages = [s if s.fold is None else replace(s, part=parts[s.fold]) for s in self.stages]
        self.state = SiteState(RecordDict())
        self._work: Prepared | None = None

    def begin(self, records: RecordDict, stage: int, step: int) -> dict[int, Mean]:
        """Takes up the state that Flower holds for this site. Returns the stage's unread means, by round."""
        if not 0 <= stage < len(self.stages):
            raise ProtocolError("The server asks for a stage that is not in the plan.")
        self.state, inbox, means = SiteState(records), Inbox(records), {}
        self.state.advance_to(stage, step)
        self.state.file(inbox.totals)
        for text, model in inbox.unread():
            label = StepLabel.from_bytes(text.encode())
            if label.skips_stage:
                self.state.keep_model(label.stage, {})
            if not model:
                continue
            mean = read_mean(to_arrays(model))
            if label.step == self.stages[label.stage].rounds:
                self.state.keep_model(label.stage, mean.model)
            if label.stage == stage:
                means[label.step] = mean
                if mean.start:
                    self.state.agree_on_start(stage, mean.start)
        return means

    def work(self, stage: int) -> Task | Statistic:
        fold = self.stages[stage].fold
        earlier = {n: spec for n, spec in enumerate(self.stages[:stage]) if spec.fold == fold}
        setup = Setup(
            self.settings,
            self.data.classes,
            self._held_out(fold),
            fold,
            earlier={spec.name: self.state.model(n) for n, spec in earlier.items() if spec.rounds},
            sums={spec.name: self.state.sums(n) for n, spec in earlier.items() if not spec.rounds},
            schema=self.data.schema,
            sheet=self.data.sheet,
            options=self.declaration.options,
            deployed=self.mode is Mode.DEPLOYED,
        )
        with seeded():
            work: Task | Statistic = resolve_name(self.stages[stage].work)(setup)
        return work

    def task(self, stage: int) -> Task:
        task = self.work(stage)
        assert isinstance(task, Task)
        return task

    def is_statistic(self, stage: int) -> bool:
        return not self.stages[stage].rounds and isinstance(self.work(stage), Statistic)

    def has_model(self, stage: int) -> bool:
        return not self.stages[stage].rounds or self.state.has_model(stage)

    def model(self, stage: int, task: Task) -> nn.Module:
        """A stage's result is the last round's plain mean, which is the same even at a site that missed rounds."""
        if self.stages[stage].rounds:
            return self.load_model(task, self.state.model(stage))
        return self._new_model(stage, task)

    def describe(self, stage: int) -> Totals:
        """A stage's first sum: the statistics that are all its work, or else what its new model must know."""
        if self.index == 0:
            prepare_output(Path(self.settings.out))
        if not self.is_statistic(stage):
            return self._describe_examples(self._prepare(stage))
        statistic, data = self.work(stage), replace(self.data, cases=self.data.split(self.stages[stage].fold)[0])
        assert isinstance(statistic, Statistic)
        totals = file_under("description", stage, self._add_statistic(stage, statistic, data))
        return totals | file_under("cohort", stage, {"sites": np.array(1)})

    def turnout(self, stage: int) -> Turnout:
        policy, deployed = self.host.policy, self.mode is Mode.DEPLOYED
        if not self.stages[stage].optional:
            return Turnout.SOURCES if deployed else Turnout.EVERYONE
        # A simulated site misses no round of a stage that some have no examples for.
        quorum, sources = policy.min_contributors if deployed else self.sites, self.state.examples(stage)
        return turnout_of(sources=sources, sites=self.sites, quorum=quorum, min_sources=policy.min_sources)

    def take_part(self, stage: int, round_: int, means: Mapping[int, Mean]) -> Contribution:
        """What this site adds to a round's sum. `means` holds the rounds before it that the site has not seen."""
        if self._drops_out(stage, round_):
            raise AbsentError(AbsentError.public)
        if (turnout := self.turnout(stage)) is Turnout.NOBODY:
            raise ProtocolError("The server asks for a stage for which too few sites have examples.")
        if not 1 <= round_ <= self.stages[stage].rounds:
            raise ProtocolError("The server asks for a round that is not in the plan.")
        last_seen = self.state.last_round(stage)
        if not means.keys() >= set(range(max(1, last_seen), round_)):
            raise ProtocolError("The server did not send the sums that this site missed.")
        # A site that trained from any other model than the rest would swamp their gradients with the difference.
        for missed in range(last_seen + 1, round_):
            self._take_server_step(stage, missed, means[missed - 1].model if missed > 1 else {})
        last = means.get(round_ - 1)
        update = self.train(stage, round_, last.model if last else {})
        if not update.examples and turnout is Turnout.SOURCES:
            raise EmptySiteError(EmptySiteError.public)
        start = self.state.server_state(stage, round_)
        assert start is not None
        model = wrap_update(update.model, start.model, round_=round_, value_range=self.settings.value_range)
        return replace(update, model=model)

    def train(self, stage: int, round_: int, mean: Weights) -> Contribution:
        """The learning within `take_part`: test the model that follows from the last round's `mean`, then train it."""
        work, rounds = self._prepare(stage), self.stages[stage].rounds
        model, state = self._take_server_step(stage, round_, mean)
        outcome = self._train_round(work, model, round_, elapsed=(round_ - 1) / rounds)
        return replace(
            outcome, model=state.model if rests(work.task.train_settings, round_, rounds) else get_weights(model)
        )

    def evaluate(self, stage: int) -> Totals:
        if self.is_statistic(stage):
            return {}
        work = self._prepare(stage)
        model = self.model(stage, work.task)
        return self._scores(work, model) | self._calibration(work, model)

    def scored(self) -> History:
        """The totals that the run's results are drawn from."""
        return self.state.history()

    def score_locally(self, cohorts: Sequence[SiteData]) -> History:
        """Exact totals over data that this process holds. None is sent."""
        filed: dict[str, Any] = {}
        for data in cohorts:
            site = Site(self.settings, [data], replace(self.host, mode=Mode.SIMULATED, index=0))
            site.state = self.state
            for stage in {spec.fold: n for n, spec in enumerate(self.stages)}.values():
                totals = site.describe(stage) | site.evaluate(stage)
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
            return f"fold {fold + 1} of {self.settings.parts} at each site, under plan {self.plan_fingerprint}"
        return self.data.held_out(self.settings, fold)

    def _drops_out(self, stage: int, round_: int) -> bool:
        if not self.settings.dropout or (self.stages[stage].optional and self.state.examples(stage) < self.sites):
            return False
        return self.index in absentees(self.settings, self.sites, stage, round_)

    def _describe_examples(self, work: Prepared) -> Totals:
        stage, unusable = work.stage, work.task.unusable(self.data.cases)
        # Only some sites may have examples for an optional stage, so their number must not show.
        examples = min(1, len(work.training)) if self.stages[stage].optional else len(work.training)
        cohort = {
            "studies": np.array(len(self.data.cases) - unusable),
            "left out": np.array(len(self.data.skipped) + unusable),
            "examples": np.array(examples),
        }
        return file_under("cohort", stage, cohort) | file_under("description", stage, work.task.describe(work.training))

    def _add_statistic(self, stage: int, statistic: Statistic, data: SiteData) -> Mapping[str, NDArray[Any]]:
        return statistic.totals(data)

    def _scores(self, work: Prepared, model: nn.Module) -> Totals:
        stage, spec = work.stage, self.stages[work.stage]
        return {
            **file_under("curve", stage, work.task.monitor(model, work.unseen), spec.rounds),
            **file_under("evaluation", stage, work.task.evaluate(model, self.data.split(spec.fold)[1], work.unseen)),
            **file_under("cohort", stage, {"sites tested": np.array(1)}),
        }

    def _train_round(self, work: Prepared, model: nn.Module, round_: int, elapsed: float) -> Contribution:
        """Trains in place, and returns all that goes into the sum beside the model."""
        curves = file_under("curve", work.stage, work.task.monitor(model, work.unseen), round_ - 1)
        seeds, count = (*self._seeds(work.stage), round_, self.index), len(work.training)
        loss = train_locally(work.task, model, work.training, elapsed=elapsed, seeds=seeds)
        losses = file_under("curve", work.stage, {"Training loss": np.array([loss * count, count])}, round_)
        return Contribution(count, totals=losses | curves)

    def _calibration(self, work: Prepared, model: nn.Module) -> Totals:
        spec = self.stages[work.stage]
        if not spec.calibration_share:
            return {}
        rows = work.task.calibration(model, self.data.split(spec.fold)[1])
        return file_under("calibration", work.stage, self._add_patients(work.stage, rows))

    def _add_patients(self, stage: int, rows: Mapping[str, NDArray[Any]]) -> Totals:
        return {name: array.sum(axis=0) for name, array in rows.items()}

    def _describe_model(self, stage: int) -> Totals | None:
        return self.state.history().latest("description", stage)

    def _take_server_step(self, stage: int, round_: int, mean: Weights) -> tuple[nn.Module, ServerState]:
        work, elapsed = self._prepare(stage), (round_ - 1) / self.stages[stage].rounds
        if round_ == 1:
            model = self._new_model(stage, work.task)
            state = ServerState(get_weights(model))
        else:
            model = self.load_model(work.task, mean)
            parameters, last = dict(model.named_parameters()), self.state.server_state(stage, round_ - 1)
            state = server_step(last, mean, parameters, work.task.train_settings, elapsed)
            set_weights(model, state.model)
        self.state.keep_server_state(stage, round_, state)
        return model, state

    def _seeds(self, stage: int) -> tuple[int, int]:
        """By fold, so that a model comes out the same whether its segmenter was trained just now or given."""
        return self.settings.seed, self.stages[stage].fold or 0

    def _new_model(self, stage: int, task: Task) -> nn.Module:
        """It follows from the seed and from summed totals, so sites differ only by their processors' rounding."""
        if not self.state.examples(stage):
            raise NoExamplesError(NoExamplesError.public)
        with seeded(*self._seeds(stage)):
            return task.build_model(self._describe_model(stage)).to(best_device())

    def _prepare(self, stage: int) -> Prepared:
        use_one_thread()
        if self._work is None or self._work.stage != stage:
            self._work = None
            task = self.task(stage)
            training, unseen = self.data.split(self.stages[stage].fold)
            self._work = Prepared(stage, task, task.training_examples(training), task.unseen_examples(unseen))
        if self.mode is Mode.DEPLOYED and not self.settings.dp.epsilon:
            self._check_counts_in_quorum(self._work)
        return self._work

    def _check_counts_in_quorum(self, work: Prepared) -> None:
        """Zeros in place of its totals or scores would make a sum seem to hide the other sites."""
        spec = self.stages[work.stage]
        if not spec.optional and not (work.training and (work.unseen or spec.fold is None)):
            raise EmptySiteError(
                f"In {spec.part}, this site has {len(work.training)} examples to train on and {len(work.unseen)} to "
                "test on, and needs both. `flwr-cardio site check` shows what was left out."
            )
