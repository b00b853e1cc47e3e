"""Mondrian: groups are cut in two for as long as both halves keep k people. All groups of a depth are cut at once.

Each attribute offers the border between two of its values that is nearest to the middle, and the offer that leaves
the lowest certainty penalty wins. A border too near the end is moved inwards, so a few unusual people widen the cell
of k people, not that of the whole group.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.anonymisation.tables.attributes import Attribute, Codes


def partition(
    attributes: Sequence[Attribute],
    rows: Codes,
    k: int,
    sensitive: Codes | None,
    diversity: int,
    advance: Callable[[int], None],
) -> Codes:
    """A group for each of `rows`, which are one for each person. `advance` is told how many people were just placed.

    Each group also keeps `diversity` different values of `sensitive`, in which -1 is a blank and counts for nothing.
    """
    groups, made = np.empty(len(rows), np.intp), 0
    people, starts = np.arange(len(rows)), np.zeros(1, np.intp)
    columns = [attribute.codes[rows] for attribute in attributes]
    while len(people):
        sizes = np.diff(starts, append=len(people))
        group = np.repeat(np.arange(len(starts)), sizes)
        least, cuts, arranged = np.full(len(starts), np.inf), starts.copy(), np.arange(len(people))
        for attribute, codes in zip(attributes, columns, strict=True):
            order = _sorted(group * len(attribute.values) + codes)
            first, last = starts + k, starts + sizes - k
            if sensitive is not None:
                values = sensitive[people[order]]
                first = np.maximum(first, _reach(values, group, diversity))
                last = np.minimum(last, len(people) - _reach(values[::-1], group[-1] - group[::-1], diversity)[::-1])
            border, found = _middle_border(attribute.branches(codes[order], starts), starts, sizes)
            if not (possible := found & (first <= last)).any():
                continue
            cut = np.where(possible, np.clip(border, first, last), starts)
            halves = np.column_stack([starts, cut]).ravel()
            penalty = sum(other.penalty(own[order], halves) for other, own in zip(attributes, columns, strict=True))
            cost = (penalty * np.diff(halves, append=len(people))).reshape(-1, 2).sum(axis=1)
            better = possible & (cost < least)
            least[better], cuts[better] = cost[better], cut[better]
            np.copyto(arranged, order, where=better[group])

        starts = np.union1d(starts, cuts)
        sizes = np.diff(starts, append=len(people))
        finished = np.isinf(least)[group[starts]] | (sizes < 2 * k)
        leaving = np.repeat(finished, sizes)
        groups[people[arranged[leaving]]] = made + np.repeat(np.arange(finished.sum()), sizes[finished])
        made += int(finished.sum())
        advance(int(leaving.sum()))
        staying = arranged[~leaving]
        people, columns = people[staying], [codes[staying] for codes in columns]
        starts = np.cumsum(sizes[~finished]) - sizes[~finished]
    return groups


def _sorted(keys: Codes) -> Codes:
    """A stable argsort. Where the index fits beside the key, a plain sort gives it several times faster."""
    bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    return np.sort(keys << bits | np.arange(len(keys))) & (1 << bits) - 1


def _middle_border(branches: Codes, starts: Codes, sizes: Codes) -> tuple[Codes, NDArray[np.bool_]]:
    """Where in each group the branch changes, as near to its middle as may be; and whether it changes at all."""
    borders = np.concatenate([[0], np.flatnonzero(branches[1:] != branches[:-1]) + 1, [len(branches)]])
    middle = starts + sizes // 2
    after = np.searchsorted(borders, middle, "right")
    sides = np.array([borders[after - 1], borders[after]])
    distance = np.where((starts < sides) & (sides < starts + sizes), abs(sides - middle), np.inf)
    return np.choose(distance.argmin(axis=0), sides), np.isfinite(distance.min(axis=0))


def _reach(values: Codes, group: Codes, diversity: int) -> Codes:
    """For each group, the end of its shortest beginning with `diversity` values. Every group has that many."""
    news = np.unique(group * (values.max() + 2) + values + 1, return_index=True)[1]
    news = np.sort(news[values[news] >= 0])
    return news[np.searchsorted(group[news], np.arange(group[-1] + 1)) + diversity - 1] + 1
