"""How the heart looks in a bright-blood cine. Its visible edges lie near its outlines, but not on them.

The numbers inside the functions are a drawing: lengths in mm, angles in degrees, and signals relative to blood's.
"""

import numpy as np

from flwr_cardio.data.phantom.canvas import Field, Number, cover, merge, mix, paint, ramp, window_around
from flwr_cardio.data.phantom.heart import Section
from flwr_cardio.data.phantom.patient import PhantomPatient
from flwr_cardio.data.phantom.quirks import Quirks
from flwr_cardio.data.phantom.scanner import Scanner

# Beyond this distance from the heart's fat, nothing of the heart shows.
MARGIN_MM = 14.0
# The blur of an edge that crosses a slice obliquely, for each mm that it moves within the slice.
PARTIAL_VOLUME = 0.22


def add_heart(frames: Field, heart: Section, patient: PhantomPatient, scanner: Scanner, quirks: Quirks) -> None:
    """Paints only where the heart reaches, which is a third of the work."""
    level = heart.plane.from_base_mm / patient.lv_length_mm
    # Fat gathers in the groove between atria and ventricles, and caps the apex.
    extra = quirks.between(0, 1.2) * ramp(level, 0.15, -0.05) + quirks.between(0, 3) * ramp(
        level, quirks.between(0.2, 0.7), 1.05
    )
    fat_mm = patient.fat_mm * (1 + float(extra))
    window = window_around(heart.outline.max(axis=0) > -1.6 * fat_mm - MARGIN_MM)
    heart, patch = heart.crop(window), frames[:, *window].copy()
    if not patch.size:
        return
    plane, left = heart.plane, heart.left
    oblique_mm = PARTIAL_VOLUME * quirks.between(0.4, 1) * scanner.slice_mm * np.minimum(left.slope, 1.6)
    blur_mm = np.sqrt(scanner.blur_mm**2 + oblique_mm**2)
    coarse, fine = quirks.texture(plane, 10), quirks.texture(plane, 2)
    _add_fat(patch, heart, fat_mm, coarse, fine, scanner, quirks)

    # Towards the apex, a slice holds blood or fat as well as muscle.
    wash = quirks.between(0, 0.2) * ramp(level, 0.4, 1) + quirks.rarely(0.15, 0.3) * ramp(coarse, 0, 1.5)
    muscle = scanner.muscle_signal * (1 + quirks.between(0, 0.12) * fine + quirks.between(0, 0.2) * coarse) + wash
    # Outlines run just inside the muscle's visible edge, and leave out the dark line around it.
    visible = heart.outline + (quirks.between(0.5, 1.55) + 0.5 * heart.squeeze) * ramp(heart.left.epicardium, -9, -3)
    paint(patch, visible, muscle, mix(scanner.blur_mm, blur_mm, 0.5))
    _add_right_blood(patch, heart, muscle, scanner, quirks)
    _add_left_blood(patch, heart, muscle, patient, blur_mm, quirks)
    frames[:, *window] = patch


def _add_fat(
    frames: Field, heart: Section, fat_mm: float, coarse: Field, fine: Field, scanner: Scanner, quirks: Quirks
) -> None:
    """The pericardium, any fluid in it, and the fat that fills the heart's grooves around the coronary vessels."""
    blur_mm, plane = scanner.blur_mm, heart.plane
    grooves = merge(heart.left.epicardium, heart.right.cavity + heart.right.wall_mm, quirks.between(3, 22))
    # Fat lies mostly on the RV's side, and the lateral wall often borders the lung.
    share = np.clip(0.45 + 0.45 * coarse - plane.lateral * quirks.between(-0.005, 0.015), 0, 1.6)
    fat = np.maximum(grooves, heart.outline) + fat_mm * share - quirks.between(-0.3, 2)
    sac = fat + quirks.rarely(0.3, 6) * np.clip(0.3 + 0.6 * quirks.texture(plane, 14), -0.3, 1.3)
    signal = scanner.fat_signal * (quirks.between(0.6, 1) + quirks.between(0.03, 0.2) * fine + 0.12 * coarse)
    paint(frames, sac + 1 + quirks.rarely(0.4, 5) * share, signal, blur_mm)
    paint(frames, sac + 1, quirks.between(0, 0.3), blur_mm, quirks.between(0, 1))
    paint(frames, sac - 0.5, quirks.between(0.8, 1.5), blur_mm, ramp(sac - fat, 0, 1))
    paint(frames, fat, signal, blur_mm)
    coronaries = np.minimum(2.5 * (fine - quirks.between(0.9, 2.2)), fat - 1)
    paint(frames, coronaries, quirks.between(0, 0.7), blur_mm)
    paint(frames, heart.outline + quirks.between(1, 2.5), 0.03, blur_mm, quirks.rarely(0.5))


