"""A site's patients as counts, moments and histograms, by class."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from flwr_cardio.evaluation.predictions import Totals

PATIENTS = "patients"
# Under DP every bin carries noise, so there are few.
PRIVATE_BINS = 10
LEAST_BINS = 100
LOGARITHMIC_BINS = 1000
# In half ranges. It keeps a mistyped value from overflowing the encrypted sum.
FARTHEST = 1e5
# Brings a value and its square, each at most 1 under DP, within a norm of 1.
MOMENT_SCALE = 1 / math.sqrt(2)


@dataclass(frozen=True)
class Variable:
    """A characteristic of patients. All that it holds is public, so that every site's sums have the same meaning."""

    section: str
    name: str
    levels: Sequence[str] = ()
    range: tuple[float, float] = (0, 1)
    """Of a number, which has no `levels`. Quartiles are found within it, and under DP values are cut to it."""
    log: bool = False
    within: Sequence[str] = ()
    """The variables that are known wherever this one is."""

    @property
    def middle(self) -> float:
        return (self.range[0] + self.range[1]) / 2

    @property
    def half_range(self) -> float:
        return (self.range[1] - self.range[0]) / 2

    def bins(self, *, private: bool) -> NDArray[np.float64]:
        """Their middles. Exact ones are round numbers, and the first and last take whatever lies beyond the range."""
        low, high = self.range
        if private:
            return low + (high - low) * (np.arange(PRIVATE_BINS) + 0.5) / PRIVATE_BINS
        if self.log:
            return np.geomspace(low * 0.99, high * 1.01, LOGARITHMIC_BINS)
        step = 10.0 ** math.floor(math.log10((high - low) / LEAST_BINS))
        return step * np.arange(math.floor(low / step) - 1, math.ceil(high / step) + 2, dtype=float)


@dataclass(frozen=True, eq=False)
class Patients:
    variables: Sequence[Variable]
    values: NDArray[np.float64]
    """(patient, variable): a number or the index of a level, and NaN where it is not known."""
    classes: NDArray[np.intp]
    """The index of each patient's class."""
    class_count: int

    def totals(self) -> Totals:
        return {name: np.asarray(rows.sum(axis=0)) for name, rows in self._rows(private=False)}

    def private_rows(self) -> Totals:
        """(patient, cell) arrays. A row has a norm of at most 1, and depends on its own patient alone."""
        return {name: rows.toarray() for name, rows in self._rows(private=True)}

    def _rows(self, *, private: bool) -> Iterator[tuple[str, sparse.coo_array]]:
        """The cells of each array are (class, ...), flattened."""
        everyone = np.ones(len(self.classes))
        yield PATIENTS, self._place(0 * everyone, everyone, 1)
        for n, (variable, values) in enumerate(zip(self.variables, self.values.T, strict=True)):
            known, levels = ~np.isnan(values), len(variable.levels) or 1
            # The last level is "missing".
            yield (
                f"{n}/counts",
                self._place(np.where(known, values if variable.levels else 0, levels), everyone, levels + 1),
            )
            if variable.levels:
                continue
            reach, bins = 1 if private else FARTHEST, variable.bins(private=private)
            units = np.nan_to_num((values - variable.middle) / variable.half_range).clip(-reach, reach)
            first, second = (self._place(n * everyone, MOMENT_SCALE * units ** (n + 1), 2) for n in range(2))
            yield f"{n}/moments", first + second
            yield (
                f"{n}/histogram",
                self._place(np.digitize(values, (bins[1:] + bins[:-1]) / 2), known * everyone, len(bins)),
            )

    def _place(self, cells: NDArray[np.number], weights: NDArray[np.float64], width: int) -> sparse.coo_array:
        places = np.arange(len(cells)), self.classes * width + cells.astype(np.intp)
        return sparse.coo_array((weights, places), shape=(len(cells), self.class_count * width))
