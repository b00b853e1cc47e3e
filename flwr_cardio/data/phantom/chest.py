"""The organs around the heart, which press close to it and offer a segmenter every kind of decoy.

The numbers inside the functions are a drawing: lengths in mm, angles in degrees, and signals relative to blood's.
"""

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.phantom.canvas import Field, Plane, mix, paint, ramp, window_around
from flwr_cardio.data.phantom.heart import Section
from flwr_cardio.data.phantom.quirks import Quirks
from flwr_cardio.data.phantom.scanner import Scanner

DECOYS = 3


def draw_chest(heart: Section, plane: Plane, scanner: Scanner, quirks: Quirks) -> Field:
    """(frame, row, column)"""
    fullest = int(heart.squeeze.argmin())
    inside = heart.outline[fullest] > 0
    coarse, medium, fine = (quirks.texture(plane, grain_mm) for grain_mm in (9, 3.5, 1.5))
    fat = scanner.fat_signal * (0.9 + 0.06 * medium + quirks.between(0, 0.18) * fine)
    muscle = scanner.muscle_signal * quirks.between(0.6, 1.3) * (1 + quirks.between(0.05, 0.35) * (fine + medium))
    vessels = np.maximum(fine + 0.5 * medium - quirks.between(1.2, 2.2), 0)

    image = quirks.between(0, 0.1) + vessels * quirks.between(0, 0.6)
    paint(image, 9 * (quirks.texture(plane, 16) - 3 + quirks.rarely(0.5, 3)), quirks.between(0.1, 0.9), scanner.blur_mm)
    _add_abdomen(image, plane, inside, fat, muscle, vessels, scanner, quirks)
    _add_chest_wall(image, plane, inside, fat, muscle, coarse, scanner, quirks)

    # The neighbours follow the heart inwards by a pixel or so, and vessels brighten with the pulse.
    near = ramp(heart.outline[fullest], quirks.between(-50, -15), 0) * quirks.between(0, 1.5)
    down, across = np.gradient(image)
    inward_down, inward_across = np.gradient(heart.outline[fullest] / scanner.pixel_mm)
    change = -near * (down * inward_down + across * inward_across) + quirks.between(-0.2, 0.2) * vessels
    frames = image + heart.squeeze * change
    _add_vessels(frames, heart, plane, scanner, quirks)
    return np.asarray(frames, np.float32)


def _extent(along: Field, inside: NDArray[np.bool_], least_mm: float) -> float:
    """How far the heart reaches in one direction."""
    return float(along.max(where=inside, initial=least_mm))


def _add_abdomen(
    image: Field,
    plane: Plane,
    inside: NDArray[np.bool_],
    fat: Field,
    muscle: Field,
    vessels: Field,
    scanner: Scanner,
    quirks: Quirks,
) -> None:
    """The diaphragm, and under it the liver, the stomach and loops of bowel in fat."""
    blur_mm = scanner.blur_mm * quirks.between(1, 1.8)
    along, across = plane.facing(quirks.between(55, 115))
    gap_mm = quirks.between(-1, 8) + quirks.between(0, 20) * ramp(plane.from_base_mm, 20, -20)
    floor_mm = _extent(along, inside, quirks.between(10, 30)) + gap_mm
    depth = along - floor_mm - across**2 / quirks.between(150, 900) + 1.5 * quirks.texture(plane, 10)
    paint(image, depth, muscle, blur_mm)
    paint(image, depth - quirks.between(1, 5), fat * quirks.between(0.4, 1), blur_mm)
    bowel = 5 * (quirks.texture(plane, quirks.between(4, 9)) - quirks.between(-0.3, 1))
    contents = quirks.between(0.1, 0.5) * np.abs(1 + quirks.texture(plane, 5))
    paint(image, np.minimum(bowel, depth - 6), contents, blur_mm)

    edge_mm = quirks.between(-40, 30) + quirks.between(0, 0.7) * plane.from_base_mm
    liver = np.minimum(depth - quirks.between(0, 4), 0.5 * (across - edge_mm) + 0.2 * depth)
    paint(image, liver, quirks.between(0.12, 0.5) + 0.5 * vessels + 0.2 * muscle - 0.05, blur_mm)

    radius_mm = quirks.between(10, 32) * (0.3 + 0.7 * ramp(plane.from_base_mm, -20, 50))
    stomach = plane.oval(quirks.between(30, 90), floor_mm + radius_mm + 6, radius_mm, quirks.between(0.8, 1.8))
    stomach = np.minimum(stomach + 1.5 * quirks.texture(plane, 6), depth)
    paint(image, stomach, 1.2 * muscle, blur_mm)
    contents = quirks.between(0, 1.2) * (1 + quirks.between(0, 0.4) * quirks.texture(plane, 2.5))
    paint(image, stomach - quirks.between(2, 9) + quirks.texture(plane, 2), contents, blur_mm)


