"""A patient's covariates as a model may see them: in public bands, widened until k people share each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from flwr_cardio.data.study import Case, Covariates
from flwr_cardio.data.tables.schema import BANDS, HALF_RANGE, Schema

Values = NDArray[np.float64]
People = NDArray[np.intp]


class Bands(BaseModel):
    """Bands of one width, each known by its middle. The first and the last are open-ended."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    first: float
    last: float
    width: float = Field(gt=0)
    typical: float

    def middle(self, value: float | None) -> float:
        if value is None or math.isnan(value):
            return math.nan
        steps = math.floor((min(max(value, self.first), self.last) - self.first) / self.width + 0.5)
        return round(self.first + steps * self.width, 6)


@dataclass(frozen=True)
class Generalised(Covariates):
    """Height and weight are those of the middle of a cell, not of any patient."""

    build_known: bool = True
    """False if they stand for a body size alone, at a typical build."""

    @property
    def body_mass_index(self) -> float | None:
        return super().body_mass_index if self.build_known else None


class Hierarchy(BaseModel):
    """The finest public bands. Above them stand runs of neighbouring bands, and above those "unknown".

    Height and weight are banded together, along body size and build. A grid on the two themselves would spend a small
    site's few cells on differences that no volume index needs. The fields stand in the order of what is kept longest.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    extra: tuple[Bands, ...] = ()
    """For `Covariates.extra`. The user asked for these, and a small site would have no cells left for them."""
    body_surface_m2: Bands = Bands(first=0.2, last=2.6, width=0.1, typical=1.9)
    male: Bands = Bands(first=0, last=1, width=1, typical=0.5)
    age: Bands = Bands(first=5, last=95, width=10, typical=55)
    body_mass_index: Bands = Bands(first=17.5, last=42.5, width=5, typical=26)

    @classmethod
    def of(cls, sheet: Schema | None) -> "Hierarchy":
        """A number among the sheet's covariates gets tenths of its range, and each category a yes or no."""
        end = HALF_RANGE * (1 - 1 / BANDS)
        number, category = Bands(first=-end, last=end, width=2 * HALF_RANGE / BANDS, typical=0), cls().male
        columns = sheet.columns.values() if sheet else ()
        return cls(extra=tuple(number if column.range else category for column in columns for _ in range(column.width)))

    @property
    def _bands(self) -> list[Bands]:
        return [*self.extra, self.body_surface_m2, self.male, self.age, self.body_mass_index]

    def finest(self, covariates: Covariates) -> Generalised:
        """Depends on no other patient."""
        return self._covariates(self._cell(covariates))

    def banded(self, cases: Sequence[Case]) -> list[Case]:
        return [replace(case, covariates=self.finest(case.covariates)) for case in cases]

    def k_anonymous(self, cases: Sequence[Case], k: int) -> list[Case]:
        """At least `k` people share each set of values, or else it is wholly unknown.

        All of a person's studies get the same values, since their sequence could otherwise single the person out.
        """
        if k == 1:
            return self.banded(cases)
        known: dict[str, Covariates] = {}
        for case in sorted(cases, key=lambda case: case.id):
            known[case.patient] = known.get(case.patient, case.covariates).filled_from(case.covariates)
        cells = np.reshape([self._cell(covariates) for covariates in known.values()], (-1, len(self._bands)))
        groups = [np.arange(len(known))]
        for values, bands in zip(cells.T, self._bands, strict=True):
            # One run of ages says nothing, but one run of sizes still tells children from adults.
            keep_whole = bands is self.body_surface_m2
            parts = [part for group in groups for part in _coarsen(values, group, k, bands, keep_whole=keep_whole)]
            groups = [people for people, _ in parts]
            for people, value in parts:
                values[people] = value
        shared = {patient: self._covariates(cell) for patient, cell in zip(known, cells.tolist(), strict=True)}
        return [replace(case, covariates=shared[case.patient]) for case in cases]

    def _cell(self, covariates: Covariates) -> list[float]:
        return [
            *(bands.middle(value) for bands, value in zip(self.extra, covariates.extra, strict=False)),
            self.body_surface_m2.middle(covariates.body_surface_m2),
            self.male.middle(None if covariates.sex is None else covariates.sex == "M"),
            self.age.middle(covariates.age),
            self.body_mass_index.middle(covariates.body_mass_index),
        ]

    def _covariates(self, cell: Sequence[float]) -> Generalised:
        *extra, surface, male, age, build = cell
        sex: Literal["F", "M"] | None = None if math.isnan(male) else "M" if male else "F"
        known = Generalised(None if math.isnan(age) else age, sex, extra=tuple(extra))
        if math.isnan(surface):
            return known
        index = self.body_mass_index.typical if math.isnan(build) else build
        # Mosteller's formula and the body mass index, solved for height in metres.
        height = math.cbrt(36 * surface**2 / index)
        return replace(known, height_cm=100 * height, weight_kg=index * height**2, build_known=not math.isnan(build))


def _coarsen(values: Values, group: People, k: int, bands: Bands, *, keep_whole: bool) -> list[tuple[People, float]]:
    """Parts of at least `k` people, each with the band that stands for it, or NaN."""
    # NaN sorts last. Too few unknowns are joined by the most typical people, who lose least by it.
    by_oddness = group[np.argsort(-abs(values[group] - bands.typical), kind="stable")]
    unknown = int(np.isnan(values[group]).sum())
    kept = len(group) - (max(unknown, k) if unknown else 0)
    runs = list(_runs(values, by_oddness[:kept], k)) if kept >= k else []
    if not runs or (len(runs) == 1 and np.ptp(values[runs[0]]) and not keep_whole):
        return [(group, math.nan)]
    hidden = [(by_oddness[kept:], math.nan)] if unknown else []
    return [*hidden, *((run, _standing_for(values[run], bands)) for run in runs)]


def _standing_for(run: Values, bands: Bands) -> float:
    """A run from the first band to the last, such as both sexes, is unknown."""
    return math.nan if (run.min(), run.max()) == (bands.first, bands.last) else bands.middle(float(run.mean()))


def _runs(values: Values, people: People, k: int) -> Iterator[People]:
    """Runs of neighbouring bands, each of at least `k` people, with the least squared error.

    A band on the border may be shared between two runs. With 16 people, whole bands would often allow only two runs.
    """
    people = people[np.argsort(values[people], kind="stable")]
    sums = np.append(0, np.cumsum(values[people]))
    borders = np.flatnonzero(np.diff(values[people])) + 1
    cuts = np.unique(np.clip(np.append(0, [*borders, len(people)])[:, None] + np.arange(-k, k + 1), 0, len(people)))
    explained, previous = np.full(len(cuts), -np.inf), np.zeros(len(cuts), int)
    explained[0] = 0
    for end in np.flatnonzero(cuts >= k):
        starts = cuts[cuts <= cuts[end] - k]
        scores = explained[: len(starts)] + (sums[cuts[end]] - sums[starts]) ** 2 / (cuts[end] - starts)
        # Rounded, so that among equals the longest run wins and stays free to be divided by the next covariate.
        previous[end] = scores.round(6).argmax()
        explained[end] = scores[previous[end]]
    last = len(cuts) - 1
    while last:
        yield people[cuts[previous[last]] : cuts[last]]
        last = previous[last]
