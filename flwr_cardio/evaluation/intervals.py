"""Estimates with 95% confidence intervals, each from sums alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

UPPER_QUANTILE = 0.975
Z = float(special.ndtri(UPPER_QUANTILE))
NEWTON_STEPS = 100

Span = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    """It is empty if the data do not determine it."""

    value: float | None = None
    interval: Span | None = None
    withheld: bool = False
    """Whether the small-cell rule keeps the value back."""
    between: Span | None = None
    """What may be said of a withheld value. `interval` then covers the intervals of all values within this."""

    def through(self, function: Callable[[float], float]) -> "Estimate":
        """For a function that only rises or only falls."""

        def span(ends: Span | None) -> Span | None:
            return (min(map(function, ends)), max(map(function, ends))) if ends else None

        value = None if self.value is None else function(self.value)
        return Estimate(value, span(self.interval), self.withheld, span(self.between))


WITHHELD = Estimate(withheld=True)


def proportion(hits: float, misses: float) -> Estimate:
    """With Wilson's interval."""
    total = hits + misses
    if not total:
        return Estimate()
    middle = (hits + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(hits * misses / total + Z**2 / 4) / (total + Z**2)
    return Estimate(
        float(hits / total), (float(middle - half) if hits else 0.0, float(middle + half) if misses else 1.0)
    )


def mean(count: float, total: float, squares: float, within: Span = (-math.inf, math.inf)) -> Estimate:
    """With Student's interval, cut to the values that are possible."""
    if count < 2:
        return Estimate(float(total) if count else None)
    return student(total / count, deviation(count, total, squares) / math.sqrt(count), count - 1, within)


def deviation(count: float, total: float, squares: float) -> float:
    """The sample's standard deviation."""
    return math.sqrt(max(squares - total**2 / count, 0) / (count - 1))


def student(value: float, error: float, freedom: float, within: Span = (-math.inf, math.inf)) -> Estimate:
    half = special.stdtrit(freedom, UPPER_QUANTILE) * error
    return Estimate(float(value), (float(max(value - half, within[0])), float(min(value + half, within[1]))))


def average(estimates: Sequence[Estimate], *, independent: bool = False) -> Estimate:
    """The mean of those that are known. The mean of their limits errs on the wide side, however they are correlated.

    If they are `independent`, the distances to their limits add as standard errors do.
    """
    known = [own for own in estimates if own != Estimate()]
    if not known or WITHHELD in known:
        return WITHHELD if known else Estimate()
    values = [own.between or (own.value, own.value) for own in known]
    intervals = [own.interval for own in known]
    interval = None if None in intervals else _mean_span(intervals)
    if any(own.withheld for own in known):
        return Estimate(None, interval, withheld=True, between=_mean_span(values))
    value = _mean_span(values)[0]
    if independent and interval:
        below, above = np.linalg.norm(np.array(intervals) - np.array(values), axis=0) / len(known)
        interval = float(value - below), float(value + above)
    return Estimate(value, interval)


def area_under_roc(negatives: NDArray[Any], positives: NDArray[Any]) -> Estimate:
    """From the counts at each score, lowest first. The interval is DeLong's, taken on the scale of log-odds."""
    if not (negatives.any() and positives.any()):
        return Estimate()
    negatives_below = (negatives.cumsum() - negatives / 2) / negatives.sum()
    positives_above = 1 - (positives.cumsum() - positives / 2) / positives.sum()
    area = float(positives @ negatives_below / positives.sum())
    fewest = min(negatives.sum(), positives.sum())
    sides = (positives, negatives_below), (negatives, positives_above)
    variance = sum(n @ (placed - area) ** 2 / n.sum() / (n.sum() - 1) for n, placed in sides) if fewest > 1 else 0
    if variance < 1e-24:
        # Classes that do not overlap show no variance, and prove no more than this many pairs in the right order.
        return Estimate(area, proportion(area * fewest, (1 - area) * fewest).interval)
    half = Z * math.sqrt(variance) / (area * (1 - area))
    low, high = special.expit(special.logit(area) + np.array([-half, half])).tolist()
    return Estimate(area, (low, high))


def calibration_intercept(log_odds: NDArray[Any], negatives: NDArray[Any], positives: NDArray[Any]) -> Estimate:
    """What must be added to the log-odds for as many events to be expected as were seen. Ideally 0."""
    if not (negatives.any() and positives.any()):
        return Estimate()
    return _last_coefficient(np.ones((len(log_odds), 1)), log_odds, negatives, positives)


def calibration_slope(log_odds: NDArray[Any], negatives: NDArray[Any], positives: NDArray[Any]) -> Estimate:
    """Ideally 1. A model that is too sure has less. There is none if the classes do not overlap."""
    below, above = log_odds[negatives > 0], log_odds[positives > 0]
    if not (len(below) and len(above) and below.max() > above.min() and above.max() > below.min()):
        return Estimate()
    terms = np.column_stack([np.ones_like(log_odds), log_odds])
    return _last_coefficient(terms, np.zeros_like(log_odds), negatives, positives)


def _last_coefficient(
    terms: NDArray[Any], offsets: NDArray[Any], negatives: NDArray[Any], positives: NDArray[Any]
) -> Estimate:
    """Of a logistic regression by Newton's method, with Wald's interval."""
    counts, coefficients = negatives + positives, np.zeros(terms.shape[1])
    for _ in range(NEWTON_STEPS):
        fitted = special.expit(terms @ coefficients + offsets)
        covariance = np.linalg.pinv(terms.T * (counts * fitted * (1 - fitted)) @ terms)
        step = covariance @ terms.T @ (positives - counts * fitted)
        # Far from the answer, a whole step overshoots.
        coefficients += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-9:
            return student(coefficients[-1], math.sqrt(covariance[-1, -1]), math.inf)
    return Estimate()


def _mean_span(spans: Sequence[Any]) -> Span:
    lows, highs = zip(*spans, strict=True)
    return fmean(lows), fmean(highs)