def _add_chest_wall(
    image: Field,
    plane: Plane,
    inside: NDArray[np.bool_],
    fat: Field,
    muscle: Field,
    coarse: Field,
    scanner: Scanner,
    quirks: Quirks,
) -> None:
    """It lies against the RV, and curls around the apex."""
    blur_mm = scanner.blur_mm * quirks.between(1, 1.8)
    apical = float(ramp(plane.from_base_mm, 10, 100))
    along, across = plane.facing(quirks.between(170, 220) + quirks.between(0, 40) * apical)
    curl = (across - quirks.between(-25, 25)) ** 2 / (quirks.between(200, 700) * (1 - 0.6 * apical))
    depth = along + curl - _extent(along + curl, inside, quirks.between(12, 30)) - quirks.between(0, 9) + coarse
    pad_mm = quirks.between(-8, 12) + quirks.between(0, 25) * apical + 4 * coarse
    paint(image, np.minimum(depth + pad_mm, 2 * (plane.inferior + 30)), fat * quirks.between(0.5, 1), blur_mm)
    paint(image, depth, muscle, blur_mm)
    rib_phase = (across + 0.4 * plane.from_base_mm + quirks.direction()) * quirks.between(0.14, 0.24)
    ribs = 4 * np.cos(rib_phase) - (depth - 6) ** 2 / 4
    paint(image, ribs + 1.5, fat * quirks.between(0, 0.7), blur_mm)
    paint(image, ribs - 1, quirks.between(0, 0.5), blur_mm)
    muscle_mm = quirks.between(8, 28)
    paint(image, depth - muscle_mm + 2 * coarse, fat, blur_mm)
    paint(image, depth - muscle_mm - quirks.between(4, 30), 0, blur_mm)


def _add_vessels(frames: Field, heart: Section, plane: Plane, scanner: Scanner, quirks: Quirks) -> None:
    """The descending aorta, the vena cava and others: bright, round and pulsing, like a small LV."""
    outer_mm = max(float(heart.left.outer_mm.max()), 25)
    places = [(quirks.between(5, 70), 11.0, 0.8), (quirks.between(95, 130), 10.0, 0.4)]
    places += [(quirks.direction(), quirks.between(2, 12), 0.4) for _ in range(DECOYS)]
    for degrees, typical_mm, persistence in places:
        last_mm = quirks.between(-40, 160 * persistence)
        radius_mm = typical_mm * quirks.between(0.7, 1.4) * float(ramp(plane.from_base_mm - last_mm, 25, 0))
        distance = outer_mm + radius_mm + quirks.between(3, 30) + quirks.between(0, 0.3) * plane.from_base_mm
        depth = plane.oval(degrees, distance, radius_mm - 9 * (radius_mm < 1), quirks.between(0.8, 2.4))
        window = window_around(depth > -8)
        lumen = depth[window] + quirks.between(-0.1, 0.15) * radius_mm * heart.squeeze
        signal = mix(quirks.between(0.5, 1.2), quirks.between(0.5, 1.6), heart.squeeze)
        paint(frames[:, *window], lumen + quirks.between(0, 3), scanner.muscle_signal, scanner.blur_mm)
        paint(frames[:, *window], lumen, signal, scanner.blur_mm)
