"""Conformal intervals from a histogram of residuals, so that sites can pool it without showing any row."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.tables.schema import NumberRange

Reals = NDArray[np.float64]

COVERAGE = 0.95
# The upper edges of the residuals' bins, 6% apart, on the scale of `NumberRange.to_unit`, where no residual exceeds 2.
RESIDUAL_EDGES = np.geomspace(2e-6, 2, 241)


def count_residuals(units: Reals, truth: Reals, scales: Sequence[NumberRange]) -> NDArray[np.intp]:
    """(target, bin). `truth` is (row, target), and the predicted `units` are on `NumberRange.to_unit`'s scale."""
    residuals = (np.abs(units[:, n].clip(-1, 1) - scale.to_unit(truth[:, n])) for n, scale in enumerate(scales))
    return np.array(
        [np.bincount(RESIDUAL_EDGES[:-1].searchsorted(own), minlength=len(RESIDUAL_EDGES)) for own in residuals]
    )


def conformal_margin(residuals: NDArray[Any]) -> float | None:
    """Split conformal prediction, rounded up to a bin's edge. None if there are too few rows for `COVERAGE`."""
    rank = math.ceil(COVERAGE * (residuals.sum() + 1))
    return float(RESIDUAL_EDGES[residuals.cumsum().searchsorted(rank)]) if rank <= residuals.sum() else None
