"""Regression metrics and conformal intervals from sums, so that sites can pool them without showing any row."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.tables.schema import NumberRange
from flwr_cardio.errors import TooFewPatientsError
from flwr_cardio.report.content import RegressionScores, TargetScores

Reals = NDArray[np.float64]

COVERAGE = 0.95
# The upper edges of the residuals' bins, 6% apart, on the scale of `NumberRange.to_unit`, where no residual exceeds 2.
RESIDUAL_EDGES = np.geomspace(2e-6, 2, 241)
# Values are summed in these parts of their range. The encrypted sum's steps of 2^-40 then resolve the square of an
# error of 1e-10 ranges, and its limit of 2^56 holds the squares of 1e8 rows, whatever the target's unit.
PARTS = 1e4
LARGEST_RELATIVE_ERROR = 1e8


def sum_errors(units: Reals, truth: Reals, baseline: Reals, scales: Sequence[NumberRange]) -> dict[str, NDArray[Any]]:
    """`truth` is (row, target). The predicted `units` and the row of `baseline` run from -1 to 1 over a range."""
    by_target = [_sum_one(units[:, n], truth[:, n], baseline[n], scale) for n, scale in enumerate(scales)]
    return {name: np.array([own[name] for own in by_target]) for name in by_target[0]}


def _sum_one(units: Reals, truth: Reals, baseline: Reals, scale: NumberRange) -> dict[str, NDArray[Any]]:
    low, part = _start_and_part(scale)
    predicted = scale.from_unit(units)
    errors = np.abs([predicted - truth, scale.from_unit(baseline) - truth])
    relative = np.minimum(errors[:, truth != 0] / np.abs(truth[truth != 0]), LARGEST_RELATIVE_ERROR)
    terms = np.array([np.ones_like(truth), (truth - low) / part, (predicted - low) / part])
    residuals = np.abs(units.clip(-1, 1) - scale.to_unit(truth))
    return {
        "products": terms @ terms.T,
        "errors": np.array([(errors / part).sum(1), np.square(errors / part).sum(1), relative.sum(1)]),
        "zeros": np.array(np.count_nonzero(truth == 0)),
        "residuals": np.bincount(RESIDUAL_EDGES[:-1].searchsorted(residuals), minlength=len(RESIDUAL_EDGES)),
    }


def score_errors(
    totals: Mapping[str, NDArray[Any]], scales: Mapping[str, NumberRange], baseline: str
) -> RegressionScores:
    rows = int(totals["residuals"][0].sum())
    if not rows:
        raise TooFewPatientsError("No usable row was left to test on. Add patients, or set `folds` to 2 or more.")
    targets = {
        name: _score_one(totals["products"][n] / rows, totals["errors"][n] / rows, totals["zeros"][n], scale)
        for n, (name, scale) in enumerate(scales.items())
    }

    def mean(score: str) -> float | None:
        values = [getattr(own, score) for own in targets.values()]
        return None if None in values else fmean(values)

    return RegressionScores(rows, baseline, mean("mape"), mean("baseline_mape"), mean("pearson"), mean("r2"), targets)


def _score_one(products: Reals, errors: Reals, zeros: int, scale: NumberRange) -> TargetScores:
    part = _start_and_part(scale)[1]
    mae, rmse = (part * errors[0]).tolist(), (part * np.sqrt(errors[1])).tolist()
    mape = [None, None] if zeros else (100 * errors[2]).tolist()
    covariance = products[1:, 1:] - np.outer(products[0, 1:], products[0, 1:])
    # What is left of a constant's variance is rounding.
    varies = covariance.diagonal() > 1e-12 * (1 + products.diagonal()[1:])
    pearson = float(np.clip(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()), -1, 1)) if varies.all() else None
    r2 = float(1 - errors[1, 0] / covariance[0, 0]) if varies[0] else None
    return TargetScores(mae[0], rmse[0], mape[0], pearson, r2, mae[1], rmse[1], mape[1])


def conformal_margin(residuals: NDArray[Any]) -> float | None:
    """Split conformal prediction, rounded up to a bin's edge. None if there are too few rows for `COVERAGE`."""
    rank = math.ceil(COVERAGE * (residuals.sum() + 1))
    return float(RESIDUAL_EDGES[residuals.cumsum().searchsorted(rank)]) if rank <= residuals.sum() else None


def _start_and_part(scale: NumberRange) -> tuple[float, float]:
    assert scale.range
    return scale.range[0], (scale.range[1] - scale.range[0]) / PARTS
