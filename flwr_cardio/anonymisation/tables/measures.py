"""The risk that a release leaves, and what it keeps. Equation numbers are those of Li et al. (docs/papers.md).

The linkage attack gives, for a sample of people, the chance that the record most like their true values is theirs. The
certainty penalty is the mean share of its column's range or categories that a released cell spans.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from flwr_cardio.anonymisation.tables.attributes import SUPPRESSED, Codes, Ordered
from flwr_cardio.anonymisation.tables.release import Generalisation, ReleasedTable

TARGETS = 500
BINS = 12
TIE = 1e-9


@dataclass(frozen=True)
class Risk:
    """Of an attacker who knows a person's true values in some columns, and that the person is in the table."""

    smallest_group: int
    highest: float
    """The chance of picking out the most exposed person. For the quasi-identifiers, equation 2 bounds it by 1/k."""
    mean: float
    unique_share: float
    linkage: float
    """The share of sampled people whom the most similar record (equations 3 and 4) gives away."""


@dataclass(frozen=True)
class ColumnMeasures:
    name: str
    entropy_bits: float
    mutual_information_bits: float
    """Between the original and the released column (equation 5)."""
    certainty_penalty: float
    suppressed_share: float
    bins: list[str]
    before: list[float]
    after: list[float]
    """Shares of rows in each bin, with each released cell drawn evenly from the values that it allows."""


@dataclass(frozen=True)
class Measures:
    before: Risk
    after: Risk
    """Both count every column that is released."""
    quasi_before: Risk
    quasi_after: Risk
    """Both count only the quasi-identifiers."""
    certainty_penalty: float
    information_kept: float
    """The columns' mutual information over their entropy."""
    dependence_kept: float | None
    """Mutual information between pairs of binned columns, after over before (compare equation 7)."""
    columns: list[ColumnMeasures]


def measure(release: ReleasedTable) -> Measures:
    random = np.random.default_rng(0)
    exact = [column.attribute.codes for column in release.columns]
    shown = [pd.factorize(np.array(c.cells.texts, object))[0][release.groups] for c in release.columns]
    columns, binned = [], []
    for column, original, released in zip(release.columns, exact, shown, strict=True):
        names, bin_of = _bins(column)
        pair = bin_of[original], bin_of[_drawn(column, release.groups, random)]
        before, after = ((np.bincount(own, minlength=len(names)) / len(own)).tolist() for own in pair)
        suppressed = float((np.array(column.cells.texts, object) == SUPPRESSED)[release.groups].mean())
        bits = _entropy(original), _information(original, released)
        columns.append(ColumnMeasures(column.attribute.name, *bits, column.penalty, suppressed, names, before, after))
        binned.append(pair)
    had, has = (sum(_information(a[side], b[side]) for a, b in combinations(binned, 2)) for side in (0, 1))
    entropy = sum(column.entropy_bits for column in columns)

    targets = random.permutation(np.unique(release.people, return_index=True)[1])[:TARGETS]
    rest = _joint([np.zeros_like(release.people), *release.unchanged.values()])
    before_all, after_all = _risks(release, exact, shown, rest, targets, linked=release.linked)
    quasi_before, quasi_after = _risks(release, exact, shown, np.zeros_like(rest), targets, linked=False)
    return Measures(
        before=before_all,
        after=after_all,
        quasi_before=quasi_before,
        quasi_after=quasi_after,
        certainty_penalty=float(np.mean([column.penalty for column in release.columns])),
        information_kept=sum(column.mutual_information_bits for column in columns) / entropy if entropy else 1.0,
        dependence_kept=has / had if had > TIE else None,
        columns=columns,
    )


