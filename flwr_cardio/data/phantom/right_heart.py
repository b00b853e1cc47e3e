"""The right ventricle, which parts towards the base into the right atrium and the pulmonary trunk.

The numbers inside the functions are a drawing: lengths in mm, angles in degrees, and shares.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.phantom.canvas import Field, Plane, merge, mix, norm, ramp
from flwr_cardio.data.phantom.left_heart import LEVELS, LeftHeart
from flwr_cardio.data.phantom.patient import MM3_PER_ML, PhantomPatient
from flwr_cardio.data.phantom.quirks import Quirks

# The ventricle's area is counted on every other pixel.
STRIDE = 2
SMALLEST_OUTLINE_MM2 = 50


@dataclass(frozen=True, eq=False)
class RightHeart:
    """One slice. Depths are (frame, row, column), and the other fields (frame, 1, 1)."""

    cavity: Field
    """To the free wall. The LV overlaps it, and so turns it into a crescent."""
    wall_mm: Field
    outlined: NDArray[np.bool_]
    """Whether the slice crosses the ventricle."""
    below_valve_mm: Field
    level: Field
    """0 at the valves and above them, and 1 at the apex."""


def cut_right_heart(
    patient: PhantomPatient, plane: Plane, squeeze: Field, left: LeftHeart, pixel_mm: float, quirks: Quirks
) -> RightHeart:
    """`squeeze` is (frame, 1, 1): the share of the stroke volume that is out."""
    ejected = patient.rv_ejection_fraction * squeeze
    valve_mm = quirks.between(-4, 12)
    # A dilated RV takes over the apex.
    dominance = (patient.rv_volume_ml / patient.lv_volume_ml) ** 0.12
    length_mm = quirks.between(0.9, 1.14) * dominance * patient.lv_length_mm - valve_mm
    length = 1 - quirks.between(0.24, 0.48) * ejected
    below_valve_mm = plane.from_base_mm - valve_mm - (1 - length) * length_mm
    level = np.maximum(below_valve_mm / (length * length_mm), 0)

    shoulder, tail = quirks.between(1.2, 2.4), quirks.between(0.8, 1.7)

    def taper(at: Field) -> Field:
        return np.asarray(np.maximum(1 - at**shoulder, 0) ** tail)

    base_mm2 = patient.rv_volume_ml * MM3_PER_ML / (length_mm * float(taper(LEVELS).mean()))
    # The apex may close altogether. The pivot keeps the ejection fraction as it was drawn.
    pivot = float((taper(LEVELS) * LEVELS).sum() / taper(LEVELS).sum())
    remaining = np.maximum(1 - quirks.between(-0.8, 3) * ejected * (level - pivot), 0)
    area_mm2 = base_mm2 * taper(level) * remaining * (1 - ejected) / length
    reach = _reach(plane, left, level, ejected, np.sqrt(area_mm2), quirks)
    ventricle = _grown_to(area_mm2 / pixel_mm**2, reach, left) - reach

    atrium_mm = math.sqrt(base_mm2 / math.pi) * quirks.between(0.6, 0.9) * (1 + quirks.between(-0.15, 0.1) * squeeze)
    atrium_distance = left.outer_mm + quirks.between(0.35, 0.8) * atrium_mm
    atrium = plane.oval(quirks.between(140, 168), atrium_distance, atrium_mm, quirks.between(0.8, 1.3))
    trunk_mm = quirks.between(10.5, 16) * (base_mm2 / 3500) ** 0.25
    trunk_distance = left.outer_mm + trunk_mm * (quirks.between(0.7, 1.4) + 0.6 * ramp(below_valve_mm, 0, -15))
    trunk = plane.oval(quirks.between(222, 252), trunk_distance, trunk_mm, quirks.between(0.9, 1.5))
    # The crest between inflow and outflow first pinches the ventricle, and above the valves cuts it in two.
    pinch = quirks.between(0.1, 0.55) * (1 - 0.55 * squeeze)
    parted = pinch * ramp(below_valve_mm, 24, 0) + (1 - pinch) * ramp(below_valve_mm, 4, quirks.between(-18, -6))
    cavity = mix(ventricle, merge(atrium, trunk, 4), parted)

    wall_mm = (quirks.between(0.3, 2.4) + quirks.rarely(0.1, 4)) * (1 + quirks.between(0.8, 3) * ejected)
    return RightHeart(
        cavity=cavity - 6 * ramp(area_mm2, SMALLEST_OUTLINE_MM2, 0) - 30 * ramp(level, 0.95, 1.2),
        wall_mm=mix(wall_mm, quirks.between(0.8, 2), ramp(below_valve_mm, 4, -5)),
        outlined=(below_valve_mm > 0) & (area_mm2 > SMALLEST_OUTLINE_MM2),
        below_valve_mm=below_valve_mm,
        level=level,
    )


def _reach(plane: Plane, left: LeftHeart, level: Field, ejected: Field, size_mm: Field, quirks: Quirks) -> Field:
    """The size at which the ventricle takes in each pixel: a rounded triangle that is bent around the septum."""
    # Towards the apex the ventricle sinks to the diaphragm.
    degrees = quirks.between(174, 190) - quirks.between(-8, 35) * plane.from_base_mm / 90
    outward, anterior = plane.facing(degrees)
    septum_mm = np.maximum(left.outer_mm, 12)
    # A ventricle that outgrows the LV no longer hugs it, but stands beside it as an egg.
    outgrown = ramp(size_mm / septum_mm, 1.3, 2.6)
    bend = (quirks.between(0, 0.5) + quirks.between(0, 0.6) * ejected) * (1 - 0.8 * outgrown)
    centre_mm = quirks.between(0.8, 1) * septum_mm + quirks.between(0, 0.32) * size_mm * outgrown
    away = outward - centre_mm + bend * anterior * anterior / (2 * septum_mm + 20)
    # The shear draws the free wall down to the acute margin, where it meets the diaphragm.
    along = anterior + quirks.between(-0.1, 0.7) * (np.sqrt(away * away + 40) + away) / 2
    elongation = quirks.between(0.9, 2) * (1 + quirks.between(0, 0.8) * ejected)
    along = along / (elongation * (1 + quirks.between(-0.5, 0.4) * np.minimum(level, 1)))
    round_ = norm(away, along)
    # Mixing in other norms gives a pointed margin, or a boxy free wall.
    pointed = 0.75 * (np.sqrt(away * away + 9) + np.sqrt(along * along + 9))
    reach = mix(round_, pointed, quirks.between(-0.6, 0.5))
    # It never wraps past the grooves between the ventricles.
    beyond = np.maximum(plane.lateral + quirks.between(-0.05, 0.45) * septum_mm, 0)
    below = np.maximum(plane.inferior - quirks.between(0.9, 1.5) * septum_mm - 0.35 * size_mm * outgrown - 6, 0)
    return np.asarray(
        reach
        + 1.2 * beyond * ramp(beyond, 0, 10)
        + below * ramp(below, 0, 12)
        + quirks.between(0, 1.4) * quirks.texture(plane, 8)
    )


def _grown_to(pixels: Field, reach: Field, left: LeftHeart) -> Field:
    """The reach at which the part outside the LV holds that many pixels, in each frame."""
    sample = np.s_[:, ::STRIDE, ::STRIDE]
    outside_lv = np.where(left.epicardium[sample] > 0, 999, reach[sample]).reshape(len(reach), 1, -1)
    outside_lv.sort()
    ranks = np.minimum(np.rint(pixels / STRIDE**2).astype(np.intp), outside_lv.shape[2] // 2)
    return np.asarray(np.take_along_axis(outside_lv, ranks, axis=2), np.float32)
