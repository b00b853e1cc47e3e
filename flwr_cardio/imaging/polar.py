"""Closed contours as a radius for each ray from a centre. Every function works on all frames and slices at once."""

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Images
from flwr_cardio.imaging.clustering import Floats
from flwr_cardio.imaging.window import PIXEL_MM

RAYS = 36
STEP_MM = 1.25
ANGLES = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)
DIRECTIONS = np.column_stack([np.sin(ANGLES), np.cos(ANGLES)])
"""(ray, 2): unit steps in row and column."""


def sample_rays(images: Images, centres: Floats, radii_mm: Floats) -> Images:
    """Interpolate (frame, slice, row, column) at radii that broadcast to (frame, slice, ray, step)."""
    frames, slices, height, width = images.shape
    reach = (radii_mm / PIXEL_MM).astype(np.float32)
    origins, directions = centres.astype(np.float32), DIRECTIONS.astype(np.float32)
    row, column = (
        (origins[..., axis, None, None] + directions[:, axis, None] * reach).clip(0, size - 1.001)
        for axis, size in enumerate((height, width))
    )
    top, left = np.floor(row), np.floor(column)
    corner = (top * width + left).astype(np.intp) + np.arange(frames * slices).reshape(frames, slices, 1, 1) * (
        height * width
    )
    pixels, down, across = images.ravel(), row - top, column - left
    upper = pixels[corner] * (1 - across) + pixels[1:][corner] * across
    lower = pixels[width:][corner] * (1 - across) + pixels[width + 1 :][corner] * across
    samples: Images = upper + (lower - upper) * down
    return samples


def best_loop(scores: Images, bend_cost: float) -> NDArray[np.intp]:
    """The step on each ray of (..., ray, step) that gives the best smooth loop, by dynamic programming.

    The path runs half a turn beyond both ends, which closes it in practice without trying every start.
    """
    lead = RAYS // 2
    by_ray = np.moveaxis(scores.reshape(-1, *scores.shape[-2:]), 0, -1)
    totals = by_ray.take(np.arange(-lead, RAYS + lead), axis=0, mode="wrap")
    _, steps, loops = totals.shape
    totals = np.pad(totals, ((0, 0), (2, 2), (0, 0)), constant_values=-np.inf)
    shifts = np.arange(-2, 3)
    costs = (bend_cost * shifts**2).astype(np.float32)
    for before, total in zip(totals[:-1], totals[1:], strict=True):
        total[2:-2] += np.max([before[start : start + steps] - cost for start, cost in enumerate(costs)], axis=0)
    path = [totals[-1].argmax(axis=0)]
    for total in totals[-2 : lead - 1 : -1]:
        options = total[path[-1] + shifts[:, None], np.arange(loops)] - costs[:, None]
        path.append(path[-1] + shifts[options.argmax(axis=0)])
    return (np.array(path[::-1][:RAYS]).T - 2).reshape(scores.shape[:-1])


def convex(radii: Floats) -> Floats:
    """The convex hull of (..., ray) contours: each radius is pushed out to the chords that pass it."""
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


def fill(centres: Floats, contours_mm: list[Floats], rows: Floats, columns: Floats) -> list[NDArray[np.bool_]]:
    """The inside of each (frame, slice, ray) contour, on the grid whose `rows` and `columns` are window positions."""
    down = (rows[:, None] - centres[..., 0, None, None]).astype(np.float32)
    across = (columns - centres[..., 1, None, None]).astype(np.float32)
    squared_distance = down**2 + across**2
    fine = 4 * RAYS
    # Rays are counted from the opposite direction, where arctan2 starts.
    ray = (np.arctan2(down, across) * (fine / (2 * np.pi)) + (fine + 1) / 2).astype(np.intp)
    ray += np.arange(centres[..., 0].size).reshape(*centres.shape[:2], 1, 1) * (fine + 1)
    insides = []
    for radii_mm in contours_mm:
        radii = np.fft.irfft(np.fft.rfft(radii_mm / PIXEL_MM), fine) * (fine / RAYS)
        from_opposite = radii.take(np.arange(fine + 1) + fine // 2, axis=-1, mode="wrap").astype(np.float32)
        insides.append(squared_distance < np.square(from_opposite).ravel()[ray])
    return insides
