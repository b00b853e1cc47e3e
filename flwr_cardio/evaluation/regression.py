"""Scores of predicted numbers, from sums that show no patient's result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.evaluation.intervals import WITHHELD, Estimate, Z, average, mean, proportion, student
from flwr_cardio.evaluation.predictions import Outcome, Predictions, Totals
from flwr_cardio.evaluation.scores import Part, Scores
from flwr_cardio.evaluation.small_cells import is_small, withhold

# Values are summed in these parts of their range. The encrypted sum's steps of 2^-40 then resolve the square of an
# error of 1e-10 ranges, and its limit of 2^56 holds the squares of 1e8 rows, whatever the target's unit.
PARTS = 1e4
LARGEST_RELATIVE_ERROR = 1e8
POSITIVE = (0, math.inf)
UNITLESS = ("mape", "baseline_mape", "pearson", "r2")


def tally(predictions: Predictions, outcome: Outcome) -> Totals:
    by_target = [_tally_target(predictions, n, *ends) for n, ends in enumerate(outcome.targets.values())]
    sums = {name: np.array([own[name] for own in by_target]) for name in by_target[0]}
    return sums | {"patients": np.array(predictions.patients)}


def score(totals: Totals, outcome: Outcome, rows: Predictions | None = None, k: int = 0) -> Scores:
    """The sums are exact, so `rows` add nothing."""
    tested, parts = round(totals["products"][0, 0, 0]), {}
    for n, (name, (low, high)) in enumerate(outcome.targets.items()):
        own = {key: totals[key][n] for key in ("products", "errors", "fourth powers", "zeros", "covered")}
        parts[name] = Part(tested, _score_target(own, (high - low) / PARTS, k) if tested else {})
    columns = {name: [own.estimates.get(name, Estimate()) for own in parts.values()] for name in UNITLESS}
    means = {name: Estimate() if Estimate() in own else average(own) for name, own in columns.items()}
    return Scores(tested, parts[next(iter(parts))].estimates if len(parts) == 1 else means, parts)


def score_groups(
    groups: Sequence[Totals], outcome: Outcome, rows: Sequence[Predictions | None], k: int
) -> list[Scores]:
    """For groups that together make up all patients."""
    too_few = withhold(np.array([own["patients"] for own in groups]), k)
    no_coverage = withhold(np.array([own["covered"] for own in groups]), k)
    results = []
    for totals, hidden, uncovered in zip(groups, too_few, no_coverage, strict=True):
        scores = score({**totals, "covered": totals["covered"] * (not uncovered)}, outcome)
        if hidden:
            parts = {name: Part(None, dict.fromkeys(own.estimates, WITHHELD)) for name, own in scores.parts.items()}
            scores = Scores(None, dict.fromkeys(scores.estimates, WITHHELD), parts)
        results.append(scores)
    return results


def _tally_target(predictions: Predictions, target: int, low: float, high: float) -> dict[str, NDArray[Any]]:
    assert predictions.baselines is not None
    truth, answers, part = predictions.truth[:, target], predictions.answers[:, target], (high - low) / PARTS
    errors = np.abs([answers - truth, predictions.baselines[:, target] - truth])
    relative = np.minimum(errors[:, truth != 0] / np.abs(truth[truth != 0]), LARGEST_RELATIVE_ERROR)
    terms = np.array([np.ones_like(truth), (truth - low) / part, (answers - low) / part])
    limits = np.full((len(truth), 2), np.nan) if predictions.limits is None else predictions.limits[:, target]
    return {
        "products": terms @ terms.T,
        # (absolute | squared | relative, model | baseline)
        "errors": np.array([(errors / part).sum(1), np.square(errors / part).sum(1), relative.sum(1)]),
        "fourth powers": ((errors[0] / part) ** 4).sum() / PARTS**2,
        "zeros": np.array(np.count_nonzero(truth == 0)),
        "covered": np.array(
            [
                np.sum((limits[:, 0] <= truth) & (truth <= limits[:, 1])),
                np.sum((truth < limits[:, 0]) | (limits[:, 1] < truth)),
            ]
        ),
    }


def _score_target(totals: Totals, part: float, k: int) -> dict[str, Estimate]:
    (count, truths, answers), (absolute, squared, relative) = totals["products"][0], totals["errors"]
    moments = totals["products"] / count
    covariance = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:])
    # What is left of a constant's variance is rounding.
    varies = covariance.diagonal() > 1e-12 * (1 + moments.diagonal()[1:])
    # Two points would correlate perfectly, whatever they are.
    has_line = varies.all() and count > 2
    square = mean(count, squared[0], float(totals["fourth powers"]) * PARTS**2, POSITIVE)
    percent = [Estimate() if totals["zeros"] else Estimate(float(100 * own / count)) for own in relative]
    estimates = {
        "mae": mean(count, absolute[0], squared[0], POSITIVE).through(lambda error: part * error),
        "rmse": square.through(lambda error: part * math.sqrt(error)),
        "bias": mean(count, answers - truths, squared[0]).through(lambda error: part * error),
        "r2": square.through(lambda error: float(1 - error / covariance[0, 0])) if varies[0] else Estimate(),
        **(_line(covariance, count) if has_line else dict.fromkeys(("pearson", "calibration_slope"), Estimate())),
        "mape": percent[0],
        "baseline_mae": Estimate(float(part * absolute[1] / count)),
        "baseline_rmse": Estimate(part * math.sqrt(squared[1] / count)),
        "baseline_mape": percent[1],
    }
    if totals["covered"].any():
        estimates["coverage"] = WITHHELD if is_small(totals["covered"], k).any() else proportion(*totals["covered"])
    return estimates


def _line(covariance: NDArray[np.float64], count: float) -> dict[str, Estimate]:
    """Pearson's r with Fisher's interval, and the slope of the truth on the prediction, which is ideally 1."""
    (truths, shared), (_, answers) = covariance.tolist()
    pearson, slope = Estimate(min(max(shared / math.sqrt(truths * answers), -1), 1)), Estimate(shared / answers)
    assert pearson.value is not None
    if count > 3 and abs(pearson.value) < 1:
        middle, half = math.atanh(pearson.value), Z / math.sqrt(count - 3)
        error = math.sqrt(truths * (1 - pearson.value**2) / answers / (count - 2))
        pearson = replace(pearson, interval=(math.tanh(middle - half), math.tanh(middle + half)))
        slope = student(shared / answers, error, count - 2)
    return {"pearson": pearson, "calibration_slope": slope}
