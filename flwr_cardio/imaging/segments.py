"""The left ventricle's wall in the American Heart Association's segments, without the apical cap.

Each ring is a third of the slices that show the cavity, so a stack without its base shifts them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.data.study import Masks, Structure, Study
from flwr_cardio.imaging.measures import Areas, Floats, sector_areas, sector_radius

LEVELS = ("basal", "mid", "apical")
SIX_WALLS = ("anterior", "anteroseptal", "inferoseptal", "inferior", "inferolateral", "anterolateral")
FOUR_WALLS = ("anterior", "septal", "inferior", "lateral")
# The borders of six segments, of four and of the measures' sectors all fall between wedges this narrow.
WEDGES = 24
# RV blood this close to the LV's wall marks the septum.
SEPTUM_REACH_PIXELS = 2
# A slice whose cavity keeps less of its wall than this has left the ventricle, as the base does in systole.
MIN_WALL_MM = 1.0
# Of the greatest area of wall at end-systole. A basal slice with less has passed into the valve plane.
BASAL_WALL = 0.75


class Segment(NamedTuple):
    level: int
    wall: str
    degrees: float
    """Of its middle in the standard view, anticlockwise: 0 is lateral, 90 anterior, 180 the septum, 270 inferior."""
    width: float

    @property
    def name(self) -> str:
        return f"{LEVELS[self.level]} {self.wall}"


SEGMENTS = tuple(
    Segment(level, wall, (90 + place * 360 / len(walls)) % 360, 360 / len(walls))
    for level, walls in enumerate((SIX_WALLS, SIX_WALLS, FOUR_WALLS))
    for place, wall in enumerate(walls)
)
"""In the standard order, from segment 1."""


@dataclass(frozen=True, eq=False)
class Anatomy:
    """How a heart lies in its study."""

    septum: float | None
    """The direction of its middle from the LV, in radians clockwise from rising columns; None without an RV."""
    mirrored: bool | None
    """Whether the images show the heart from its base. None if the study does not say; it then counts as not."""
    slices: list[int]
    """Those that show the heart, from base to apex."""
    levels: NDArray[np.intp]
    """For every slice of the study, its place in `LEVELS`."""
    wedges: Areas
    """In `WEDGES` sectors, which start at the septum's middle."""

    def to_standard_view(self, positions: NDArray[np.complex128]) -> NDArray[np.complex128]:
        """Turns column + i row so that the septum is on the left and the anterior wall at the top, as from the apex."""
        turned = -positions * np.exp(-1j * self.first_wedge)
        return np.asarray(turned.conj() if self.mirrored else turned)

    def wedges_of(self, segment: Segment, levels: NDArray[np.intp] | None = None) -> NDArray[np.bool_]:
        """(slice, wedge). A slice that never shows a cavity cuts along the apex's wall, and is in no segment."""
        middles = np.exp(1j * (self.first_wedge + (np.arange(WEDGES) + 0.5) * 2 * np.pi / WEDGES))
        degrees_off = np.angle(self.to_standard_view(middles) * np.exp(1j * np.radians(segment.degrees)), deg=True)
        on_level = (self.levels if levels is None else levels) == segment.level
        return np.outer(on_level & self.has_cavity, abs(degrees_off) < segment.width / 2)

    def walls(self, diastole: int, systole: int) -> Floats:
        """(segment, 2): the thickness in mm at the two frames; NaN where a frame does not show the segment.

        An apex whose cavity closes in systole thus keeps its thickness at end-diastole.
        """
        thickness = np.full((len(SEGMENTS), 2), np.nan)
        for column, (frame, levels) in enumerate(((diastole, self.levels), (systole, self._descended(systole)))):
            for row, segment in enumerate(SEGMENTS):
                inner, outer = (
                    sector_radius((areas[frame] * self.wedges_of(segment, levels)).sum(axis=1), 360 / segment.width)
                    for areas in (self.wedges.cavity, self.wedges.disc)
                )
                if (shown := (inner > 0) & (outer - inner >= MIN_WALL_MM)).any():
                    thickness[row, column] = np.average((outer - inner)[shown], weights=outer[shown])
        return np.where(np.isnan(thickness[:, :1]), np.nan, thickness)

    def _descended(self, systole: int) -> NDArray[np.intp]:
        """The levels at end-systole, when the base has left its slices and the apex has not moved."""
        slices = np.array([index for index in self.slices if self.has_cavity[index]], np.intp)
        wall = (self.wedges.disc - self.wedges.cavity)[systole, slices].sum(axis=1)
        left = np.cumsum(wall > BASAL_WALL * wall.max(initial=0)) == 0
        if not left.any() or np.count_nonzero(~left) < len(LEVELS):
            return self.levels
        levels = np.full_like(self.levels, -1)
        levels[slices[~left]] = (len(LEVELS) * _along(np.ones(np.count_nonzero(~left)))).astype(np.intp)
        return levels

    def middle_slice(self, level: int) -> int | None:
        own = [index for index in self.slices if self.levels[index] == level and self.has_cavity[index]]
        return own[(len(own) - (level == len(LEVELS) - 1)) // 2] if own else None

    @property
    def has_cavity(self) -> NDArray[np.bool_]:
        """(slice,)"""
        return np.asarray(self.wedges.cavity.any(axis=(0, 2)))

    @property
    def first_wedge(self) -> float:
        """The direction in which it starts."""
        return np.pi if self.septum is None else self.septum


def find_anatomy(study: Study, masks: Masks) -> Anatomy:
    """`masks` is (frame, slice, row, column), and holds some of the heart."""
    ((rows, columns),) = ndimage.find_objects(masks.max(axis=(0, 1)).clip(max=1))
    masks = masks[..., rows, columns]
    fullest = masks[np.count_nonzero(masks == Structure.LV, axis=(1, 2, 3)).argmax()]
    septum = _find_septum(fullest, study)
    first = (np.pi if septum is None else septum) + np.pi / WEDGES
    wedges = sector_areas(masks, study.spacing, WEDGES, first)

    depths = np.array(study.spacing.slices)
    with_cavity = depths * (fullest == Structure.LV).any(axis=(1, 2))
    along = _along(with_cavity)
    base_first = base_comes_first(study, np.sum(fullest == Structure.LV, axis=(1, 2), dtype=np.float64))
    levels = (len(LEVELS) * (along if base_first else 1 - along)).astype(np.intp).clip(0, len(LEVELS) - 1)
    if np.count_nonzero(with_cavity) < len(LEVELS):
        levels[:] = LEVELS.index("mid")
    slices = np.flatnonzero(masks.any(axis=(0, 2, 3))).tolist()
    return Anatomy(septum, _is_mirrored(study, septum), slices if base_first else slices[::-1], levels, wedges)


def base_comes_first(study: Study, cavity: Floats) -> bool:
    """By the patient's geometry, or else by the (slice,) areas of the LV's cavity at end-diastole."""
    if study.base_first is not None:
        return study.base_first
    # The ventricle tapers to its apex, so most of it lies in the half that has the base.
    depths = np.array(study.spacing.slices) * (cavity > 0)
    return bool(cavity * depths @ (_along(depths) - 0.5) <= 0)


def _along(depths: Floats) -> Floats:
    """The middle of each slice, from 0 to 1."""
    return np.asarray((np.cumsum(depths) - depths / 2) / (depths.sum() or 1))


def _find_septum(mask: Masks, study: Study) -> float | None:
    """The middle of where the RV touches the LV. The RV's own centre lies too far forward at the base."""
    grid = study.spacing.positions(*mask.shape[1:])
    touching = anywhere = 0j
    for disc, rv in zip(mask >= Structure.MYOCARDIUM, mask == Structure.RV, strict=True):
        if disc.any():
            offsets = grid - grid[disc].mean()
            touching += offsets[rv & ndimage.binary_dilation(disc, iterations=SEPTUM_REACH_PIXELS)].sum()
            anywhere += offsets[rv].sum()
    return float(np.angle(touching or anywhere)) if touching or anywhere else None


def _is_mirrored(study: Study, septum: float | None) -> bool | None:
    """The anterior wall lies nearer to the head than the inferior one. Only an oblique affine says where that is."""
    if study.affine is None or septum is None:
        return None
    across, down = (study.affine[:3, axis] / np.linalg.norm(study.affine[:3, axis]) for axis in study.axes[:2])
    if np.count_nonzero(np.cross(across, down).round(3)) < 2:
        return None
    # Seen from the apex, the anterior wall is a quarter turn clockwise from the septum.
    return bool((np.cos(septum) * down - np.sin(septum) * across)[2] < 0)