def _risks(
    release: ReleasedTable, exact: Sequence[Codes], shown: Sequence[Codes], rest: Codes, targets: Codes, *, linked: bool
) -> tuple[Risk, Risk]:
    """Before and after. `rest` stands for the other columns that the attacker knows."""
    people = release.people
    if linked:
        # All of a person's rows are seen together, and so is their number.
        marks = pd.Series(pd.util.hash_array(rest + 1))
        rest = pd.factorize(marks.groupby(people).transform("sum"))[0]
    before, after = (_crowds(_joint([*own, rest]), people) for own in (exact, shown))
    # In the original, the most similar records are the exact matches.
    matched = float(np.mean(1 / before[targets]))
    return _risk(before, people, matched), _risk(after, people, _link(release, rest, targets))


def _link(release: ReleasedTable, rest: Codes, targets: Codes) -> float:
    """Of the people who match the target in `rest`, the attacker picks one whose record is most like the target."""
    count = int(release.groups.max()) + 1
    records = np.unique(rest * len(rest) + release.people, return_index=True)[1]
    # Sorted, so that the groups which hold one value of `rest` lie together.
    pairs, sizes = np.unique(rest[records] * count + release.groups[records], return_counts=True)
    chances = []
    for row in targets:
        known = [
            (column, code) for column in release.columns if column.attribute.values[code := column.attribute.codes[row]]
        ]
        similarity = sum((c.attribute.similarity(code, c.cells) for c, code in known), np.zeros(count))
        matching = slice(*pairs.searchsorted([rest[row] * count, (rest[row] + 1) * count]))
        scores = similarity[pairs[matching] % count]
        least = scores.max() - TIE
        chances.append((similarity[release.groups[row]] >= least) / sizes[matching][scores >= least].sum())
    return float(np.mean(chances))


def _risk(crowds: Codes, people: Codes, linkage: float) -> Risk:
    """A person is as exposed as their most unusual row."""
    least = pd.Series(crowds).groupby(people).min().to_numpy()
    return Risk(int(least.min()), 1 / int(least.min()), float(np.mean(1 / least)), float(np.mean(least == 1)), linkage)


def _crowds(classes: Codes, people: Codes) -> Codes:
    """For each row, how many people have a row of its class."""
    return np.bincount(pd.unique(classes * len(people) + people) // len(people))[classes]


def _joint(columns: Sequence[Codes]) -> Codes:
    joint = np.zeros(len(columns[0]), np.intp)
    for codes in columns:
        joint = pd.factorize(joint * (codes.max() + 1) + codes)[0]
    return joint


def _entropy(*columns: Codes) -> float:
    shares = np.bincount(_joint(columns)) / len(columns[0])
    return float(shares @ np.log2(1 / shares))


def _information(first: Codes, second: Codes) -> float:
    return max(_entropy(first) + _entropy(second) - _entropy(first, second), 0.0)


def _drawn(column: Generalisation, groups: Codes, random: np.random.Generator) -> Codes:
    cells = column.cells
    first = np.searchsorted(cells.group, np.arange(len(cells.texts) + 1))
    run = random.integers(first[groups], first[groups + 1])
    return random.integers(cells.low[run], cells.high[run] + 1)


def _bins(column: Generalisation) -> tuple[list[str], Codes]:
    """Their names, and each code's bin."""
    attribute, values = column.attribute, [value or "blank" for value in column.attribute.values]
    if isinstance(attribute, Ordered):
        steps = np.arange(len(values)) if len(values) <= BINS else np.minimum(attribute.places * BINS, BINS - 1) // 1
        # A column without blanks needs no bin for them, since nothing in it is suppressed.
        steps[0] = -1 if attribute.codes.min() == 0 else steps[1]
        bins = np.unique(steps, return_inverse=True)[1]
        members = [np.flatnonzero(bins == number) for number in range(bins.max() + 1)]
        ends = [(values[max(own[0], min(own[-1], 1))], values[own[-1]]) for own in members]
        return [low if low == high else f"{low} to {high}" for low, high in ends], bins
    order = np.argsort(-np.bincount(attribute.codes), kind="stable")
    names = [values[code] for code in order[:BINS]] + ["others"] * (len(values) > BINS)
    return names, np.minimum(order.argsort(), BINS)
