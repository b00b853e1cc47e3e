"""A study and its contours, reduced to what the checks look at."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.data.study import Images, Masks, Structure, Study
from flwr_cardio.imaging.function import CardiacFunction
from flwr_cardio.imaging.measures import MEASURES, Floats
from flwr_cardio.imaging.segments import base_comes_first

# Images are compared in blocks of this size, which averages the scanner's noise away.
BLOCK_MM = 4.0
# As shares of the LV's length, from its base.
MIDDLE = (0.12, 0.8)


@dataclass(frozen=True, eq=False)
class Scene:
    study: Study
    masks: Masks
    """(frame, slice, row, column), with some of the heart."""
    curves: Floats
    """(frame, measure)"""
    function: CardiacFunction

    @property
    def extremes(self) -> list[int]:
        """The frames of end-diastole and end-systole."""
        return [self.function.end_diastole, self.function.end_systole]

    @property
    def lv_volumes(self) -> Floats:
        return self.curves[:, MEASURES.index("lv_volume_ml")]

    @cached_property
    def pixel_mm(self) -> Floats:
        return np.array([self.study.spacing.row, self.study.spacing.column])

    @cached_property
    def depths(self) -> Floats:
        return np.array(self.study.spacing.slices)

    @cached_property
    def footprint(self) -> NDArray[np.bool_]:
        """(row, column): where the heart ever is."""
        return np.asarray(self.masks.max(axis=(0, 1)) > 0)

    def box(self, margin_mm: float) -> tuple[slice, slice]:
        """The rows and columns around the heart."""
        (tight,) = ndimage.find_objects(self.footprint.astype(np.uint8))
        margins = np.ceil(margin_mm / self.pixel_mm).astype(int)
        rows, columns = (slice(max(0, a.start - m), a.stop + m) for a, m in zip(tight, margins, strict=True))
        return rows, columns

    @cached_property
    def heart(self) -> Masks:
        """The masks, cut to the heart and a rim of background."""
        return np.ascontiguousarray(self.masks[..., *self.box(BLOCK_MM)])

    @cached_property
    def areas(self) -> dict[Structure, Floats]:
        """(frame, slice), in mm²."""
        planes = self.heart.reshape(-1, self.heart[0, 0].size)
        counts = np.array([np.bincount(plane, minlength=len(Structure)) for plane in planes], np.float64)
        areas = counts.T.reshape(-1, *self.heart.shape[:2]) * self.study.spacing.pixel_area
        return dict(zip(Structure, areas, strict=True))

    @cached_property
    def from_base(self) -> NDArray[np.intp]:
        """Every slice of the study, from base to apex."""
        order, cavity = np.arange(len(self.depths)), self.areas[Structure.LV][self.function.end_diastole]
        return order if base_comes_first(self.study, cavity) else order[::-1]

    @cached_property
    def lv_slices(self) -> NDArray[np.intp]:
        """Those with a cavity at end-diastole, from base to apex."""
        cavity = self.areas[Structure.LV][self.function.end_diastole, self.from_base]
        return np.asarray(self.from_base[cavity > 0])

    @cached_property
    def middle_slices(self) -> NDArray[np.intp]:
        """Those of `lv_slices` that stay in the ventricle throughout the beat."""
        depths = self.depths[self.lv_slices]
        along = (np.cumsum(depths) - depths / 2) / (depths.sum() or 1)
        return np.asarray(self.lv_slices[(MIDDLE[0] < along) & (along < MIDDLE[1])])

    @cached_property
    def width_mm(self) -> float:
        """The LV's greatest outer diameter at end-diastole."""
        discs = (self.areas[Structure.LV] + self.areas[Structure.MYOCARDIUM])[self.function.end_diastole]
        return float(2 * np.sqrt(discs.max() / np.pi))

    @cached_property
    def slenderness(self) -> float:
        """The cavity's volume over its widest area, as a share of `width_mm`. Whole hearts have 0.6 to 1.1."""
        cavity = self.areas[Structure.LV][self.function.end_diastole]
        return float(cavity @ self.depths / (cavity.max() * self.width_mm or 1))

    def surroundings(self, margin_mm: float) -> Images:
        """(slice, row, column) in blocks: the heart and a margin, as the mean of end-diastole and end-systole."""
        return self.in_blocks(self.study.images[..., *self.box(margin_mm)][self.extremes].mean(axis=0))

    def in_blocks(self, images: Images) -> Images:
        """Averages (..., row, column) over blocks of about `BLOCK_MM`."""
        height, width = np.minimum(self.block_pixels, images.shape[-2:])
        rows, columns = images.shape[-2] // height * height, images.shape[-1] // width * width
        parts = (images[..., row:rows:height, column:columns:width] for row in range(height) for column in range(width))
        return np.asarray(sum(parts) / (height * width), np.float32)

    @cached_property
    def block_pixels(self) -> NDArray[np.intp]:
        return np.rint(BLOCK_MM / self.pixel_mm).astype(np.intp).clip(min=1)
