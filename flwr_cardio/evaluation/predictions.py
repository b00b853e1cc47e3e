"""What a model answered for each tested patient. These rows never leave their site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Case, Skipped
from flwr_cardio.data.tables.schema import NumberRange, Schema, class_title, fold

NEGATIVE = ("nor", "normal", "healthy", "control", "no", "none", "negative", "absent", "false", "0")

Reals = NDArray[np.float64]
Totals = Mapping[str, NDArray[Any]]
"""Arrays whose sum over sites is what one site would get from all the patients."""


@dataclass(frozen=True)
class Outcome:
    """What is predicted: one of some classes, or numbers."""

    name: str
    classes: Sequence[str] = ()
    positive: str = ""
    """Of two classes, the one that sensitivity is about."""
    targets: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The range of each number."""
    baseline: str = "the mean"
    """What `Predictions.baselines` are."""

    @classmethod
    def of(cls, schema: Schema | None, classes: Sequence[str] = (), *, private: bool = False) -> "Outcome":
        """Of a table's schema or a cine run's sheet, or else of `classes`.

        Of two classes, the positive one is by default the last that does not read as healthy.
        """
        schema = schema or Schema(classes=tuple(classes))
        classes, positive = schema.classes, schema.positive
        if len(classes) == 2 and not positive:
            positive = classes[0] if fold(classes[1]) in NEGATIVE else classes[1]
        ranges = {name: own.range for name, own in schema.targets.items() if own.range}
        return cls(schema.outcome, classes, positive, ranges, "the middle of the range" if private else "the mean")

    def title(self, name: str) -> str:
        """Of a class or a target, for a page."""
        return class_title(self.name, name)

    def truth_of(self, cases: Sequence[Case]) -> NDArray[np.intp]:
        """The index of each one's class, however it is spelt, or -1 if it is none of these."""
        places = {fold(name): place for place, name in enumerate(self.classes)}
        by_label = {label: places.get(fold(str(label)), -1) for label in {case.label for case in cases}}
        return np.array([by_label[case.label] for case in cases], np.intp)


@dataclass(frozen=True, eq=False)
class Predictions:
    """The first axis of every array counts the cases."""

    cases: Sequence[Case]
    truth: NDArray[Any]
    """The index of the true class, or (case, target) numbers."""
    answers: NDArray[np.float64]
    """(case, class) probabilities, or (case, target) numbers."""
    baselines: NDArray[np.float64] | None = None
    """For numbers, what a model with no inputs would answer."""
    limits: NDArray[np.float64] | None = None
    """For numbers, (case, target, 2): the ends of the model's own interval, or NaN."""
    contours: NDArray[np.float64] | None = None
    """For cine studies, what `agreement.contour_rows` gives."""
    referrals: NDArray[np.object_] | None = None
    """Why the model leaves the case to a person, or an empty text. Only a finished model decides that."""

    @classmethod
    def of_units(
        cls,
        cases: Sequence[Case],
        truth: Reals,
        units: Reals,
        baseline: Reals,
        scales: Sequence[NumberRange],
        margins: Reals | None = None,
    ) -> "Predictions":
        """The (case, target) `units`, and each target's `baseline` and margin, are on `NumberRange.to_unit`'s scale."""

        def values(own: Reals) -> Reals:
            return np.column_stack([scale.from_unit(own[:, n]) for n, scale in enumerate(scales)])

        limits = None if margins is None else np.stack([values(units - margins), values(units + margins)], axis=2)
        return cls(cases, truth, values(units), values(np.broadcast_to(baseline, units.shape)), limits)

    def __len__(self) -> int:
        return len(self.cases)

    @property
    def patients(self) -> int:
        return len({case.patient for case in self.cases})

    def where(self, chosen: NDArray[np.bool_]) -> "Predictions":
        arrays = {name: array[chosen] for name, array in self._arrays().items()}
        return Predictions(list(compress(self.cases, chosen)), **arrays)

    @staticmethod
    def join(parts: Sequence["Predictions"]) -> "Predictions":
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._arrays()}
        return Predictions([case for part in parts for case in part.cases], **arrays)

    def _arrays(self) -> dict[str, Any]:
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}


@dataclass(frozen=True)
class Answers:
    """What a finished model makes of some labelled cases."""

    outcome: Outcome
    predictions: Predictions
    failed: Sequence[Skipped]
    synthetic: bool
    """Whether the model was trained on synthetic data."""


def add(parts: Sequence[Totals]) -> dict[str, NDArray[Any]]:
    sums: dict[str, NDArray[Any]] = {}
    for totals in parts:
        sums |= {name: sums.get(name, 0) + array for name, array in totals.items()}
    return sums
