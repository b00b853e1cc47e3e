"""Quasi-identifiers as integer codes, and what a group of rows is released as.

A method that takes `codes` and `starts` works on many groups at once: `starts` says where each begins in `codes`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flwr_cardio.data.tables.reader import BLANKS
from flwr_cardio.data.tables.sheet import usual_spellings
from flwr_cardio.data.tables.values import DATE, read_dates, read_numbers
from flwr_cardio.errors import DataError

Codes = NDArray[np.intp]
Floats = NDArray[np.float64]

SUPPRESSED = "*"
BLANK_IN_A_SET = "(blank)"
WORD_BITS = 64


@dataclass(frozen=True)
class Cells:
    """Each group's released text, and the runs of codes for which it stands. Only a set has more than one run."""

    texts: list[str]
    group: Codes
    low: Codes
    high: Codes


@dataclass(frozen=True)
class Attribute(ABC):
    name: str
    codes: Codes
    """For each row. Rows are cut in the order of their codes."""
    values: Sequence[str]
    """For each code."""

    @abstractmethod
    def penalty(self, codes: Codes, starts: Codes) -> Floats:
        """Each group's normalised certainty penalty, from 0 if it is exact to 1 if it is suppressed."""

    @abstractmethod
    def release(self, codes: Codes, starts: Codes) -> Cells: ...

    def branches(self, codes: Codes, starts: Codes) -> Codes:
        """Of sorted groups. A cut is made where this changes."""
        return codes

    def similarity(self, code: int, cells: Cells) -> Floats:
        """To each group: the paper's T, for the nearest value that the group's cell allows."""
        allowing = cells.group[(cells.low <= code) & (code <= cells.high)]
        return np.bincount(allowing, minlength=len(cells.texts)).astype(np.float64)


@dataclass(frozen=True)
class Ordered(Attribute):
    """Numbers or dates. Code 0 is the blank, which lies in no range."""

    places: Floats
    """For each code, from 0 to 1."""

    def penalty(self, codes: Codes, starts: Codes) -> Floats:
        low, high = _bounds(codes, starts)
        return np.where((low == 0) & (high > 0), 1, self.places[high] - self.places[low])

    def release(self, codes: Codes, starts: Codes) -> Cells:
        low, high = _bounds(codes, starts)
        texts = [
            self.values[a] if a == b else f"[{self.values[a]}, {self.values[b]}]" if a else SUPPRESSED
            for a, b in zip(low.tolist(), high.tolist(), strict=True)
        ]
        return Cells(texts, np.arange(len(starts)), low, np.where((low == 0) & (high > 0), len(self.values) - 1, high))

    def similarity(self, code: int, cells: Cells) -> Floats:
        nearest = np.clip(code, cells.low, cells.high)
        return np.where(nearest > 0, 1 - abs(self.places[nearest] - self.places[code]), 0)


@dataclass(frozen=True)
class Categories(Attribute):
    """The commonest first, so that cuts leave it pure."""

    def penalty(self, codes: Codes, starts: Codes) -> Floats:
        if len(self.values) <= WORD_BITS:
            distinct = np.bitwise_count(np.bitwise_or.reduceat(1 << codes, starts).view(np.uint64))
        else:
            distinct = np.bincount(self._members(codes, starts)[0])
        return np.where(distinct > 1, distinct / len(self.values), 0)

    def release(self, codes: Codes, starts: Codes) -> Cells:
        group, members = self._members(codes, starts)
        names = [self.values[code] for code in members.tolist()]
        sets = (names[a:b] for a, b in pairwise(np.searchsorted(group, np.arange(len(starts) + 1)).tolist()))
        return Cells([self._text(own) for own in sets], group, members, members)

    def _members(self, codes: Codes, starts: Codes) -> tuple[Codes, Codes]:
        pairs = np.sort(spread(np.arange(len(starts)), starts, len(codes)) * len(self.values) + codes)
        return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], len(self.values))

    def _text(self, names: list[str]) -> str:
        if len(names) == 1:
            return names[0]
        return SUPPRESSED if len(names) == len(self.values) else " | ".join(sorted(n or BLANK_IN_A_SET for n in names))


