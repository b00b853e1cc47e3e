"""Scores of a classifier, from counts that show no patient's result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from flwr_cardio.evaluation import intervals
from flwr_cardio.evaluation.intervals import WITHHELD, Estimate, average, proportion
from flwr_cardio.evaluation.predictions import Outcome, Predictions, Totals
from flwr_cardio.evaluation.scores import Part, Scores
from flwr_cardio.evaluation.small_cells import band, is_small, withhold

# The histograms' bins, in log-odds. They are finest around even odds, and reach 12 for models that are very sure.
CENTRES = np.sinh(np.linspace(-3.2, 3.2, 128))
EDGES = (CENTRES[1:] + CENTRES[:-1]) / 2
# Log-odds of 0 and 1 are infinite.
LEAST_PROBABILITY = 1e-12
CALIBRATION_GROUPS = 10
LEAST_IN_CALIBRATION_GROUP = 8

RATES = ("sensitivity", "specificity", "ppv", "npv")
OF_PROBABILITIES = ("auc", "brier", "calibration_intercept", "calibration_slope")
# The usual names in machine learning. Unlike the others, they are means over the classes even where there are two.
MEANS = ("precision", "recall", "f1")
# Each class has its own cases for these.
DISJOINT = ("sensitivity", "ppv", "recall", "precision")


@dataclass(frozen=True, eq=False)
class Ranks:
    """How the cases with and without a class spread over its predicted log-odds, lowest first."""

    log_odds: NDArray[np.float64]
    negatives: NDArray[Any]
    positives: NDArray[Any]


def tally(predictions: Predictions, outcome: Outcome) -> Totals:
    classes = np.arange(len(outcome.classes))
    has_class = predictions.truth[:, None] == classes
    confusion = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(confusion, (predictions.truth, predictions.answers.argmax(axis=1)), 1)
    histogram = np.zeros((len(classes), 2, len(CENTRES)), np.int64)
    np.add.at(histogram, (classes, has_class.astype(int), np.digitize(_log_odds(predictions.answers), EDGES)), 1)
    squares = (predictions.answers - has_class) ** 2
    return {
        "confusion": confusion,
        "histogram": histogram,
        "brier": np.column_stack([squares.sum(axis=0), (squares**2).sum(axis=0)]),
        "patients": np.array([predictions.where(own).patients for own in has_class.T]),
    }


def score(totals: Totals, outcome: Outcome, rows: Predictions | None = None, k: int = 0) -> Scores:
    """`rows`, if they are all at hand, give exact ranks in place of the histograms. `k` applies the small-cell rule."""
    confusion, tables = totals["confusion"], two_by_two(totals["confusion"])
    # One exact count would give a small one away by subtraction, so all are banded or none.
    width = k if is_small(_behind_rates(confusion), k).any() else 0
    parts = {}
    for n, (name, too_few) in enumerate(zip(outcome.classes, withhold(totals["patients"], k), strict=True)):
        ranks = Ranks(CENTRES, *totals["histogram"][n]) if rows is None else _exact_ranks(rows, n)
        part = _score_class(tables[n], ranks, totals["brier"][n], k, width)
        parts[name] = Part(None, dict.fromkeys(part.estimates, WITHHELD)) if too_few else part
    right = int(confusion.trace())
    accuracy = _rate(*_banded(right, int(confusion.sum()) - right, width))
    shown = None if is_small(confusion, k).any() or withhold(totals["patients"], k).any() else confusion.tolist()
    return Scores(int(confusion.sum()), {"accuracy": accuracy, **_headline(parts, outcome)}, parts, shown)


def score_groups(
    groups: Sequence[Totals], outcome: Outcome, rows: Sequence[Predictions | None], k: int
) -> list[Scores]:
    """For groups that together make up all patients. Each kind of figure is withheld by the counts that it shows."""

    def withheld(counts: Sequence[Any]) -> list[bool]:
        return list(withhold(np.array(counts), k))

    patients, tables = [own["patients"] for own in groups], [_behind_rates(own["confusion"]) for own in groups]
    no_size = withheld([own.sum() for own in patients])
    no_classes = withheld([[own.sum(), *own] for own in patients])
    no_rates = withheld([[own.sum(), *own, *table.flat] for own, table in zip(patients, tables, strict=True)])
    results = []
    for n, totals in enumerate(groups):
        scores = score(totals, outcome, rows[n])
        if k > 1:
            scores = replace(scores, confusion=None)
        if no_rates[n] or no_classes[n] or no_size[n]:
            scores = _without(scores, ["accuracy", *RATES, *MEANS])
        if no_classes[n] or no_size[n]:
            scores = _without(scores, OF_PROBABILITIES)
            scores = replace(scores, parts={name: Part(None, own.estimates) for name, own in scores.parts.items()})
        results.append(replace(scores, tested=None) if no_size[n] else scores)
    return results


def two_by_two(confusion: NDArray[Any]) -> NDArray[Any]:
    """(class, 4): true positives, false negatives, true negatives and false positives."""
    hits = confusion.diagonal()
    missed, mistaken = confusion.sum(axis=1) - hits, confusion.sum(axis=0) - hits
    return np.column_stack([hits, missed, confusion.sum() - hits - missed - mistaken, mistaken])


def _behind_rates(confusion: NDArray[Any]) -> NDArray[Any]:
    """The counts that exact rates show: each class's two-by-two table, and the errors among the other classes."""
    tables = two_by_two(confusion)
    missed, mistaken = tables[:, 1], tables[:, 3]
    return np.column_stack([tables, missed.sum() - missed - mistaken])


