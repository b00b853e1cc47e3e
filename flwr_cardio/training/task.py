"""What federation and reporting need to know of a learning problem."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray
from torch import Tensor, nn

from flwr_cardio.data.study import Case
from flwr_cardio.report.content import Overlay, Scores

Totals = Mapping[str, NDArray[Any]]
"""Arrays whose sum over sites is what one site would get from all the patients."""


@dataclass(frozen=True)
class Examples:
    """The first axis of both tensors counts examples."""

    inputs: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.targets)


@dataclass(frozen=True)
class Findings:
    """What a task's final totals come to."""

    scores: Scores
    segmentation: Mapping[str, float]


class Task(Protocol):
    def examples(self, cases: Sequence[Case]) -> Examples:
        """Cases that prove unusable are left out."""

    def unusable(self, cases: Sequence[Case]) -> int: ...

    def describe(self, examples: Examples) -> Totals:
        """What a new model must know of the training examples, such as their scale."""

    def build_model(self, description: Totals | None) -> nn.Module:
        """`description` is summed over the sites; None means that trained weights will be loaded."""

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over a batch."""

    def monitor(self, model: nn.Module, examples: Examples) -> Totals:
        """A numerator and a denominator for each learning curve, by its title. Called every round."""

    def evaluate(self, model: nn.Module, cases: Sequence[Case]) -> Totals:
        """Called once, on unseen patients."""

    def findings(self, totals: Totals) -> Findings: ...

    def overlays(self, cases: Sequence[Case]) -> Sequence[Overlay]: ...

    def save(self, model: nn.Module, folder: Path) -> None: ...