@dataclass(frozen=True)
class Tree(Attribute):
    """Values under a user's hierarchy. A group is released as the lowest node above all its values."""

    nodes: Codes
    """(level, code), from the values up to the root. Each level rises with the code."""
    labels: Sequence[Sequence[str]]
    """(code, level)."""

    def penalty(self, codes: Codes, starts: Codes) -> Floats:
        _, low, high = self._covering(codes, starts)
        return np.where(high > low, (high - low + 1) / len(self.values), 0)

    def release(self, codes: Codes, starts: Codes) -> Cells:
        level, low, high = self._covering(codes, starts)
        texts = [self.labels[code][up] for code, up in zip(low.tolist(), level.tolist(), strict=True)]
        return Cells(texts, np.arange(len(starts)), low, high)

    def branches(self, codes: Codes, starts: Codes) -> Codes:
        return self.nodes[spread(np.maximum(self._covering(codes, starts)[0] - 1, 0), starts, len(codes)), codes]

    def _covering(self, codes: Codes, starts: Codes) -> tuple[Codes, Codes, Codes]:
        """The node's level, and its first and last code."""
        low, high = _bounds(codes, starts)
        level = (self.nodes[:, low] == self.nodes[:, high]).argmax(axis=0)
        first, end = (np.array([row.searchsorted(row, side) for row in self.nodes]) for side in ("left", "right"))
        return level, first[level, low], end[level, low] - 1


def spread(values: Codes, starts: Codes, total: int) -> Codes:
    """Each group's value, for each of its rows."""
    return np.repeat(values, np.diff(starts, append=total))


def read_attribute(cells: "pd.Series[str]", *, categorical: bool = False) -> Attribute:
    """A column that is mostly numbers or mostly dates must be so throughout."""
    name, (codes, distinct) = str(cells.name), pd.factorize(cells)
    texts, counts = distinct.tolist(), np.bincount(codes)
    known = np.array([text.casefold() not in BLANKS for text in texts])
    if not categorical:
        dated = counts[[bool(DATE.fullmatch(text)) for text in texts]].sum() > counts[known].sum() / 2
        places, spellings = (read_dates if dated else read_numbers)(texts, name)
        if dated or counts[np.isfinite(places)].sum() > counts[known].sum() / 2:
            if (odd := known & np.isnan(places)).any():
                raise DataError(
                    f"`{texts[odd.argmax()]}` in row {cells.index[odd[codes].argmax()]} of `{name}` is not "
                    f"{'a date such as 2024-12-31' if dated else 'a number'}. Correct it, or give "
                    f"`--quasi {name} --categories {name}`."
                )
            line, first, ranks = np.unique(places[known], return_index=True, return_inverse=True)
            recoded = np.zeros(len(texts), np.intp)
            recoded[known] = ranks + 1
            values = ["", *(spellings[index] for index in np.flatnonzero(known)[first].tolist())]
            return Ordered(name, recoded[codes], values, np.append(0, (line - line[0]) / (np.ptp(line) or 1)))
    usual = usual_spellings([texts[index] for index in np.argsort(-counts, kind="stable")])
    names, merged = np.unique(np.array([usual[text] for text in texts], object), return_inverse=True)
    order = np.argsort(-np.bincount(merged, counts), kind="stable")
    return Categories(name, order.argsort()[merged][codes], names[order].tolist())


def under_hierarchy(cells: "pd.Series[str]", hierarchy: pd.DataFrame) -> Tree:
    """Each row of `hierarchy` is a value and then ever wider names for it. A blank stands alone under the root."""
    name, (codes, distinct) = str(cells.name), pd.factorize(cells)
    paths = {"": ("",) * hierarchy.shape[1]}
    for row in hierarchy.to_numpy().tolist():
        path = (row[0], *(label or SUPPRESSED for label in row[1:]))
        if paths.setdefault(_key(row[0]), path) != path and row[0]:
            raise DataError(f"The hierarchy of `{name}` has two different rows for `{row[0]}`. Remove one.")
    own = [paths.get(_key(text)) or (paths[""] if text.casefold() in BLANKS else None) for text in distinct]
    if None in own:
        raise DataError(f"The hierarchy of `{name}` has no row for `{distinct[own.index(None)]}`. Add one.")
    leaves = sorted({path for path in own if path}, key=lambda path: path[::-1])
    labels = [(*path, SUPPRESSED) for path in leaves]
    nodes = [np.cumsum([0, *(a[up:] != b[up:] for a, b in pairwise(labels))]) for up in range(len(labels[0]))]
    place = {path: code for code, path in enumerate(leaves)}
    recoded = np.array([place[path] for path in own if path])
    return Tree(name, recoded[codes], [path[0] for path in leaves], np.array(nodes), labels)


def _key(value: str) -> str:
    return usual_spellings([value])[value].casefold()


def _bounds(codes: Codes, starts: Codes) -> tuple[Codes, Codes]:
    return np.minimum.reduceat(codes, starts), np.maximum.reduceat(codes, starts)
