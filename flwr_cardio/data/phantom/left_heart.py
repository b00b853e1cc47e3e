"""The left ventricle, and above its valve the left atrium and the aortic root.

The numbers inside the functions are a drawing: lengths in mm, angles in degrees, and shares.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.phantom.canvas import Field, Plane, mix, norm, ramp
from flwr_cardio.data.phantom.patient import MM3_PER_ML, PhantomPatient, Region
from flwr_cardio.data.phantom.quirks import Quirks

RAYS = 256
RADIANS = np.linspace(-math.pi, math.pi, RAYS, dtype=np.float32)
LEVELS = np.linspace(0.01, 0.99, 50, dtype=np.float32)[:, None]


@dataclass(frozen=True, eq=False)
class LeftHeart:
    """One slice. Depths are (frame, row, column), and the other fields (frame, 1, 1)."""

    cavity: Field
    """The ventricle's with its trabeculae, or else the atrium's."""
    epicardium: Field
    contour: Field
    """The epicardium as it is outlined: a closed ring, even where the outflow tract leaves no muscle."""
    root: Field
    outlined: NDArray[np.bool_]
    """Whether the slice crosses the ventricle."""
    below_valve_mm: Field
    level: Field
    """0 at the valve and above it, and 1 at the cavity's apex."""
    emptied: Field
    """The share of the cavity's area that is gone since end-diastole."""
    cavity_mm: Field
    outer_mm: Field
    """Mean radii."""
    slope: Field
    """How fast the cavity's radius changes through the slice, which blurs its edge."""


def cut_left_heart(patient: PhantomPatient, plane: Plane, squeeze: Field, quirks: Quirks) -> LeftHeart:
    """`squeeze` is (frame, 1): the share of the stroke volume that is out. Radii are worked out as (frame, ray)."""
    ejected = patient.lv_ejection_fraction * squeeze
    # The valve is pulled towards the apex, which stays in place.
    length = 1 - quirks.between(0.12, 0.32) * ejected
    below_valve_mm = plane.from_base_mm - (1 - length) * patient.lv_length_mm
    level = np.maximum(below_valve_mm / (length * patient.lv_length_mm), 0)

    bluntness, neck = quirks.between(2, 3.8), quirks.between(0, 0.35)
    cap = quirks.between(0.4, 1.1) * patient.wall_mm / patient.lv_length_mm

    def girth(at: Field) -> Field:
        return np.asarray(1 - neck * np.exp(-at / 0.14))

    def taper(at: Field) -> Field:
        return np.asarray(np.maximum(1 - at**bluntness, 0))

    areas = girth(LEVELS) * taper(LEVELS)
    widest_mm = math.sqrt(patient.lv_volume_ml * MM3_PER_ML / (math.pi * patient.lv_length_mm * areas.mean()))
    inner = widest_mm * np.sqrt(girth(level)) * _outline(level, quirks)
    thickness, motion = _wall_pattern(patient.region, level, quirks)
    inner_squared = inner**2 * taper(level)
    outer_squared = (inner + patient.wall_mm * thickness) ** 2 * taper(level / (1 + cap))

    # The apex may empty more than the base, or less. The pivot keeps the ejection fraction as it was drawn.
    pivot = float((areas * LEVELS).sum() / areas.sum())
    gradient = quirks.between(-0.3, 0.7) - quirks.rarely(0.35, 2.4) * (patient.lv_ejection_fraction < 0.5)
    mean_emptied = (1 - (1 - ejected) / length) * (1 + gradient * (level - pivot))
    unevenness = (motion - 1) * np.minimum(1, 2.5 * (1 - mean_emptied))
    emptied = np.clip(mean_emptied * (1 + unevenness), -0.2, quirks.between(0.88, 1))
    cavity = np.sqrt(inner_squared * (1 - emptied))
    # Muscle is incompressible, so the wall thickens as the ventricle narrows and shortens.
    wall_squared = (outer_squared - inner_squared) * (1 + quirks.between(0.1, 0.7) * emptied)
    wall = np.sqrt(cavity**2 + wall_squared) - cavity
    slope = widest_mm * bluntness * level ** (bluntness - 1) / (2 * np.sqrt(taper(level) + 0.04) * patient.lv_length_mm)

    size = math.cbrt(patient.lv_volume_ml / 145) ** 0.6
    outflow_degrees = quirks.between(200, 232)
    cavity, wall = _open_base(cavity, wall, below_valve_mm, squeeze, size, outflow_degrees, quirks)
    cavity_mm, outer_mm = (each.mean(axis=1)[:, None, None] for each in (cavity, cavity + wall))
    root_mm = size * quirks.between(12, 18) * ramp(below_valve_mm - quirks.between(-3, 5), 6, -4)[..., None]
    root_distance = cavity_mm * quirks.between(0.7, 1.1) + 0.35 * root_mm
    ring = np.maximum(wall, quirks.between(2.5, 5))

    radius = norm(plane.lateral, plane.inferior)
    ray = (np.arctan2(plane.inferior, plane.lateral) * ((RAYS - 1) / math.tau) + RAYS / 2).astype(np.intp)
    ray += RAYS * np.arange(len(squeeze))[:, None, None]

    def depth(radii: Field) -> Field:
        # A shape that has shrunk to a point is moved out of sight.
        return np.asarray((radii - 6 * ramp(radii, 2.5, 0)).take(ray) - radius)

    return LeftHeart(
        cavity=depth(cavity),
        epicardium=depth(cavity + wall),
        contour=depth(cavity + ring),
        root=plane.oval(outflow_degrees, root_distance, root_mm - 20 * (root_mm < 1).astype(np.float32)),
        outlined=((below_valve_mm > 0) & (level < 1 + 0.3 * cap))[..., None],
        below_valve_mm=below_valve_mm[..., None],
        level=level[..., None],
        emptied=emptied.mean(axis=1)[:, None, None],
        cavity_mm=cavity_mm,
        outer_mm=outer_mm,
        slope=slope[..., None],
    )


