"""Conformal intervals for a predicted number, from sums over patients whom the model was not fitted on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from flwr_cardio.data.tables.schema import NumberRange
from flwr_cardio.settings import ReferralSettings
from flwr_cardio.uncertainty.calibration import (
    DIGITS,
    NOISE_VARIANCE,
    Floats,
    Totals,
    edges_before,
    in_bins,
    surprise_limit,
    surprise_rows,
)
from flwr_cardio.uncertainty.referral import Oddity, Uncertainty, Verdict

# The edges of the errors' bins, 4% apart, on the scale of `NumberRange.to_unit`, where the range is 2 wide.
ERRORS = np.geomspace(0.002, 2, 181).round(DIGITS)
# Under DP every bin carries noise, so few edges are used: from a twentieth of the range to a half.
PRIVATE_ERRORS = ERRORS[102:163:12]


def interval_rows(errors: Floats, surprises: Floats, *, private: bool) -> Totals:
    """Each study's part of the sums, along the first axis. No row's norm exceeds 1."""
    edges = PRIVATE_ERRORS if private else ERRORS
    return {"error": in_bins(np.abs(errors), edges), "surprise": surprise_rows(surprises, private=private)}


class IntervalCalibration(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    settings: ReferralSettings
    patients: int
    """How many it rests on. Under DP, a noisy count."""
    margin: float | None
    """Half an interval, on the scale of `NumberRange.to_unit`. None if the patients are too few for the coverage."""
    most_surprise: float = Field(gt=0)

    @classmethod
    def fit(cls, totals: Totals, settings: ReferralSettings) -> Self:
        """`totals` holds the sums of `interval_rows`, each patient counted once."""
        errors, noise = totals["error"], math.sqrt(totals.get(NOISE_VARIANCE, 0))
        edges, patients = PRIVATE_ERRORS if len(errors) < len(ERRORS) else ERRORS, max(0, round(errors.sum()))
        # Split conformal prediction: a new error exceeds the k-th largest of n with a chance of at most k / (n + 1).
        misses = math.floor(round((1 - settings.coverage) * (patients + 1), 9))
        high_edges = edges_before(errors[::-1], misses, noise)
        return cls(
            settings=settings,
            patients=patients,
            margin=edges[-high_edges] if high_edges else None,
            most_surprise=surprise_limit(totals, patients, settings),
        )


@dataclass(frozen=True)
class NumberVerdict(Verdict):
    """It has no label, probabilities or prediction set."""

    values: dict[str, float]
    intervals: dict[str, tuple[float, float]]


def judge_number(
    targets: Mapping[str, NumberRange], calibration: IntervalCalibration, unit: float, oddity: Oddity
) -> NumberVerdict:
    """Of one study, whose number is `unit` on the scale of `NumberRange.to_unit`."""
    ((name, scale),) = targets.items()
    unfamiliar, margin = not oddity.surprise < calibration.most_surprise, calibration.margin
    low, value, high = scale.from_unit(np.clip(unit, -1, 1) + np.array([-1, 0, 1]) * (margin or 0)).tolist()
    too_few = f"The model was calibrated on too few patients to give an interval for {name}. Train it on more."
    doubt = oddity.cause if unfamiliar else None if margin else too_few
    return NumberVerdict(
        label=None,
        probabilities={},
        prediction_set=[],
        decision="refer" if doubt else "accept",
        reason=doubt
        or f"The study is like the training data, and {name} is likely to be from {low:.4g} to {high:.4g}.",
        uncertainty=Uncertainty(min(margin or 1, 1), None, oddity.degree(calibration.most_surprise), unfamiliar),
        values={name: value},
        intervals={} if doubt else {name: (low, high)},
    )
