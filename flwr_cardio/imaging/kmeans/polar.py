"""Closed contours as a radius for each ray from a centre. Every function works on all frames and slices at once."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.data.study import Images
from flwr_cardio.imaging.window import PIXEL_MM, Floats

RAYS = 36
FILL_RAYS = 180
ANGLES = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)
DIRECTIONS = np.column_stack([np.sin(ANGLES), np.cos(ANGLES)])
"""(ray, 2): unit steps in row and column."""
SMOOTHING_CYCLES = 0.03
SLICE_COUPLING = 0.15
# Both apply to the darkness that a ray has crossed, summed over its steps.
SHADOWING = 2.0
DARK_COST = 0.5

Real = TypeVar("Real", np.float32, np.float64)


def sample_rays(images: Images, centres: Floats, radii_mm: Floats) -> Images:
    """Interpolate (frame, slice, row, column) at radii that broadcast to (frame, slice, ray, step)."""
    height, width = images.shape[2:]
    reach = (radii_mm / PIXEL_MM).astype(np.float32)
    origins, directions = centres.astype(np.float32), DIRECTIONS.astype(np.float32)
    row, column = (
        (origins[..., axis, None, None] + directions[:, axis, None] * reach).clip(0, size - 1.001)
        for axis, size in enumerate((height, width))
    )
    top, left = np.floor(row), np.floor(column)
    corner = (top * width + left).astype(np.intp) + _plane_starts(centres, height * width)
    pixels, down, across = images.ravel(), row - top, column - left
    upper = pixels[corner] * (1 - across) + pixels[1:][corner] * across
    lower = pixels[width:][corner] * (1 - across) + pixels[width + 1 :][corner] * across
    samples: Images = upper + (lower - upper) * down
    return samples


def blood_gathered(rays: Images, threshold: float) -> Images:
    """For each step of (..., step) rays, how well the stretch up to it passes for one pool of blood.

    Samples above `threshold` count for it and the others against it. Brightness beyond a dark stretch counts for less,
    since it is more likely fat or the other ventricle than blood behind a papillary muscle.
    """
    excess = rays - np.float32(threshold)
    darkness = np.cumsum((-excess).clip(min=0), axis=-1)
    return np.asarray(np.cumsum(excess.clip(min=0) * np.exp(-SHADOWING * darkness), axis=-1) - DARK_COST * darkness)


def best_loop(scores: Images, *, bend_cost: float, max_jump: int = 2) -> NDArray[np.intp]:
    """The step on each ray of (..., ray, step) that gives the best smooth loop, by dynamic programming.

    Moving n steps from one ray to the next costs `bend_cost` n^2. The path runs half a turn beyond both ends, which
    closes it in practice without trying every start.
    """
    lead, steps = RAYS // 2, scores.shape[-1]
    by_ray = np.moveaxis(scores.reshape(-1, RAYS, steps), 0, -1)
    totals = by_ray.take(np.arange(-lead, RAYS + lead), axis=0, mode="wrap")
    totals = np.pad(totals, ((0, 0), (max_jump, max_jump), (0, 0)), constant_values=-np.inf)
    jumps = np.arange(-max_jump, max_jump + 1)
    costs = (bend_cost * jumps**2).astype(np.float32)
    for before, total in pairwise(totals):
        total[max_jump:-max_jump] += np.max([before[at : at + steps] - cost for at, cost in enumerate(costs)], axis=0)
    path = [totals[-1].argmax(axis=0)]
    for total in totals[-2 : lead - 1 : -1]:
        options = np.take_along_axis(total, path[-1] + jumps[:, None], axis=0) - costs[:, None]
        path.append(path[-1] + jumps[options.argmax(axis=0)])
    loops: NDArray[np.intp] = np.stack(path[::-1][:RAYS], axis=-1) - max_jump
    return loops.reshape(scores.shape[:-1])


def over_time(values: NDArray[Real]) -> NDArray[Real]:
    """Smooth (frame, ...) values around the cycle."""
    frames = len(values)
    kernel = ndimage.gaussian_filter1d(np.eye(frames, dtype=values.dtype), SMOOTHING_CYCLES * frames, mode="wrap")
    return np.tensordot(kernel, values, axes=1)


def with_neighbours(scores: Images) -> Images:
    """Blend (frame, slice, ...) scores with those of the adjacent frames and slices, whose contours are alike."""
    weights = [SLICE_COUPLING, 1 - 2 * SLICE_COUPLING, SLICE_COUPLING]
    kernel = ndimage.correlate1d(np.eye(scores.shape[1], dtype=np.float32), weights, axis=0, mode="nearest")
    return over_time(np.reshape(kernel @ scores.reshape(*scores.shape[:2], -1), scores.shape))


def convex(radii: Floats) -> Floats:
    """Nearly the convex hull of (..., ray) contours: each radius is pushed out to the chords that pass it."""
    for gap in (1, 2, 4, 3, 2, 1):
        before, after = np.roll(radii, gap, axis=-1), np.roll(radii, -gap, axis=-1)
        radii = np.maximum(radii, 2 * before * after * np.cos(ANGLES[gap]) / (before + after))
    return radii


def smooth(radii: Floats, harmonics: int) -> Floats:
    """Keep only the lowest harmonics of (..., ray) contours."""
    return np.fft.irfft(np.fft.rfft(radii)[..., : harmonics + 1], RAYS)


def centre_offset(radii_mm: Floats) -> Floats:
    """(..., 2): from the rays' origin to the centroid of each contour, in the window's pixels."""
    return np.asarray(2 / 3 * radii_mm**3 @ DIRECTIONS / (radii_mm**2).sum(axis=-1, keepdims=True) / PIXEL_MM)


def fill(centres: Floats, contours_mm: Sequence[Floats], rows: Floats, columns: Floats) -> list[NDArray[np.bool_]]:
    """The inside of each (frame, slice, ray) contour, on the grid whose `rows` and `columns` are window positions."""
    down = (rows[:, None] - centres[..., 0, None, None]).astype(np.float32)
    across = (columns - centres[..., 1, None, None]).astype(np.float32)
    squared_distance = down**2 + across**2
    fine_angles = np.linspace(-np.pi, np.pi, FILL_RAYS + 1)
    refine = np.array([np.interp(fine_angles, ANGLES, ray, period=2 * np.pi) for ray in np.eye(RAYS)])
    nearest = (np.arctan2(down, across) * (FILL_RAYS / (2 * np.pi)) + (FILL_RAYS + 1) / 2).astype(np.intp)
    nearest += _plane_starts(centres, len(fine_angles))
    return [
        squared_distance < np.square(radii_mm @ refine / PIXEL_MM, dtype=np.float32).ravel()[nearest]
        for radii_mm in contours_mm
    ]


def _plane_starts(centres: Floats, plane_size: int) -> NDArray[np.intp]:
    """(frame, slice, 1, 1): where each plane begins in a flattened array."""
    return np.arange(centres[..., 0].size).reshape(*centres.shape[:2], 1, 1) * plane_size
