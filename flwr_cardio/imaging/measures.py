"""Clinical measures of each frame, in physical units, from any segmenter's masks."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.data.study import Masks, Spacing, Structure

SECTORS = 6
MEASURES: tuple[str, ...] = (
    "lv_volume_ml",
    "rv_volume_ml",
    "myocardial_mass_g",
    *(f"wall_{sector + 1}_mm" for sector in range(SECTORS)),
    "thinnest_wall_mm",
    "thickest_wall_mm",
    "slice_spread_mm",
    "lv_diameter_mm",
)
WALLS = slice(MEASURES.index("wall_1_mm"), MEASURES.index("wall_1_mm") + SECTORS)
MYOCARDIAL_DENSITY_G_PER_ML = 1.05
MM3_PER_ML = 1000.0

Floats = NDArray[np.float64]


class Areas(NamedTuple):
    """All that the measures take from the masks, in mm²."""

    cavity: Floats
    """(frame, slice, sector) of the LV. Sectors follow each other clockwise on the image."""
    disc: Floats
    """The same for the cavity and its wall together."""
    rv: Floats
    """(frame, slice)"""
    towards_rv: float
    """In radians, clockwise from rising columns."""


def measure(masks: Masks, spacing: Spacing) -> Floats:
    """Turn (frame, slice, row, column) masks into (frame, measure), in the order of `MEASURES`.

    Sector 1 faces the right ventricle and sector 4 is the lateral wall. An absent structure measures 0.
    """
    return measure_areas(sector_areas(masks, spacing), spacing)


def measure_areas(areas: Areas, spacing: Spacing) -> Floats:
    lv, myocardium = areas.cavity.sum(axis=2), (areas.disc - areas.cavity).sum(axis=2)
    ml_per_mm2 = np.array(spacing.slices) / MM3_PER_ML
    walls = _wall_thickness(areas, spacing)
    return np.column_stack(
        [
            lv @ ml_per_mm2,
            areas.rv @ ml_per_mm2,
            myocardium @ ml_per_mm2 * MYOCARDIAL_DENSITY_G_PER_ML,
            walls,
            walls.min(axis=1),
            walls.max(axis=1),
            _spread_between_slices(lv, myocardium, spacing),
            2 * np.sqrt(ratio(np.square(lv) @ ml_per_mm2, lv @ ml_per_mm2) / np.pi),
        ]
    )


def sector_areas(masks: Masks, spacing: Spacing, sectors: int = SECTORS, first: float | None = None) -> Areas:
    """`first` is the direction of the first sector's middle; by default, towards the RV."""
    occupied = ndimage.find_objects(masks.any(axis=(0, 1)).astype(np.uint8))
    masks = masks[:, :, *occupied[0]] if occupied else masks
    frames, slices, rows, columns = masks.shape
    planes = masks.reshape(frames * slices, rows * columns)
    grid = spacing.positions(rows, columns).ravel()

    plane, pixel = np.nonzero((planes == Structure.LV) | (planes == Structure.MYOCARDIUM))
    position, is_cavity = grid[pixel], planes[plane, pixel] == Structure.LV
    centres = _centroids(plane, position, len(planes))
    rv_plane, rv_pixel = np.nonzero(planes == Structure.RV)
    towards_rv = float(np.angle((grid[rv_pixel] - centres[rv_plane])[np.isin(rv_plane, plane)].sum()))

    # A pixel that straddles two sectors is shared between them.
    offset = (position - centres[plane]) * np.exp(-1j * (towards_rv if first is None else first))
    turn = np.angle(offset) * sectors / (2 * np.pi)
    before = np.floor(turn).astype(int)
    sector_pixels = np.abs(offset) * (2 * np.pi / sectors) / np.sqrt(spacing.pixel_area)
    share_after = np.clip(0.5 + (turn - before - 0.5) * sector_pixels, 0, 1)

    def areas(weight: NDArray[np.bool_] | float) -> Floats:
        pixels = sum(
            np.bincount(plane * sectors + sector % sectors, share * weight, len(planes) * sectors)
            for sector, share in ((before, 1 - share_after), (before + 1, share_after))
        )
        return np.reshape(pixels, (frames, slices, sectors)).astype(np.float64) * spacing.pixel_area

    rv = np.bincount(rv_plane, minlength=len(planes)).reshape(frames, slices).astype(np.float64)
    return Areas(areas(is_cavity), areas(1.0), rv * spacing.pixel_area, towards_rv)


def sector_radius(area: Floats, sectors: float) -> Floats:
    """Of the disc of which `area` is one of `sectors` equal sectors."""
    return np.sqrt(area * sectors / np.pi)


def _wall_thickness(areas: Areas, spacing: Spacing) -> Floats:
    """(frame, sector): the width of the ring that has the sector's areas, averaged over slices by their muscle."""
    outer, inner = sector_radius(areas.disc, SECTORS), sector_radius(areas.cavity, SECTORS)
    # A slice that never shows a cavity cuts along the apex's wall, not across it.
    muscle = (outer**2 - inner**2).sum(axis=2, keepdims=True) * inner.any(axis=(0, 2), keepdims=True)
    weight = muscle * np.array(spacing.slices)[:, None]
    return ratio(((outer - inner) * weight).sum(axis=1), weight.sum(axis=1))


def _spread_between_slices(lv: Floats, myocardium: Floats, spacing: Spacing) -> Floats:
    """The deviation of the wall's thickness from base to apex, from (frame, slice) areas. An infarct raises it."""
    thickness = np.sqrt((lv + myocardium) / np.pi) - np.sqrt(lv / np.pi)
    weight = myocardium * lv.any(axis=0) * np.array(spacing.slices)
    weight = ratio(weight, weight.sum(axis=1, keepdims=True))
    mean = (weight * thickness).sum(axis=1, keepdims=True)
    return np.asarray(np.sqrt((weight * (thickness - mean) ** 2).sum(axis=1)))


def _centroids(plane: NDArray[np.intp], position: NDArray[np.complex128], planes: int) -> NDArray[np.complex128]:
    total = np.bincount(plane, position.real, planes) + 1j * np.bincount(plane, position.imag, planes)
    return np.asarray(total / np.bincount(plane, minlength=planes).clip(min=1))


def ratio(numerator: Floats | np.floating, denominator: Floats | np.floating) -> Floats:
    """For a part and its whole, so it is 0 where both are."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, 1))