def _score_class(table: NDArray[Any], ranks: Ranks, brier: NDArray[Any], k: int, width: int) -> Part:
    found, missed = _banded(int(table[0]), int(table[1]), width)
    cleared, mistaken = _banded(int(table[2]), int(table[3]), width)
    counts = ranks.negatives, ranks.positives
    estimates = {
        "sensitivity": _rate(found, missed),
        "specificity": _rate(cleared, mistaken),
        "ppv": _rate(found, mistaken),
        "npv": _rate(cleared, missed),
        "auc": intervals.area_under_roc(*counts),
        "brier": intervals.mean(table.sum(), brier[0], brier[1], within=(0, 1)),
        "calibration_intercept": intervals.calibration_intercept(ranks.log_odds, *counts),
        "calibration_slope": intervals.calibration_slope(ranks.log_odds, *counts),
    }
    errors = missed[0] + mistaken[0], missed[1] + mistaken[1]
    # F1 is a rising function of the share of true positives among those and the errors, which is a proportion.
    f1 = _rate(found, errors).through(lambda share: 2 * share / (1 + share))
    estimates |= {"precision": estimates["ppv"], "recall": estimates["sensitivity"], "f1": f1}
    support = int(table[:2].sum())
    if not 0 < support < table.sum():
        return Part(support, estimates)
    return Part(support, estimates, _roc(ranks, k), _calibration_curve(ranks, k))


def _headline(parts: dict[str, Part], outcome: Outcome) -> dict[str, Estimate]:
    def mean(name: str) -> Estimate:
        return average([own.estimates[name] for own in parts.values()], independent=name in DISJOINT)

    # As in scikit-learn, a class that occurs counts as 0 where its own score would divide by zero.
    occurring = [own.estimates for own in parts.values() if own.estimates["f1"] != Estimate()]
    zero = Estimate(0.0, (0.0, 1.0))
    means = {
        name: average(
            [zero if own[name] == Estimate() else own[name] for own in occurring], independent=name in DISJOINT
        )
        for name in MEANS
    }
    if outcome.positive:
        return {name: parts[outcome.positive].estimates[name] for name in (*RATES, *OF_PROBABILITIES)} | means
    # Intercepts have no useful mean: one class's excess is another's lack, so it is near 0 for any model.
    # Nor have slopes, since those of the best separated classes are infinite.
    return {name: mean(name) for name in (*RATES, "auc", "brier")} | means


def _banded(hits: int, misses: int, k: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The least and the most that each of two counts with a known sum may be said to be."""
    total = hits + misses
    least, most = band(min(hits, misses), k)
    fewer = least, min(most, total)
    more = total - fewer[1], total - fewer[0]
    return (fewer, more) if hits < misses else (more, fewer)


def _rate(hits: tuple[int, int], misses: tuple[int, int]) -> Estimate:
    worst, best = proportion(hits[0], misses[1]), proportion(hits[1], misses[0])
    if hits[0] == hits[1] and misses[0] == misses[1]:
        return best
    if worst.value is None or best.value is None:
        return WITHHELD
    assert worst.interval
    assert best.interval
    return Estimate(None, (worst.interval[0], best.interval[1]), withheld=True, between=(worst.value, best.value))


def _without(scores: Scores, names: Sequence[str]) -> Scores:
    gone = dict.fromkeys(names, WITHHELD)

    def rest(estimates: Any) -> dict[str, Estimate]:
        return {name: gone.get(name, own) for name, own in estimates.items()}

    parts = {name: Part(own.support, rest(own.estimates)) for name, own in scores.parts.items()}
    return Scores(scores.tested, rest(scores.estimates), parts)


def _exact_ranks(rows: Predictions, class_: int) -> Ranks:
    probabilities, places = np.unique(rows.answers[:, class_], return_inverse=True)
    counts = (np.bincount(places[(rows.truth == class_) == has], minlength=len(probabilities)) for has in (False, True))
    return Ranks(_log_odds(probabilities), *counts)


def _log_odds(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(special.logit(probabilities.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)))


def _roc(ranks: Ranks, k: int) -> tuple[list[float], list[float]]:
    starts = _runs(ranks, 1, k) if k > 1 else np.arange(len(ranks.log_odds))
    false, true = (
        np.add.reduceat(own, starts)[::-1].cumsum() / own.sum() for own in (ranks.negatives, ranks.positives)
    )
    return [0.0, *false.tolist()], [0.0, *true.tolist()]


def _calibration_curve(ranks: Ranks, k: int) -> list[tuple[float, Estimate]]:
    counts = ranks.negatives + ranks.positives
    starts = _runs(ranks, max(counts.sum() // CALIBRATION_GROUPS, LEAST_IN_CALIBRATION_GROUP), k)
    expected, negatives, positives = (
        np.add.reduceat(own, starts)
        for own in (counts * special.expit(ranks.log_odds), ranks.negatives, ranks.positives)
    )
    return [(float(e / (p + n)), proportion(p, n)) for e, n, p in zip(expected, negatives, positives, strict=True)]


def _runs(ranks: Ranks, least: int, k: int) -> list[int]:
    """Where runs of neighbouring scores start, such that each has `least` cases and no small count."""
    before = np.column_stack([ranks.negatives, ranks.positives]).cumsum(axis=0)
    after, starts, taken = before[-1] - before, [0], np.zeros(2)
    may_end = (after.sum(axis=1) >= least) & ~is_small(after, k).any(axis=1)
    while True:
        rest = before[starts[-1] :] - taken
        ends = np.flatnonzero(may_end[starts[-1] :] & (rest.sum(axis=1) >= least) & ~is_small(rest, k).any(axis=1))
        if not len(ends):
            return starts
        taken = before[starts[-1] + ends[0]]
        starts.append(starts[-1] + int(ends[0]) + 1)
