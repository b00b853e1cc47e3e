"""Which regions of the heart the answer rests on.

The classifier sees only measures of the contours, so blanking pixels would test the segmenter. A region is occluded
instead by giving it the average heart's size, thickness and motion; then the heart is measured and classified again.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Covariates, Spacing
from flwr_cardio.diagnosis.explain.hearts import IdealHeart
from flwr_cardio.diagnosis.explain.probe import Probe
from flwr_cardio.imaging.cycle import end_diastole, end_systole
from flwr_cardio.imaging.features import TYPICAL_BODY_SURFACE_M2, cycle_features
from flwr_cardio.imaging.measures import MEASURES, SECTORS, WALLS, Areas, Floats, measure_areas, sector_radius
from flwr_cardio.imaging.segments import LEVELS, SEGMENTS, WEDGES, Anatomy

REGIONS = (*(segment.name for segment in SEGMENTS), *(f"{level} right ventricle" for level in LEVELS))
"""A segment includes the wedge of the cavity that it bounds."""
SAMPLES = 300
# A heart with more of its regions replaced says little about this patient.
MOST_OCCLUDED = 0.6


@dataclass(frozen=True, eq=False)
class Occluder:
    anatomy: Anatomy
    spacing: Spacing
    curves: Floats
    """(frame, measure), as they were diagnosed."""
    covariates: Covariates
    average: IdealHeart
    phases: int

    def features(self, occluded: NDArray[np.bool_]) -> NDArray[np.float32]:
        """(phase, feature) of the heart with these of `REGIONS` made average."""
        own, average = self.anatomy.wedges, self._average_areas
        wedges = self._segments[occluded[: len(SEGMENTS)]].any(axis=0)
        rv = occluded[len(SEGMENTS) :][self.anatomy.levels]
        mixed = own._replace(
            cavity=np.where(wedges, average.cavity, own.cavity),
            disc=np.where(wedges, average.disc, own.disc),
            rv=np.where(rv, average.rv, own.rv),
        )
        return cycle_features((self._measure(mixed) + self._offset).clip(min=0), self.covariates, self.phases)

    @cached_property
    def present(self) -> NDArray[np.bool_]:
        """Which of `REGIONS` the study shows."""
        rv_levels = self.anatomy.levels[self.anatomy.wedges.rv.any(axis=0)]
        return np.append(self._segments.any(axis=(1, 2)), np.isin(range(len(LEVELS)), rv_levels))

    @cached_property
    def _segments(self) -> NDArray[np.bool_]:
        return np.array([self.anatomy.wedges_of(segment) for segment in SEGMENTS])

    @cached_property
    def _offset(self) -> Floats:
        """What the wedges do not carry, such as a clinician's corrections spread over other frames."""
        return self.curves - self._measure(self.anatomy.wedges)

    def _measure(self, areas: Areas) -> Floats:
        """With the wedges gathered into the measures' own sectors."""
        start = (areas.towards_rv - np.pi / SECTORS - self.anatomy.first_wedge) * WEDGES / (2 * np.pi)
        cavity, disc = (
            np.roll(wedges, -round(start), axis=2).reshape(*wedges.shape[:2], SECTORS, -1).sum(axis=3)
            for wedges in (areas.cavity, areas.disc)
        )
        return measure_areas(areas._replace(cavity=cavity, disc=disc), self.spacing)

    @cached_property
    def _average_areas(self) -> Areas:
        """The average heart, at this patient's body size and timing, and tapering as this heart does."""
        frames, volumes = len(self.curves), self.curves[:, MEASURES.index("lv_volume_ml")]
        diastole = end_diastole(volumes)
        emptying = (end_systole(volumes) - diastole) % frames or frames / 2
        beat = np.interp((np.arange(frames) - diastole) % frames, [0, emptying, frames], [0, 0.5, 1])
        average, own = self.average.curves(beat), self.anatomy.wedges
        size = (self.covariates.body_surface_m2 or TYPICAL_BODY_SURFACE_M2) / TYPICAL_BODY_SURFACE_M2

        def scaled(areas: Floats, name: str) -> Floats:
            """(frame, slice), from the (slice,) areas at end-diastole."""
            column = MEASURES.index(name)
            return np.outer(average[:, column] * size / (self.curves[diastole, column] or np.inf), areas)

        cavity = scaled(own.cavity[diastole].mean(axis=1), "lv_volume_ml")[:, :, None]
        outer = sector_radius(cavity, WEDGES) + average[:, WALLS].mean(axis=1)[:, None, None]
        return own._replace(cavity=cavity, disc=np.pi * outer**2 / WEDGES, rv=scaled(own.rv[diastole], "rv_volume_ml"))


def region_saliency(model: Probe, occluder: Occluder, diagnosis: int) -> Floats:
    """By `REGIONS`, the log-odds that the diagnosis loses when a region is made average; NaN for an absent one.

    As in LIME, these are the slopes of a linear model, fitted to the answers with random sets of regions occluded. One
    region at a time would miss an infarct that spans two, since either stands in for the other.
    """
    random = np.random.default_rng(0)
    occluded = random.random((SAMPLES, len(REGIONS))) < random.uniform(0, MOST_OCCLUDED, (SAMPLES, 1))
    answers = model.log_odds(model.inputs([occluder.features(row) for row in occluded]), diagnosis).numpy()
    slopes = np.linalg.lstsq(np.column_stack([~occluded, np.ones(SAMPLES)]), answers)[0][:-1]
    return np.where(occluder.present, slopes, np.nan)
