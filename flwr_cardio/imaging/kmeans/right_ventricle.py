"""The right ventricle: the crescent of blood that lies against the left ventricle's wall and empties with it."""

import numpy as np
from scipy import ndimage

from flwr_cardio.imaging.kmeans import polar
from flwr_cardio.imaging.kmeans.left_ventricle import LeftVentricle
from flwr_cardio.imaging.window import Floats

DEPTHS_MM = np.arange(23) * 2.5
NEAR_DEPTHS_MM = np.arange(2.0, 30.0, 2.0)
DIRECTION_BLUR_RAYS = 3.0
# Rays further than this from the ventricle's middle pay for each step, and those beyond the limit are left out.
HALF_ARC_DEGREES = 60.0
COST_PER_DEGREE = 0.01
ARC_LIMIT_DEGREES = 110.0

# The ventricle's blood has a level of its own, since it is nearer the coil and flows differently.
LEVEL_ARC_DEGREES = 35.0
LEVEL_DEPTHS_MM = (2.5, 12.5)
LEVEL_QUANTILE = 0.75
LEVEL_RANGE = (0.4, 2.0)
# On the scale where that level is 1.
BLOOD_THRESHOLD = 0.43
FULL_BLOOD = 0.7
FAT = 1.5

BEND_COST = 0.02
MAX_JUMP = 4
MARGIN_MM = 1.5


def trace_right_ventricle(lv: LeftVentricle) -> Floats:
    """(frame, slice, ray): the free wall's distance in mm from `lv.centres`; the epicardium's if there is none."""
    cavity = np.square(lv.endocardium_mm).sum(axis=(1, 2))
    fullest, emptiest = int(cavity.argmax()), int(cavity.argmin())
    away = np.abs(np.angle(np.exp(1j * (polar.ANGLES - _direction(lv, fullest, emptiest))), deg=True))

    rays = polar.sample_rays(lv.bloodness, lv.centres, lv.epicardium_mm[..., None] + DEPTHS_MM)
    core = rays[fullest][:, away < LEVEL_ARC_DEGREES, slice(*np.searchsorted(DEPTHS_MM, LEVEL_DEPTHS_MM))]
    rays /= np.clip(np.quantile(core, LEVEL_QUANTILE), *LEVEL_RANGE)
    rays = np.where(rays > FAT, 0, rays.clip(0, FULL_BLOOD))
    # The first sample straddles the epicardium, and says nothing either way.
    rays[..., 0] = BLOOD_THRESHOLD

    scores = polar.blood_gathered(rays, BLOOD_THRESHOLD) - np.gradient(rays, axis=-1)
    scores -= np.outer(COST_PER_DEGREE * (away - HALF_ARC_DEGREES).clip(min=0), np.arange(len(DEPTHS_MM)))
    depth = DEPTHS_MM[polar.best_loop(polar.with_neighbours(scores), bend_cost=BEND_COST, max_jump=MAX_JUMP)]
    return lv.epicardium_mm + np.where((depth > DEPTHS_MM[1]) & (away < ARC_LIMIT_DEGREES), depth + MARGIN_MM, 0)


def _direction(lv: LeftVentricle, fullest: int, emptiest: int) -> float:
    """The angle at which the wall's surroundings are bright in diastole and darken in systole, as fat does not."""
    near_mm = lv.epicardium_mm[[fullest], ..., None] + NEAR_DEPTHS_MM
    full, empty = (
        polar.sample_rays(lv.bloodness[[frame]], lv.centres[[fullest]], near_mm).clip(0, 1).mean(axis=(0, 1, 3))
        for frame in (fullest, emptiest)
    )
    evidence = full * np.sqrt((full - empty).clip(min=0))
    return float(polar.ANGLES[ndimage.gaussian_filter1d(evidence, DIRECTION_BLUR_RAYS, mode="wrap").argmax()])
