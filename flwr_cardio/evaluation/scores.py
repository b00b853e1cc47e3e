"""Results as plain values, which pages and files show without knowing how they came about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from flwr_cardio.evaluation.intervals import Estimate
from flwr_cardio.evaluation.predictions import Outcome
from flwr_cardio.evaluation.small_cells import withhold

HEADLINE = ("tested", "accuracy", "f1", "auc", "mape", "pearson")


@dataclass(frozen=True)
class Part:
    """One class against the rest, or one numeric target."""

    support: int | None
    """The cases that truly have the class. None if that is withheld."""
    estimates: Mapping[str, Estimate]
    roc: tuple[Sequence[float], Sequence[float]] | None = None
    """False and true positive rates."""
    calibration: Sequence[tuple[float, Estimate]] = ()
    """For groups of cases with like answers, the mean probability and the share that truly have the class."""


@dataclass(frozen=True)
class Scores:
    """Of one group of patients."""

    tested: int | None
    """None if the whole group is withheld."""
    estimates: Mapping[str, Estimate]
    """Those of the positive class if there is one, and otherwise unweighted means over classes or targets."""
    parts: Mapping[str, Part]
    confusion: Sequence[Sequence[int]] | None = None
    """Rows are true classes, columns predicted ones. None for numbers, or if it holds a small cell."""


@dataclass(frozen=True)
class Agreement:
    """With reference contours: a Dice coefficient, or the Bland-Altman figures of one measure."""

    studies: int | None
    estimates: Mapping[str, Estimate]


@dataclass(frozen=True)
class Performance:
    outcome: Outcome
    overall: Scores
    groups: Mapping[str, Mapping[str, Scores]] = field(default_factory=dict)
    """By `sex`, `age`, `site` or `decision`, and then by the group's name."""
    dice: Mapping[str, Agreement] = field(default_factory=dict)
    bland_altman: Mapping[str, Agreement] = field(default_factory=dict)
    k: int = 0
    """The small-cell rule's threshold, or 0 where no rule applies."""

    def without_small_groups(self, k: int) -> Self:
        """For exact scores that will be shared. Those of a few patients would show each one's outcome."""

        def large(groups: Mapping[str, Scores]) -> dict[str, Scores]:
            return dict(compress(groups.items(), ~withhold(np.array([own.tested for own in groups.values()]), k)))

        return self if self.k else replace(self, groups={factor: large(own) for factor, own in self.groups.items()})

    def as_json(self) -> dict[str, Any]:
        def agreements(found: Mapping[str, Agreement]) -> dict[str, Any]:
            return {name: {"studies": own.studies, **_values(own.estimates)} for name, own in found.items()}

        groups = {
            f"by_{factor}": {name: self._scores(own) for name, own in groups.items()}
            for factor, groups in self.groups.items()
        }
        contours = {f"{name} Dice": own.estimates["mean"].value for name, own in self.dice.items()}
        if fraction := self.bland_altman.get("lv_ef_percent"):
            contours["Ejection fraction error (points)"] = fraction.estimates["mae"].value
        return {
            "outcome": self.outcome.name,
            **({} if self.outcome.targets else {"classes": list(self.outcome.classes)}),
            "positive_class": self.outcome.positive or None,
            **self._scores(self.overall),
            **groups,
            "segmentation": contours,
            "dice": agreements(self.dice),
            "bland_altman": agreements(self.bland_altman),
            "small_cells_below": self.k,
        }

    def _scores(self, scores: Scores) -> dict[str, Any]:
        parts = {name: {"support": own.support, **_values(own.estimates)} for name, own in scores.parts.items()}
        shared = {"tested": scores.tested, **_values(scores.estimates)}
        if self.outcome.targets:
            return shared | {"baseline": self.outcome.baseline, "targets": parts}
        interval = shared["intervals"].get("accuracy")
        return shared | {"accuracy_interval": interval, "confusion": scores.confusion, "per_class": parts}


def headline(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Of `Performance.as_json`, the few figures that a site's status shows, and that its policy may release."""
    return {name: metrics[name] for name in HEADLINE if metrics.get(name) is not None}


def _values(estimates: Mapping[str, Estimate]) -> dict[str, Any]:
    values: dict[str, Any] = {name: own.value for name, own in estimates.items()}
    values["intervals"] = {name: own.interval for name, own in estimates.items() if own.interval}
    if withheld := {name: own.between for name, own in estimates.items() if own.withheld}:
        values["withheld"] = withheld
    return values
