"""From a model's logits to what a clinician is told."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal

import numpy as np
from scipy import special

from flwr_cardio.uncertainty.calibration import Calibration, Floats, tempered

# An unfamiliar study's probabilities are this much the model's, and otherwise even, so that none looks confident.
TRUST_IN_UNFAMILIAR = 0.2


@dataclass(frozen=True)
class Uncertainty:
    """Three kinds of doubt, each from 0 to 1."""

    data: float
    """The entropy of the calibrated probabilities, over its maximum: how far the classes overlap here."""
    model: float | None
    """The part of that entropy which comes from dropout's draws disagreeing. None without the network's weights."""
    distribution: float
    """How unlike the training data the study is. From 0.5 on it is unfamiliar."""
    unfamiliar: bool


@dataclass(frozen=True)
class Verdict:
    label: str | None
    """The most probable class, also when referred. None if no heart could be outlined."""
    probabilities: dict[str, float]
    prediction_set: list[str]
    """The classes that cannot be ruled out, most probable first. It may be empty."""
    decision: Literal["accept", "refer"]
    reason: str
    uncertainty: Uncertainty


@dataclass(frozen=True)
class Oddity:
    surprise: float
    """The flow's negative log-likelihood; infinite for a study that is unfit whatever the flow says."""
    cause: str
    """A sentence for when the study proves unfamiliar."""

    def degree(self, limit: float) -> float:
        """From 0 to 1, and 0.5 at the `limit` of surprise."""
        return 1 - 1 / (1 + max(self.surprise, 0) / limit) if math.isfinite(self.surprise) else 1.0


def without_answer(classes: Sequence[str], reason: str) -> Verdict:
    even = {name: 1 / len(classes) for name in classes}
    return Verdict(None, even, list(classes), "refer", reason, Uncertainty(1.0, None, 1.0, unfamiliar=True))


def judge(
    classes: Sequence[str],
    calibration: Calibration | None,
    logits: Floats,
    oddity: Oddity,
    draws: Floats | None = None,
    title: Callable[[str], str] = str,
) -> Verdict:
    """Of one study. `draws` holds (draw, class) logits under dropout, and `title` puts a class in words.

    The draws play no part in the decision, which is therefore the same through an inference service.
    """
    temperature = calibration.temperature if calibration else 1.0
    probabilities = tempered(logits, temperature)
    limit = calibration.most_surprise if calibration else math.inf
    unfamiliar = not oddity.surprise < limit
    uncertainty = Uncertainty(
        data=float(_entropy(probabilities)),
        model=None if draws is None else _disagreement(tempered(draws, temperature)),
        distribution=oddity.degree(limit),
        unfamiliar=unfamiliar,
    )
    order = np.argsort(-logits, kind="stable")
    ranked = [classes[index] for index in order]
    least = calibration.least_probability if calibration and not unfamiliar else 0.0
    possible = list(compress(ranked, tempered(logits)[order] >= least))
    if unfamiliar:
        probabilities = TRUST_IN_UNFAMILIAR * probabilities + (1 - TRUST_IN_UNFAMILIAR) / len(classes)
    best, rivals = title(ranked[0]), list(map(title, possible))
    doubt = oddity.cause if unfamiliar else _doubt(calibration, best, probabilities.max(), rivals)
    return Verdict(
        label=ranked[0],
        probabilities=dict(zip(classes, probabilities.tolist(), strict=True)),
        prediction_set=possible,
        decision="refer" if doubt else "accept",
        reason=doubt or f"The study is like the training data, and only {best} remains likely.",
        uncertainty=uncertainty,
    )


def with_problems(verdict: Verdict, reasons: Sequence[str], *, misleading: bool) -> Verdict:
    """Referred for what quality control found, if anything. `misleading` measures rule no class out."""
    if not reasons:
        return verdict
    ranked = sorted(verdict.probabilities, key=verdict.probabilities.__getitem__, reverse=True)
    possible = ranked if misleading else verdict.prediction_set
    return replace(verdict, decision="refer", reason=" ".join(reasons), prediction_set=possible)


def _doubt(calibration: Calibration | None, label: str, probability: float, possible: Sequence[str]) -> str | None:
    if calibration is None or not calibration.least_probability:
        return "The model was calibrated on too few patients to rule any diagnosis out. Train it on more."
    if not possible:
        return "No diagnosis is likely enough to stand in the prediction set."
    if len(possible) > 1:
        return f"It cannot tell {', '.join(possible[:-1])} and {possible[-1]} apart."
    if probability < (needed := calibration.settings.confidence):
        return f"{label} is the most likely, but its probability is under {needed:.0%}."
    return None


def _disagreement(draws: Floats) -> float:
    """The mutual information between the class and the draw."""
    return max(0.0, float(_entropy(draws.mean(axis=0)) - _entropy(draws).mean()))


def _entropy(probabilities: Floats) -> Floats:
    """Over the last axis, as a share of its maximum."""
    return np.asarray(special.entr(probabilities).sum(axis=-1) / math.log(probabilities.shape[-1]))