def _blood(heart: Section, near_valve: Field, quirks: Quirks) -> Field:
    """Flow mottles it anew in each frame, and most near the valves."""
    time_mm = 60 * np.arange(len(heart.squeeze), dtype=np.float32)[:, None, None]
    swirl = quirks.between(0.01, 0.08) * quirks.texture(heart.plane, quirks.between(4, 10), drift_mm=time_mm)
    speckle = quirks.between(0, 0.05) * quirks.texture(heart.plane, quirks.between(1.3, 3), drift_mm=time_mm)
    return np.asarray(1 + quirks.between(-0.15, 0.08) * heart.squeeze + (swirl + speckle) * (1 + 1.2 * near_valve))


def _add_right_blood(frames: Field, heart: Section, muscle: Field, scanner: Scanner, quirks: Quirks) -> None:
    plane, right, squeeze = heart.plane, heart.right, heart.squeeze
    level, ventricular = np.minimum(right.level, 1), ramp(right.below_valve_mm, -2, 14)
    blood = quirks.between(0.55, 1.25) * _blood(heart, 1 - ventricular, quirks)
    blood *= np.exp(quirks.between(0, 0.22) * quirks.texture(plane, 13))
    # Fresh blood flares where it enters the slice.
    blood *= 1 + quirks.rarely(0.35, 0.9) * ramp(-plane.inferior + 6 * quirks.texture(plane, 8), 5, 40)

    # Trabeculae line the free wall, and near the apex fill the cavity.
    mesh = quirks.texture(plane, quirks.between(1.2, 2.2), scale=1 - 0.15 * squeeze, drift_mm=-6 * squeeze)
    bundles = quirks.texture(plane, 3, scale=1 - 0.15 * squeeze, drift_mm=-6 * squeeze)
    layer_mm = quirks.between(2, 9) + (quirks.between(0, 14) + quirks.rarely(0.25, 25)) * level
    sparse = quirks.between(0.3, 1.4) - 0.5 * squeeze - 0.7 * level + np.clip(right.cavity / layer_mm, 0, 1.6)
    strands = cover(0.8 * mesh + 0.6 * bundles - sparse, 0.45) * (quirks.between(0.45, 1) * ventricular)
    # Bands of muscle cross it.
    bands = ramp(np.abs(quirks.texture(plane, quirks.between(3.5, 8), drift_mm=-9 * squeeze)), 0.3, 0)
    bands *= ramp(quirks.texture(plane, 6) + 2.5 * level + quirks.between(-2.2, 0), -0.5, 1) * quirks.between(0.2, 0.9)
    blood = mix(blood, muscle, np.maximum(strands, bands * ventricular))

    rough_mm = quirks.between(0, 1.6) * ventricular * (1 + squeeze) * np.maximum(bundles, 0)
    depth = heart.right_cavity - quirks.between(0.3, 1.3) - rough_mm
    # Those on the septum make it look thicker than it is outlined.
    septal_mm = (
        quirks.between(0, 0.35)
        * (heart.left.outer_mm - heart.left.cavity_mm)
        * ventricular
        * np.maximum(0.5 + 0.6 * bundles, 0)
    )
    depth = np.minimum(depth, -heart.left.epicardium - 0.6 - septal_mm)
    paint(frames, depth, blood, scanner.blur_mm * (1 + quirks.between(0, 1) * level))
    # Leaflets, and the atrium's own folds.
    folds = np.minimum(quirks.between(0, 1) - 6 * np.abs(quirks.texture(plane, 11, drift_mm=20 * squeeze)), depth)
    paint(frames, folds, muscle, 1.2 * scanner.blur_mm, quirks.between(0, 0.9) * ramp(right.below_valve_mm, 6, -4))


