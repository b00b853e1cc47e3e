"""A measured study together with its pixels and masks, from which its walls are measured by segment."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from flwr_cardio.data.study import Masks, Study
from flwr_cardio.imaging.function import CardiacFunction, figures
from flwr_cardio.imaging.measures import Floats
from flwr_cardio.imaging.preprocess import Measured
from flwr_cardio.imaging.quality.checks import marked
from flwr_cardio.imaging.segments import Anatomy, find_anatomy

BEATS_A_MINUTE = (20, 250)


@dataclass(frozen=True, eq=False)
class OutlinedHeart:
    study: Study
    masks: Masks
    """(frame, slice, row, column)"""
    curves: Floats
    """(frame, measure)"""
    function: CardiacFunction
    body_surface_m2: float | None

    stated_rate: str = ""
    """The heart rate as a sheet gives it."""

    @classmethod
    def of(cls, measured: Measured) -> Self:
        """Reads the study again. Its figures are marked by what quality control found."""
        case, body = measured.case, measured.case.covariates.body_surface_m2
        function = marked(measured.analysis.function(body), measured.problems)
        study, masks = measured.analysis.outlined(case.source.read())
        return cls(study, masks, measured.curves, function, body, case.cuff.heart_rate if case.cuff else "")

    @property
    def heart_rate(self) -> float | None:
        """That of the scan where the study states it, since the stroke volume belongs to that beat."""
        stated = re.fullmatch(r"\s*(\d+(?:[.,]\d+)?)\s*(?:bpm|/min)?\s*", self.stated_rate.lower())
        rates = 60_000 / (self.study.beat_ms or np.inf), float(stated[1].replace(",", ".")) if stated else 0
        return next((rate for rate in rates if BEATS_A_MINUTE[0] <= rate <= BEATS_A_MINUTE[1]), None)

    @property
    def figures(self) -> dict[str, float | None]:
        return figures(self.function, self.heart_rate)

    @cached_property
    def anatomy(self) -> Anatomy:
        return find_anatomy(self.study, self.masks)

    @cached_property
    def walls(self) -> Floats:
        """(3, segment): the thickness in mm at end-diastole and at end-systole, and the thickening in percent."""
        diastole, systole = self.anatomy.walls(self.function.end_diastole, self.function.end_systole).T
        return np.array([diastole, systole, 100 * (systole / diastole - 1)])

    @property
    def named_walls(self) -> Floats:
        """All NaN where no RV shows which wall is the septum."""
        return self.walls if self.anatomy.septum is not None else np.full_like(self.walls, np.nan)
