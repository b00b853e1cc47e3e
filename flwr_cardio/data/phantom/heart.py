"""The ventricles' shape and motion."""

import math
from dataclasses import dataclass

import numpy as np

from flwr_cardio.data.phantom.canvas import Field, Plane
from flwr_cardio.data.phantom.patient import PhantomPatient, Region
from flwr_cardio.data.study import Masks, Structure

MM3_PER_ML = 1000
RV_WALL_MM = 2.5
RV_TO_LV_LENGTH = 0.92
# The RV's extent along the septum over its extent away from it.
RV_ELONGATION = 1.38
# The ventricle shortens as it empties, which pushes muscle into each slice.
WALL_GAIN_PER_EJECTION = 0.3
MOST_EMPTYING = 0.92
ATRIAL_SHARE_OF_FILLING = 0.22


@dataclass(frozen=True)
class Build:
    """The quirks of a heart that have nothing to do with its diagnosis. Angles are in radians, as in `Region`."""

    ovality: float
    oval_angle: float
    wall_unevenness: float
    wall_angle: float
    motion_unevenness: float
    motion_angle: float
    rv_angle: float
    papillary_angles: tuple[float, float]

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Build":
        return cls(
            ovality=rng.uniform(0.01, 0.06),
            oval_angle=rng.uniform(0, math.tau),
            wall_unevenness=rng.uniform(0.02, 0.16),
            wall_angle=rng.normal(math.pi, 0.8),
            motion_unevenness=rng.uniform(0, 0.22),
            motion_angle=rng.normal(0, 1),
            rv_angle=math.pi + rng.uniform(-0.1, 0.2),
            papillary_angles=(rng.uniform(-1, -0.5), rng.uniform(0.8, 1.3)),
        )


@dataclass(frozen=True, eq=False)
class Section:
    """The heart in one slice, as depths in mm, each (frame, row, column)."""

    cavity: Field
    epicardium: Field
    rv: Field
    """An ellipse, which the LV overlaps and so turns into a crescent."""
    papillary: Field

    @property
    def outline(self) -> Field:
        depth: Field = np.maximum(self.epicardium, self.rv + RV_WALL_MM)
        return depth

    def masks(self) -> Masks:
        """Papillary muscles count as cavity, as is the clinical convention."""
        masks = np.zeros(self.cavity.shape, np.uint8)
        masks[self.rv > 0] = Structure.RV
        masks[self.epicardium > 0] = Structure.MYOCARDIUM
        masks[self.cavity > 0] = Structure.LV
        return masks


def contraction(frames: int, systole: float) -> Field:
    """The share of the stroke volume that is out of the ventricle in each frame, starting at end-diastole."""
    phase = np.arange(frames) / frames
    end_systole = max(round(systole * frames), 1) / frames

    def rise(start: float, end: float) -> Field:
        progress = np.clip((phase - start) / (end - start), 0, 1)
        return np.asarray((1 - np.cos(np.pi * progress)) / 2, np.float32)

    early_filling, atrial_kick = rise(end_systole, end_systole + 0.32), rise(0.82, 1)
    filling = (1 - ATRIAL_SHARE_OF_FILLING) * early_filling + ATRIAL_SHARE_OF_FILLING * atrial_kick
    ejected: Field = rise(0, end_systole) - filling
    return ejected


def cut(patient: PhantomPatient, build: Build, plane: Plane, squeeze: Field, pixel_mm: float) -> Section:
    """The heart where `plane` crosses it, for each value of `contraction` in `squeeze`."""
    squeeze = squeeze[:, None, None]
    radius = np.hypot(plane.lateral, plane.inferior)
    angle = np.arctan2(plane.inferior, plane.lateral)
    thickness, motion = _wall_pattern(patient.region, build, angle)

    # The cavity is half an ellipsoid, of volume 2/3 pi r^2 length; the epicardium is a larger one around it.
    base_mm = math.sqrt(1.5 * patient.lv_volume_ml * MM3_PER_ML / (math.pi * patient.lv_length_mm))
    inner = base_mm * (1 + build.ovality * np.cos(2 * (angle - build.oval_angle)))
    outer = inner + patient.wall_mm * thickness
    inner_squared = inner**2 * _taper(plane.from_base_mm, patient.lv_length_mm)
    outer_squared = outer**2 * _taper(plane.from_base_mm, patient.lv_length_mm + patient.wall_mm)

    # Muscle is incompressible, so the wall thickens wherever the cavity shrinks.
    emptied = squeeze * np.minimum(patient.lv_ejection_fraction * motion, MOST_EMPTYING)
    cavity_squared = inner_squared * (1 - emptied)
    wall_squared = (outer_squared - inner_squared) * (1 + WALL_GAIN_PER_EJECTION * emptied)
    epicardium = np.sqrt(cavity_squared + wall_squared) - radius
    cavity_mm = np.sqrt(cavity_squared)
    return Section(
        cavity=cavity_mm - radius,
        epicardium=epicardium,
        rv=_right_ventricle(patient, build, plane, squeeze, epicardium, pixel_mm),
        papillary=_papillary_muscles(patient, build, plane, squeeze, base_mm),
    )


