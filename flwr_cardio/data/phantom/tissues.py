"""The signal of each tissue, relative to blood's, and where the organs lie around the heart.

The numbers inside the functions are a drawing, chosen by eye: positions and radii in mm, and strengths of texture.
"""

from dataclasses import dataclass

import numpy as np

from flwr_cardio.data.phantom.canvas import Field, Plane, paint, window_around
from flwr_cardio.data.phantom.heart import RV_WALL_MM, Section
from flwr_cardio.data.phantom.scanner import Scanner

LUNG_SIGNAL = 0.06
LIVER_SIGNAL = 0.34
STOMACH_SIGNAL = 0.75
RIB_RADIANS_PER_MM = 0.18
AORTA_RADIUS_MM = 10.5
AORTA_WALL_MM = 2.5
# Relative gain in radius at the peak of the pulse.
AORTA_DISTENSION = 0.13
# Beyond this distance from an outline, its blur is invisible.
BLUR_MARGIN_MM = 4.0


@dataclass(frozen=True, eq=False)
class Textures:
    """Smooth noise of unit variance, each (row, column)."""

    coarse: Field
    fine: Field


@dataclass(frozen=True)
class Chest:
    """How far the heart reaches from the LV's axis, in mm. Its neighbours keep just clear of that."""

    front_mm: float
    back_mm: float
    floor_mm: float

    @classmethod
    def around(cls, heart: Section, plane: Plane) -> "Chest":
        inside = heart.outline.max(axis=0) > 0
        lateral, inferior = plane.lateral[inside], plane.inferior[inside]
        return cls(float(-lateral.min()), float(lateral.max()), float(inferior.max()))


def draw_chest(chest: Chest, plane: Plane, textures: Textures, scanner: Scanner) -> Field:
    """All that stands still, (row, column)."""
    coarse, fine, blur_mm = textures.coarse, textures.fine, scanner.blur_mm
    fat = scanner.fat_signal * (0.88 + 0.05 * coarse + 0.05 * fine)
    muscle = scanner.muscle_signal * (0.85 + 0.1 * fine)
    vessels = np.maximum(fine + 0.3 * coarse - 1.3, 0)
    image = LUNG_SIGNAL + 0.018 * coarse + 0.16 * vessels

    # The diaphragm rises into the slices nearer the apex.
    dome_mm = chest.floor_mm - 8 - 0.16 * plane.from_base_mm
    abdomen = plane.ellipse((-25, dome_mm + 85), (135, 85)) + 1.5 * coarse
    paint(image, abdomen, muscle, blur_mm)
    paint(image, abdomen - 3, 0.75 * fat, blur_mm)
    liver = plane.ellipse((-52, dome_mm + 62), (80, 72)) + 2 * coarse
    paint(image, np.minimum(liver, abdomen - 2), LIVER_SIGNAL + 0.018 * (coarse + fine) + 0.16 * vessels, blur_mm)
    stomach = plane.ellipse((48, dome_mm + 44), (22 + 0.12 * plane.from_base_mm, 22)) + 2.5 * coarse
    paint(image, stomach, 1.2 * muscle, blur_mm)
    paint(image, stomach - 6 + fine, STOMACH_SIGNAL + 0.1 * coarse, 1.5 * blur_mm)

    front_mm = chest.front_mm - 0.12 * plane.from_base_mm
    wall = 0.8 * coarse - plane.ellipse((105 - front_mm, 22), (108, 140))
    fat_pad = plane.ellipse((-chest.front_mm, 22), (0.8 * chest.front_mm, 46)) + 2.5 * coarse
    paint(image, np.minimum(fat_pad, -abdomen), fat * (0.68 + 0.06 * fine), 1.5 * blur_mm)
    paint(image, wall, muscle, blur_mm)
    ribs = 4 * np.cos((plane.inferior + 0.4 * plane.from_base_mm) * RIB_RADIANS_PER_MM) - (wall - 6) ** 2 / 3
    paint(image, ribs, 0.45 * fat, 1.5 * blur_mm)
    paint(image, wall - 14 + coarse, fat, blur_mm)
    paint(image, wall - 27, 0, blur_mm)
    return image


def add_aorta(frames: Field, chest: Chest, plane: Plane, squeeze: Field, scanner: Scanner) -> None:
    """The descending aorta: bright, round and pulsing, and so a decoy for anything that seeks the LV."""
    centre = (chest.back_mm + 17 + 0.06 * plane.from_base_mm, 8 + 0.1 * plane.from_base_mm)
    depth = plane.ellipse(centre, (AORTA_RADIUS_MM, 1.15 * AORTA_RADIUS_MM))
    window = window_around(depth > -AORTA_WALL_MM - 2 * BLUR_MARGIN_MM)
    pulse = squeeze[:, None, None]
    lumen = depth[window] + AORTA_DISTENSION * AORTA_RADIUS_MM * pulse
    patch = frames[:, *window]
    paint(patch, lumen + AORTA_WALL_MM, 1.3 * scanner.muscle_signal, scanner.blur_mm)
    paint(patch, lumen, 0.85 + 0.2 * pulse, scanner.blur_mm)


def add_heart(frames: Field, heart: Section, fat_mm: float, textures: Textures, scanner: Scanner) -> None:
    coarse, fine, blur_mm = textures.coarse, textures.fine, scanner.blur_mm
    muscle = scanner.muscle_signal * (1 + 0.05 * fine)
    blood = 0.97 + 0.05 * coarse + 0.03 * fine
    # Trabeculae roughen the blood's edge, and only inwards: contours are drawn around them.
    trabeculae_mm = np.maximum(fine, 0)

    fat_depth_mm = fat_mm * np.clip(0.6 + 0.6 * coarse, 0, 1.5)
    outline = heart.outline
    paint(frames, outline + fat_depth_mm - 1, scanner.fat_signal * (0.85 + 0.06 * fine), blur_mm)
    paint(frames, outline, muscle, blur_mm)
    rv_blood = np.minimum(heart.rv - 0.4 * RV_WALL_MM * trabeculae_mm, -heart.epicardium)
    paint(frames, rv_blood, 0.93 * blood - 0.09 * trabeculae_mm, blur_mm)
    lv_blood = np.minimum(heart.cavity - 1.1 * trabeculae_mm, 0.9 * fine - heart.papillary)
    paint(frames, lv_blood, blood, blur_mm)
