"""The right ventricle: the beating blood pool that lies against the left ventricle's wall."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.imaging import polar
from flwr_cardio.imaging.clustering import IN_PLANE
from flwr_cardio.imaging.left_ventricle import LeftVentricle
from flwr_cardio.imaging.localise import beat_amplitude
from flwr_cardio.imaging.window import PIXEL_MM, SIDE, Window

R = dict(thr=0.5, arc=0.5, mot=1.0)


def find_right_ventricle(window: Window, lv: LeftVentricle) -> NDArray[np.bool_]:
    """(frame, slice, row, column) on the window's grid."""
    pixels = np.arange(SIDE, dtype=np.float64)
    outside = lv.epicardium_mm[..., None] + np.arange(3, 25, 3.0)
    centres = lv.centres
    brightness = polar.sample_rays(lv.bloodness, centres, outside).clip(0, 1).mean(axis=(0, 1, 3))
    motion = polar.sample_rays(beat_amplitude(lv.bloodness)[None], centres.mean(0)[None], outside.mean(0)[None]).mean(axis=(0, 1, 3))
    ray = ndimage.gaussian_filter1d(brightness * motion ** R["mot"], 3, mode="wrap").argmax()
    direction = polar.DIRECTIONS[ray]
    near, = polar.fill(centres, [lv.epicardium_mm + 1], pixels, pixels)
    offset = np.indices((SIDE, SIDE)).transpose(1, 2, 0) - centres.mean(0)[:, None, None]
    distance = np.linalg.norm(offset, axis=-1) + 1e-6
    cosine = offset @ direction / distance
    beyond = distance * PIXEL_MM - lv.epicardium_mm.mean(axis=(0, 2))[:, None, None]
    blood = (lv.bloodness > R["thr"]) & ~near & window.in_view & (cosine > -0.1) & (beyond < 50)
    core = _erode(blood)
    labels, count = ndimage.label(core.reshape(-1, SIDE, SIDE), IN_PLANE)
    labels = labels.reshape(core.shape)
    seeds = labels * ((cosine > R["arc"]) & (beyond < 12))
    chosen = np.zeros(count + 1, bool)
    for plane in seeds.reshape(-1, SIDE * SIDE):
        found = plane[plane > 0]
        if found.size:
            chosen[np.bincount(found).argmax()] = True
    return ~_erode(_erode(~chosen[labels])) & (blood | ~_erode(~chosen[labels])) & window.in_view


def _erode(m):
    out = m.copy()
    out[..., 1:, :] &= m[..., :-1, :]
    out[..., :-1, :] &= m[..., 1:, :]
    out[..., 1:] &= m[..., :-1]
    out[..., :-1] &= m[..., 1:]
    return out
