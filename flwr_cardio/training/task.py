"""What federation and reporting need to know of a learning problem."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor, nn

from flwr_cardio.anonymisation.covariates import Hierarchy
from flwr_cardio.data.study import Case
from flwr_cardio.data.tree import group_by
from flwr_cardio.evaluation.performance import Scorer
from flwr_cardio.evaluation.predictions import Outcome, Predictions
from flwr_cardio.evaluation.scores import Performance
from flwr_cardio.models.files import Privacy, write_model
from flwr_cardio.models.weights import Weights, get_weights
from flwr_cardio.report.content import Overlay, Reliability
from flwr_cardio.settings import PATH_KEYS, Settings, TrainSettings, Value

WEIGHTS_NAME = "weights.safetensors"

Totals = Mapping[str, NDArray[Any]]
"""Arrays whose sum over sites is what one site would get from all the patients."""


@dataclass(frozen=True)
class Examples:
    """The first axis of both tensors counts examples."""

    inputs: Tensor
    targets: Tensor
    patients: Tensor | None = None
    """Under DP, a number for each example's patient."""

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, indices: Tensor) -> "Examples":
        return Examples(self.inputs[indices], self.targets[indices])


@dataclass(frozen=True)
class Setup:
    """What a task is built from, once for each fold."""

    settings: Settings
    classes: Sequence[str]
    held_out: str | None = None
    """Names the patients that are kept for testing, if any."""
    fold: int | None = None
    earlier: Mapping[str, Weights] = field(default_factory=dict)
    """The models of this fold's earlier stages, by their names."""
    sums: Mapping[str, Totals] = field(default_factory=dict)
    """The pooled totals of those among them that are a `Statistic`."""
    schema: Any = None
    """What the task's reader says of the data's columns."""
    sheet: Any = None
    """For cine studies, what it says of the outcome and of the covariates in `Covariates.extra`."""
    options: Any = None
    """The task's own settings, as an instance of its declaration's `Options`."""
    deployed: bool = False

    @property
    def outcome(self) -> Outcome:
        return Outcome.of(self.schema or self.sheet, self.classes, private=bool(self.settings.dp.epsilon))

    @property
    def synthetic(self) -> bool:
        return not self.settings.data.path or bool(self.schema and self.schema.synthetic)

    @property
    def privacy(self) -> Privacy | None:
        """For the model's card. None without DP."""
        dp = self.settings.dp
        if not dp.epsilon:
            return None
        return Privacy(dp.epsilon, dp.delta, "secret" if self.settings.secret_noise else "seeded", dp.colluders)


@dataclass(frozen=True)
class Summary:
    """What a task's final totals come to, beside the scores."""

    warnings: Sequence[str] = ()
    reliability: Reliability | None = None
    quality: Mapping[str, int | None] = field(default_factory=dict)
    """How many studies had each problem that quality control knows. None for a count that is withheld."""


class TaskCard(BaseModel):
    """What `predict` needs to build a task again. It holds nothing that is one site's own."""

    format: Literal[1] = 1
    task: str
    classes: Sequence[str]
    synthetic: bool
    privacy: Privacy | None
    sheet: Any
    settings: dict[str, Value]

    @classmethod
    def of(cls, setup: Setup) -> "TaskCard":
        settings = setup.settings
        shared = {key: v for key, v in settings.flatten().items() if not key.startswith(("data.", *PATH_KEYS))}
        synthetic = not settings.data.path
        return cls(
            task=settings.task,
            classes=setup.classes,
            synthetic=synthetic,
            privacy=setup.privacy,
            sheet=setup.sheet,
            settings=shared,
        )