def _add_left_blood(
    frames: Field, heart: Section, muscle: Field, patient: PhantomPatient, blur_mm: Number, quirks: Quirks
) -> None:
    plane, left, squeeze = heart.plane, heart.left, heart.squeeze
    level, emptied = np.minimum(left.level, 1), np.maximum(left.emptied, 0)
    blood = _blood(heart, ramp(left.below_valve_mm, 25, 0), quirks)
    # Trabeculae spare the base and the septum.
    free_wall, _ = plane.facing(quirks.between(-60, 30))
    trabeculated = np.clip(0.8 + 0.6 * free_wall / (left.cavity_mm + 3), 0, 1.4) * ramp(left.below_valve_mm, 2, 28)
    shrunk, through_mm = np.sqrt(1 - 0.7 * emptied), -5 * squeeze
    mesh = quirks.texture(plane, quirks.between(1.1, 2), scale=shrunk, drift_mm=through_mm)
    bundles = quirks.texture(plane, 2.8, scale=shrunk, drift_mm=through_mm)
    layer_mm = (quirks.between(1.5, 6) + quirks.rarely(0.2, 7)) * (0.6 + level) * trabeculated + 0.2
    sparse = quirks.between(-0.2, 0.9) - 0.7 * emptied + 1.8 * np.maximum(left.cavity / layer_mm, 0)
    strands = cover(0.85 * mesh + 0.5 * bundles - sparse, 0.45) * quirks.between(0.4, 1)
    pool = mix(blood * (1 - quirks.between(0, 0.55) * level**3), muscle, strands)

    for degrees, share in ((quirks.between(285, 345), 1), (quirks.between(35, 95), 1), (quirks.between(-20, 120), 0.6)):
        spindle = 1 - ((level - quirks.between(0.4, 0.58)) / quirks.between(0.26, 0.42)) ** 2
        girth_mm = share * quirks.between(0.5, 1.3) * (3 + 0.25 * patient.wall_mm) * (1 + 0.2 * squeeze) * spindle
        orbit_mm = left.cavity_mm * (quirks.between(0.5, 0.85) + 0.3 * (level - 0.4) + 0.2 * emptied)
        papillary = plane.oval(degrees, orbit_mm, girth_mm, quirks.between(0.7, 1.6))
        paint(pool, papillary + quirks.between(0.3, 1.5) * bundles - 0.4 * mesh, 1.15 * muscle, blur_mm)
    leaflets = 0.4 - np.abs(plane.oval(quirks.between(0, 70), 5, 0.45 * left.cavity_mm, 1.6) + bundles)
    paint(pool, leaflets, muscle, 1.0, quirks.between(0, 0.7) * ramp(np.abs(left.below_valve_mm - 3), 12, 3))

    # In systole the trabeculae close up into a dark layer, which outlines count as cavity.
    packed_mm = (
        (0.08 * patient.wall_mm + (1.8 + 3.6 * level) * emptied)
        * quirks.between(0.3, 1.6)
        * trabeculated
        * np.maximum(0.8 + 0.7 * bundles, 0)
    )
    paint(frames, left.cavity - quirks.between(0.3, 1.2) - packed_mm, pool, blur_mm)

    # The root opens into the outflow tract, and higher up has a wall of its own.
    walled = ramp(left.below_valve_mm - quirks.between(-6, 6), 2, -6)
    paint(frames, left.root + quirks.between(0.8, 3), muscle, blur_mm, walled)
    paint(frames, left.root + 0.4 * bundles, blood * quirks.between(0.7, 1.1), blur_mm, ramp(left.below_valve_mm, 9, 0))
