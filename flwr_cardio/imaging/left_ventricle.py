"""The inner and outer contours of the left ventricle, traced along rays from its axis."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from flwr_cardio.data.study import Images
from flwr_cardio.imaging import polar
from flwr_cardio.imaging.clustering import Floats, kmeans
from flwr_cardio.imaging.polar import STEP_MM

CAVITY_RADII_MM = np.arange(1, 37) * STEP_MM
WALL_DEPTHS_MM = np.arange(0, 21) * STEP_MM
P = dict(thr=0.45, dark=0.5, edge=1.0, reg=0.3, bend=0.05, ts=0.025, passes=2, grow=0.5, ring=0.5, cross=1.0, wreg=0.3, wtol=0.2, wbend=0.1, wdark=2.0, wts=0.04, harm=4, wedge=1.0, ss=0.0, wss=0.0, bq=0.75, cons=0.5, top=1.0)


@dataclass(frozen=True)
class LeftVentricle:
    """Contours around `centres`, and the images on the scale that traced them."""

    centres: Floats
    """(frame, slice, 2): row and column in the window."""
    endocardium_mm: Floats
    """(frame, slice, ray)."""
    epicardium_mm: Floats
    bloodness: Images
    """The window's images, scaled in each slice so that muscle is 0 and blood is 1."""


def trace_left_ventricle(images: Images, axis: Floats) -> LeftVentricle:
    """Trace every frame and slice of a window, starting from the (slice, 2) centres of `axis`."""
    centres = np.broadcast_to(axis, (len(images), *axis.shape))
    rays = polar.sample_rays(images, centres, CAVITY_RADII_MM)
    muscle, blood = _tissue_levels(rays)
    bloodness = (images - muscle) / (blood - muscle)
    endocardium = _trace_endocardium((rays - muscle) / (blood - muscle))
    for _ in range(P["passes"] - 1):
        centres = _over_time(centres + polar.centre_offset(endocardium), 0.05)
        endocardium = _trace_endocardium(polar.sample_rays(bloodness, centres, CAVITY_RADII_MM))
    wall = _trace_wall(polar.sample_rays(bloodness, centres, endocardium[..., None] + WALL_DEPTHS_MM), endocardium)
    return LeftVentricle(centres, endocardium, polar.smooth(endocardium + wall, 4), bloodness)


def _tissue_levels(rays: Images) -> tuple[Images, Images]:
    """The intensities of muscle and of blood, each (slice, 1, 1)."""
    blood = np.quantile(rays[..., :5], P["bq"], axis=(0, 2, 3))
    darkest = rays[..., :32].min(axis=-1)
    muscle = np.quantile(darkest, 0.7, axis=(0, 2))
    muscle = np.minimum(muscle, np.median(muscle) * 1.0 + 0.1 * (np.median(blood) - np.median(muscle)))
    blood = np.maximum(blood, muscle + 0.5 * np.median(blood - muscle) + 1e-6)
    return muscle[:, None, None].astype(np.float32), blood[:, None, None].astype(np.float32)


def _trace_endocardium(rays: Images) -> Floats:
    rays = rays.clip(0, P["top"])
    gain = rays - P["thr"]
    darkness = np.cumsum((-gain).clip(min=0), axis=-1)
    gain = np.where(gain > 0, gain * np.exp(-P["cross"] * darkness), gain * P["dark"])
    padded = np.pad(rays, ((0, 0),) * 3 + ((1, 3),), mode="edge")
    edge = padded[..., :-4] - padded[..., 2:-2]
    ring = (padded[..., 3:-1] + padded[..., 4:]) / 2
    scores = P["reg"] * np.cumsum(gain, axis=-1) + P["edge"] * edge - P["ring"] * ring
    radii = CAVITY_RADII_MM[polar.best_loop(_over_time(scores, P["ts"]), P["bend"])]
    return _over_time(polar.smooth(polar.convex(radii), P["harm"]), 0.02) + P["grow"]


def _trace_wall(rays: Images, endocardium: Floats) -> Floats:
    level = np.median(rays[..., 2:5], axis=(0, 2, 3), keepdims=True)
    deviation = rays - level
    deviation = np.maximum(deviation, -P["wdark"] * deviation).clip(max=0.6)
    deviation[..., :2] = deviation[..., 2:3]
    edge = np.gradient(deviation, axis=-1) * 2
    scores = P["wreg"] * np.cumsum(P["wtol"] / 2 - deviation, axis=-1) + P["wedge"] * edge
    scores[..., :2] -= 1
    wall = WALL_DEPTHS_MM[polar.best_loop(_over_time(scores, P["wts"]), P["wbend"])]
    return _over_time(wall, 0.03)


def _over_time(values, width_cycles: float):
    frames = len(values)
    kernel = ndimage.gaussian_filter1d(np.eye(frames, dtype=values.dtype), width_cycles * frames, mode="wrap")
    return np.tensordot(kernel, values, axes=1)
