"""The inner and outer contours of the left ventricle, traced along rays from its axis.

Intensities here are "bloodness": scaled in each slice so that muscle is 0 and blood is 1.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Images
from flwr_cardio.imaging.kmeans import polar
from flwr_cardio.imaging.window import Floats

STEP_MM = 1.25
CAVITY_RADII_MM: Floats = np.arange(1, 37, dtype=np.float64) * STEP_MM
WALL_DEPTHS_MM: Floats = np.arange(21, dtype=np.float64) * STEP_MM
CONTOUR_HARMONICS = 4

CORE_RADIUS_MM = 6.5
BLOOD_QUANTILE = 0.75
MUSCLE_REACH_MM = 40.0
# Of each ray's darkest sample within reach; the darker ones are lung.
MUSCLE_QUANTILE = 0.8
# A slice's levels may stray only so far from the stack's, as shares of the stack's contrast.
MAX_MUSCLE_EXCESS = 0.25
MIN_SLICE_CONTRAST = 0.5

# Blood among trabeculae is grey, and belongs to the cavity: all that is brighter than this counts alike.
FULL_BLOOD = 0.6
BLOOD_THRESHOLD = 0.35
POOL_WEIGHT = 0.6
CAVITY_BEND_COST = 0.16
CAVITY_MARGIN_MM = 0.5
# Trabeculae pack together in systole and look like wall; they make up this share of the apparent contraction.
TRABECULAR_SHARE = 0.1

MIN_WALL_MM = 2.5
WALL_CORE_MM = (2.5, 5.0)
WALL_TOLERANCE = 0.1
MAX_WALL_DEVIATION = 0.6
WALL_WEIGHT = 0.3
WALL_BEND_COST = 0.05
CONSERVATION_WEIGHT = 0.2
# The strongest edge lies this far outside the muscle.
WALL_MARGIN_MM = 0.7

MIN_WALL_CONTRAST = 0.2
# Shares. The outflow tract opens the ring at the base, and the apex may close in systole.
MIN_WALLED_RAYS = 0.6
MIN_WALLED_FRAMES = 0.25


@dataclass(frozen=True)
class LeftVentricle:
    """Contours around `centres`, and the images that they were traced on."""

    centres: Floats
    """(frame, slice, 2): row and column in the window."""
    endocardium_mm: Floats
    """(frame, slice, ray)."""
    epicardium_mm: Floats
    bloodness: Images

    @property
    def present(self) -> NDArray[np.bool_]:
        """(slice,): whether a darker wall surrounds the cavity. Beyond the apex none does."""
        cavity_mm = self.endocardium_mm[..., None] * np.array([0.25, 0.5, 0.75])
        wall_mm = (self.endocardium_mm + self.epicardium_mm)[..., None] / 2
        cavity, wall = (
            polar.sample_rays(self.bloodness, self.centres, radii).mean(axis=3) for radii in (cavity_mm, wall_mm)
        )
        walled = np.mean(cavity - wall > MIN_WALL_CONTRAST, axis=2) > MIN_WALLED_RAYS
        return np.asarray(walled.mean(axis=0) >= MIN_WALLED_FRAMES)


def trace_left_ventricle(images: Images, axis: Floats) -> LeftVentricle:
    """Trace every frame and slice of a window, starting from the (slice, 2) centres of `axis`."""
    centres = np.broadcast_to(axis, (len(images), *axis.shape))
    rays = polar.sample_rays(images, centres, CAVITY_RADII_MM)
    muscle, contrast = _tissue_levels(rays)
    bloodness = (images - muscle) / contrast

    centres = polar.over_time(centres + polar.centre_offset(_trace_endocardium((rays - muscle) / contrast)))
    endocardium = _trace_endocardium(polar.sample_rays(bloodness, centres, CAVITY_RADII_MM))
    wall = _trace_wall(polar.sample_rays(bloodness, centres, endocardium[..., None] + WALL_DEPTHS_MM), endocardium)
    epicardium = polar.smooth(endocardium + wall, CONTOUR_HARMONICS) - WALL_MARGIN_MM

    radius = endocardium.mean(axis=-1, keepdims=True)
    endocardium += TRABECULAR_SHARE * (radius.max(axis=0) - radius)
    return LeftVentricle(centres, endocardium, np.maximum(epicardium, endocardium + MIN_WALL_MM), bloodness)


def _tissue_levels(rays: Images) -> tuple[Images, Images]:
    """The intensity of muscle, and how much brighter blood is; each (slice, 1, 1)."""
    blood = np.quantile(rays[..., CAVITY_RADII_MM < CORE_RADIUS_MM], BLOOD_QUANTILE, axis=(0, 2, 3))
    muscle = np.quantile(rays[..., CAVITY_RADII_MM <= MUSCLE_REACH_MM].min(axis=-1), MUSCLE_QUANTILE, axis=(0, 2))
    usual = np.median(blood - muscle)
    if usual <= 0:
        usual = np.ptp(rays) or 1.0
    muscle = np.minimum(muscle, np.median(muscle) + MAX_MUSCLE_EXCESS * usual)
    contrast = np.maximum(blood - muscle, MIN_SLICE_CONTRAST * usual)
    return muscle[:, None, None].astype(np.float32), contrast[:, None, None].astype(np.float32)


def _trace_endocardium(rays: Images) -> Floats:
    """The loop with blood inside it, a falling edge on it and muscle outside; its hull takes in papillary muscles."""
    rays = rays.clip(0, FULL_BLOOD)
    padded = np.pad(rays, ((0, 0), (0, 0), (0, 0), (1, 3)), mode="edge")
    edge = padded[..., :-4] - padded[..., 2:-2]
    outside = (padded[..., 3:-1] + padded[..., 4:]) / 2
    scores = POOL_WEIGHT * polar.blood_gathered(rays, BLOOD_THRESHOLD) + edge - outside
    radii = CAVITY_RADII_MM[polar.best_loop(polar.with_neighbours(scores), bend_cost=CAVITY_BEND_COST)]
    return np.maximum(polar.smooth(polar.convex(radii), CONTOUR_HARMONICS), STEP_MM) + CAVITY_MARGIN_MM


def _trace_wall(rays: Images, endocardium: Floats) -> Floats:
    """The depth in mm at which rays from the endocardium leave muscle, be it for bright fat and blood or dark lung."""
    first, last = np.searchsorted(WALL_DEPTHS_MM, WALL_CORE_MM)
    muscle = np.median(rays[..., first : last + 1], axis=(0, 2, 3), keepdims=True)
    deviation = np.abs(rays - muscle).clip(max=MAX_WALL_DEVIATION)
    # The first samples still hold the cavity's blood.
    deviation[..., :first] = deviation[..., first, None]
    scores = WALL_WEIGHT * np.cumsum(WALL_TOLERANCE - deviation, axis=-1) + 2 * np.gradient(deviation, axis=-1)
    scores = polar.over_time(scores)
    scores[..., :first] = -np.inf
    wall = WALL_DEPTHS_MM[polar.best_loop(scores, bend_cost=WALL_BEND_COST)]

    # Muscle is incompressible, so its usual area gives the thickness where the outer edge is faint.
    area_over_pi = np.median(wall * (2 * endocardium + wall), axis=(0, 2), keepdims=True)
    radius = endocardium.mean(axis=-1, keepdims=True)
    expected = np.sqrt(radius**2 + area_over_pi) - radius
    scores -= CONSERVATION_WEIGHT * np.abs(WALL_DEPTHS_MM / expected[..., None] - 1)
    return polar.over_time(WALL_DEPTHS_MM[polar.best_loop(scores, bend_cost=WALL_BEND_COST)])
