"""Agreement with reference contours: Dice, and Bland and Altman's bias and limits for each measure."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.evaluation.intervals import WITHHELD, Estimate, Z, deviation, mean, student
from flwr_cardio.evaluation.predictions import Totals
from flwr_cardio.evaluation.scores import Agreement
from flwr_cardio.evaluation.small_cells import is_small
from flwr_cardio.imaging.masks.agreement import COMPARED, STRUCTURES, compared_figures
from flwr_cardio.imaging.preprocess import Measured

# The columns of a study's row.
DICE = slice(0, len(STRUCTURES))
FOUND = slice(DICE.stop, DICE.stop + len(COMPARED))
REFERENCE = slice(FOUND.stop, FOUND.stop + len(COMPARED))


def contour_rows(studies: Sequence[Measured]) -> NDArray[np.float64]:
    """NaN where the reference cannot tell."""
    rows = [[*own.agreement[DICE], *compared_figures(own.curves), *own.reference] for own in studies]
    return np.reshape(rows, (-1, REFERENCE.stop))


def tally(rows: NDArray[np.float64]) -> Totals:
    differences = rows[:, FOUND] - rows[:, REFERENCE]
    return {"dice": _moments(rows[:, DICE]), "differences": _moments(differences)}


def score(totals: Totals, tested: int, k: int) -> tuple[dict[str, Agreement], dict[str, Agreement]]:
    """Dice by structure, and the differences by measure. Those without any reference are left out."""
    counts = np.append(np.concatenate([totals["dice"][:, 0], totals["differences"][:, 0]]), tested).round()
    # Each count of studies may be taken from another.
    counts_are_safe = not is_small(counts[:, None] - counts, k).any()

    def agreement(count: float, estimates: dict[str, Estimate]) -> Agreement:
        if is_small(round(count), k):
            return Agreement(None, dict.fromkeys(estimates, WITHHELD))
        return Agreement(round(count) if counts_are_safe else None, estimates)

    dice = {
        name: agreement(count, {"mean": mean(count, total, squares, within=(0, 1))})
        for name, (count, total, squares, _) in zip(STRUCTURES, totals["dice"], strict=True)
        if count
    }
    by_measure = zip(COMPARED, totals["differences"], strict=True)
    return dice, {name: agreement(sums[0], _bland_altman(*sums)) for name, sums in by_measure if sums[0]}


def _bland_altman(count: float, total: float, squares: float, absolute: float) -> dict[str, Estimate]:
    """Of the segmenter's figure less the reference's. 95% of differences lie within the limits, if they are normal."""
    lower = upper = Estimate()
    if count > 1:
        spread = deviation(count, total, squares)
        # The variance of the mean, and that of Z times the deviation.
        error = spread * math.sqrt(1 / count + Z**2 / (2 * (count - 1)))
        lower, upper = (student(total / count + side * Z * spread, error, count - 1) for side in (-1, 1))
    size = mean(count, absolute, squares, within=(0, math.inf))
    return {"bias": mean(count, total, squares), "lower_limit": lower, "upper_limit": upper, "mae": size}


def _moments(values: NDArray[np.float64]) -> NDArray[Any]:
    """(column, 4): the count of the known values, their sum, that of their squares, and that of their sizes."""
    return np.transpose(np.nansum([np.isfinite(values), values, values**2, np.abs(values)], axis=1))