def _taper(from_base_mm: float, length_mm: float) -> float:
    """A half ellipsoid's cross-section, relative to that at its base."""
    return max(1 - (from_base_mm / length_mm) ** 2, 0)


def _wall_pattern(region: Region | None, build: Build, angle: Field) -> tuple[Field, Field]:
    """Relative thickness and motion of the wall. Motion averages 1, which keeps the ejection fraction as drawn."""

    def pattern(at: Field) -> tuple[Field, Field]:
        thickness = 1 + build.wall_unevenness * np.cos(at - build.wall_angle)
        motion = 1 + build.motion_unevenness * np.cos(at - build.motion_angle)
        if region is None:
            return thickness, motion
        off_centre = np.arccos(np.cos(at - math.radians(region.angle_degrees))) / math.radians(region.width_degrees / 2)
        weight = (1 - np.minimum(off_centre, 1) ** 4) ** 2
        return thickness * (1 + (region.thickness - 1) * weight), motion * (1 + (region.motion - 1) * weight)

    thickness, motion = pattern(angle)
    _, all_round = pattern(np.linspace(0, math.tau, 72, endpoint=False, dtype=np.float32))
    return thickness, motion / all_round.mean()


def _right_ventricle(
    patient: PhantomPatient, build: Build, plane: Plane, squeeze: Field, epicardium: Field, pixel_mm: float
) -> Field:
    """An ellipse on the septum, grown in each frame until the part outside the LV has the RV's area."""
    length_mm = RV_TO_LV_LENGTH * patient.lv_length_mm
    base_mm2 = 1.5 * patient.rv_volume_ml * MM3_PER_ML / length_mm
    area_mm2 = base_mm2 * _taper(plane.from_base_mm, length_mm) * (1 - patient.rv_ejection_fraction * squeeze)
    pixels = np.rint(area_mm2 / pixel_mm**2).astype(np.intp)

    centre_mm = 0.88 * np.maximum(epicardium.max(axis=(1, 2), keepdims=True), 0)
    cos, sin = math.cos(build.rv_angle), math.sin(build.rv_angle)
    outward = plane.lateral * cos + plane.inferior * sin
    anterior = plane.inferior * cos - plane.lateral * sin
    # The shear draws the free wall down to the acute margin, where it meets the diaphragm.
    distance = np.sqrt((outward + 0.15 * anterior - centre_mm) ** 2 + (anterior / RV_ELONGATION) ** 2)

    outside_lv = np.where(epicardium > 0, np.inf, distance).reshape(len(squeeze), 1, -1)
    outside_lv.sort()
    reach = np.take_along_axis(outside_lv, pixels, axis=2)
    depth: Field = np.where(pixels > 0, reach, 0) - distance
    return depth


def _papillary_muscles(patient: PhantomPatient, build: Build, plane: Plane, squeeze: Field, base_mm: float) -> Field:
    """Two spindles that stand clear of the wall at mid-ventricle and merge with it as the cavity closes."""
    level = plane.from_base_mm / patient.lv_length_mm
    girth_mm = (2.6 + 0.28 * patient.wall_mm) * (1 - ((level - 0.5) / 0.34) ** 2)
    remaining = _taper(plane.from_base_mm, patient.lv_length_mm) * (1 - patient.lv_ejection_fraction * squeeze)
    orbit_mm = 0.8 * base_mm * np.sqrt(remaining)
    first, second = (
        (plane.lateral - orbit_mm * math.cos(angle)) ** 2 + (plane.inferior - orbit_mm * math.sin(angle)) ** 2
        for angle in build.papillary_angles
    )
    depth: Field = girth_mm * (1 + 0.2 * squeeze) - np.sqrt(np.minimum(first, second))
    return depth