class Task(ABC):
    """Only the examples and the model must be given. The rest defaults to classifying each example."""

    draws_only_from_generator: ClassVar[bool] = False
    """Whether training leaves torch's global random state alone, so that simulated sites can train at once."""
    loss_by_example: ClassVar[bool] = False
    """Whether `loss` gives a value for each example, untouched by the others. That makes DP many times quicker."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.hierarchy = Hierarchy.of(setup.sheet) if setup.settings.anonymity.k or setup.settings.dp.epsilon else None

    @property
    def train_settings(self) -> TrainSettings:
        return self.setup.settings.train

    @property
    def scorer(self) -> Scorer:
        return Scorer(self.setup.outcome, self.setup.schema)

    @abstractmethod
    def examples(self, cases: Sequence[Case]) -> Examples:
        """Reached through `training_examples` or `unseen_examples`, so the covariates are already generalised."""

    @abstractmethod
    def build_model(self, description: Totals | None) -> nn.Module:
        """`description` is the sum of every site's `describe`; None under DP, or if weights will be loaded."""

    def usable(self, cases: Sequence[Case]) -> Sequence[Case]:
        """Those that give examples. Only they count towards k."""
        return cases

    def unusable(self, cases: Sequence[Case]) -> int:
        return len(cases) - len(self.usable(cases))

    def training_examples(self, cases: Sequence[Case]) -> Examples:
        """Of all of one site's training cases at once, since k is counted among them."""
        cases = self.usable(cases)
        if self.setup.settings.dp.epsilon:
            return self.private_examples(cases)
        return self.examples(
            self.hierarchy.k_anonymous(cases, self.setup.settings.anonymity.k) if self.hierarchy else cases
        )

    def private_examples(self, cases: Sequence[Case]) -> Examples:
        """Made one patient at a time and in fixed bands, so that none can depend on another patient."""
        parts = [self.unseen_examples(own) for own in group_by(cases, lambda case: case.patient).values()]
        parts = parts or [self.examples([])]
        patients = torch.arange(len(parts)).repeat_interleave(torch.tensor([len(part) for part in parts]))
        return Examples(torch.cat([p.inputs for p in parts]), torch.cat([p.targets for p in parts]), patients)

    def unseen_examples(self, cases: Sequence[Case]) -> Examples:
        """These shape no weight, so they are treated as a new patient will be: in the finest public bands."""
        cases = self.usable(cases)
        return self.examples(self.hierarchy.banded(cases) if self.hierarchy else cases)

    def describe(self, examples: Examples) -> Totals:
        """What a new model must know of the training examples, such as their scale."""
        return {}

    def augment(self, batch: Examples, random: torch.Generator) -> Examples:
        """Runs on the CPU."""
        return batch

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        """For the batch, or for each example and then for each further copy that was made of them."""
        return nn.functional.cross_entropy(model(inputs), targets, reduction="none")

    def monitor(self, model: nn.Module, unseen: Examples) -> Totals:
        """A numerator and a denominator for each learning curve, by its title. Called every round."""
        right = self._probabilities(model, unseen).argmax(axis=1) == unseen.targets.numpy()
        return {"Accuracy on test patients": np.array([right.sum(), len(right)])}

    def predictions(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Predictions:
        """For the unseen patients' cases and the examples made of them. All scores follow from these."""
        cases = self.usable(cases)
        if len(cases) != len(unseen):
            cases = [case for case in cases for _ in range(len(self.unseen_examples([case])))]
        return Predictions(cases, unseen.targets.numpy(), self._probabilities(model, unseen))

    def evaluate(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Totals:
        """Called once, for what a site adds to the sum about its unseen patients."""
        return self.scorer.tally(self.predictions(model, cases, unseen))

    def calibration(self, model: nn.Module, cases: Sequence[Case]) -> Totals:
        """What the saved model must know of unseen patients: arrays with a row for each of them.

        Only the sums of the rows leave a site. Under DP each row is first cut to a norm of 1, and the sums get noise.
        """
        return {}

    def assess(self, evaluation: Totals, calibration: Totals) -> Totals:
        """Totals that add over folds, from one fold's `evaluate` and the calibration that its model is saved with."""
        return {}

    def summarise(self, totals: Totals, performance: Performance) -> Summary:
        """Of the run's last task. `totals` is the sum of `evaluate` and `assess` over sites and folds.

        It must show no count from 1 to `performance.k` - 1.
        """
        return Summary()

    def facts(self) -> Mapping[str, str]:
        """A few words on each part of the model, for the report and the model card."""
        return {}

    def methods(self) -> Mapping[str, str]:
        """Sentences for the model card: the inputs, their preparation, missing values and the output."""
        return {}

    def overlays(self, cases: Sequence[Case]) -> Sequence[Overlay]:
        return []

    def save(self, model: nn.Module, folder: Path, totals: Totals) -> None:
        """`totals` holds the summed `calibration` and `evaluate` that sites sent, of this or of the other folds."""
        write_model(folder, TaskCard.of(self.setup), {WEIGHTS_NAME: get_weights(model)})

    @torch.inference_mode()
    def _probabilities(self, model: nn.Module, unseen: Examples) -> NDArray[np.float64]:
        probabilities = torch.zeros(0, len(self.setup.classes))
        if unseen:
            probabilities = model.eval()(unseen.inputs.to(next(model.parameters()).device)).cpu().double().softmax(1)
        return probabilities.double().numpy()