def sector(degrees: float, width_degrees: float, sharpness: int = 2) -> Field:
    """By ray: 1 at the sector's centre, and 0 beyond its edges."""
    off_centre = np.arccos(np.cos(RADIANS - math.radians(degrees))) / math.radians(width_degrees / 2)
    return np.asarray((1 - np.minimum(off_centre, 1) ** sharpness) ** 2)


def _outline(level: Field, quirks: Quirks) -> Field:
    """The cavity's relative radius. The septum is flatter than the free wall, and a loaded RV flattens it more."""
    flattening = (quirks.between(0, 0.1) + quirks.rarely(0.2, 0.35)) * sector(quirks.between(160, 195), 150)
    ripples = sum(quirks.wave(RADIANS, order, most, level) for order, most in ((2, 0.1), (3, 0.04), (4, 0.02)))
    radius = 1 + ripples - flattening - quirks.rarely(0.12, 0.2) * np.cos(2 * RADIANS)
    return np.asarray(radius / np.sqrt(np.mean(radius**2, axis=1, keepdims=True)))


def _wall_pattern(region: Region | None, level: Field, quirks: Quirks) -> tuple[Field, Field]:
    """Relative thickness and motion of the wall. Motion averages 1, which keeps the ejection fraction as drawn."""
    ripples = sum(quirks.wave(RADIANS, order, most, level) for order, most in ((1, 0.16), (2, 0.12), (3, 0.08)))
    septum = quirks.between(0, 0.25) * (sector(185, 200) - 0.3)
    thinning = quirks.between(-0.1, 0.5) * (np.minimum(level, 1) - 0.35)
    thickness = (1 + ripples + septum) * (1 - thinning)
    motion = 1 + quirks.wave(RADIANS, 1, 0.3, level) + quirks.wave(RADIANS, 2, 0.15, level)
    if region is not None:
        weight = sector(region.angle_degrees, region.width_degrees, sharpness=4)
        thickness = thickness * (1 + (region.thickness - 1) * weight)
        motion = motion * (1 + (region.motion - 1) * weight)
    return thickness, motion / motion.mean(axis=1, keepdims=True)


def _open_base(
    cavity: Field, wall: Field, below_valve_mm: Field, squeeze: Field, size: float, outflow: float, quirks: Quirks
) -> tuple[Field, Field]:
    """The cavity's radius and the wall's thickness, once the outflow tract and the atrium have had their share.

    The valve is tilted against the slices, so the muscle ends earlier on one side. Just over half of the ring is
    muscle where the outlines end.
    """
    tract = sector(outflow, quirks.between(80, 130))
    tilt_mm = quirks.between(1, 8) * (0.3 + np.cos(RADIANS - math.radians(quirks.between(270, 400))))
    muscle = ramp(below_valve_mm + tilt_mm, -3, quirks.between(2, 8))
    muscle = muscle * (1 - tract * ramp(below_valve_mm - quirks.between(-1, 7), 7, -3))
    bulge_mm = (quirks.between(1, 6) + 0.25 * wall) * tract * ramp(below_valve_mm, 22, 2)

    lobes = sum(quirks.wave(RADIANS, order, most) for order, most in ((2, 0.2), (3, 0.14), (5, 0.06)))
    backwards = quirks.between(0, 0.35) * np.cos(RADIANS - math.radians(outflow - 180))
    appendage = quirks.between(0, 0.7) * sector(quirks.between(285, 325), 70) * ramp(below_valve_mm, -4, -16)
    # The atrium fills while the ventricle empties.
    atrium = size * quirks.between(17, 28) * (1 + lobes + backwards + appendage) * (1 + 0.12 * squeeze)
    cavity = mix(cavity + bulge_mm, atrium, ramp(below_valve_mm, 3, -13))
    return cavity, mix(quirks.between(0.6, 2.4), wall, muscle)
