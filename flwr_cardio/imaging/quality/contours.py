"""Whether there is one left ventricle, in a closed wall."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.data.study import Structure
from flwr_cardio.imaging.quality import problems
from flwr_cardio.imaging.quality.problems import Problem
from flwr_cardio.imaging.quality.scene import Scene

# A second cavity's area over the first's, in a frame's slices together.
SECOND_CAVITY = 0.15
# The correlation with the LV, over several slices and both phases, that nothing else in a chest reaches.
LOOK_ALIKE = 0.8
# Of the cavity's border, in the slice where most of it has no wall.
OPEN_BORDER = 0.15
# Papillary muscles and partial volume leave small cavities with uncertain borders.
LEAST_CAVITY_MM2 = 300
OUTFLOW_MM = 15
RAYS = 24
RAY_STEP_MM = 1.0
# How far on each side of the cavity's contour a wall is sought.
WALL_REACH_MM = (-3, 8)
# Between muscle at 0 and blood at 1: the darkest point of a wall that is not there.
BRIGHT_WALL = 0.55
GAP_RAYS = 3
# A share of a sum of squares that rounding alone can leave.
FLAT = 1e-12


def contour_problems(scene: Scene) -> Iterator[Problem]:
    if not len(scene.middle_slices):
        return
    if second_cavity(scene) > SECOND_CAVITY or look_alike(scene) > LOOK_ALIKE:
        yield problems.TWO_LVS
    if open_border(scene) > OPEN_BORDER or wall_brightness(scene) > BRIGHT_WALL:
        yield problems.BROKEN_RING


def second_cavity(scene: Scene) -> float:
    """In the worst frame: the area of each slice's second largest cavity, over that of its largest."""
    within_slice = np.zeros((3, 3, 3), bool)
    within_slice[1] = True
    worst = 0.0
    for cavity in scene.heart == Structure.LV:
        labels, count = ndimage.label(cavity, within_slice)
        if count > np.count_nonzero(cavity.any(axis=(1, 2))):
            sizes = [np.sort(np.bincount(plane[plane > 0], minlength=2))[-2:] for plane in labels]
            second, first = np.sum(sizes, axis=0)
            worst = max(worst, second / first)
    return worst


def look_alike(scene: Scene) -> float:
    """A segmenter outlines one LV, so a second is sought in the images: the best match outside the first."""
    slices = scene.middle_slices[:: max(1, len(scene.middle_slices) // 3)]
    images = scene.in_blocks(scene.study.images[np.array(scene.extremes)[:, None], slices])
    inside = (scene.masks[scene.function.end_diastole, slices] >= Structure.MYOCARDIUM).any(axis=0)
    boxes = ndimage.find_objects((scene.in_blocks(inside.astype(np.float32)) > 0).astype(np.uint8))
    if not boxes:
        return 0
    ((rows, columns),) = boxes
    planes = images.reshape(-1, *images.shape[2:]).astype(np.float64)
    matches = np.mean([correlation_with(plane, plane[rows, columns]) for plane in planes], axis=0)
    down, across = np.ogrid[: matches.shape[0], : matches.shape[1]]
    apart = np.hypot(
        (down - rows.start) / (rows.stop - rows.start), (across - columns.start) / (columns.stop - columns.start)
    )
    return float(matches[apart > 0.7].max(initial=0))


def correlation_with(image: NDArray[np.float64], template: NDArray[np.float64]) -> NDArray[np.float64]:
    """Pearson's, at each place where the template fits, and 0 where either is flat.

    scikit-image's `match_template` does the same, but its imports would be a fifth of the time that `predict` takes.
    """
    windows, centred = sliding_window_view(image - image.mean(), template.shape), template - template.mean()
    squares = np.einsum("ijkl,ijkl->ij", windows, windows)
    spread = squares - windows.sum(axis=(2, 3)) ** 2 / template.size
    norms = np.sqrt(np.where(spread > FLAT * squares, spread, 0) * np.square(centred).sum())
    products = np.einsum("ijkl,kl->ij", windows, centred)
    return np.asarray(np.divide(products, norms, out=np.zeros_like(norms), where=norms > 0))


def open_border(scene: Scene) -> float:
    """The wall opens into the outflow tract, so the most basal cavity of each frame does not count."""
    slices = scene.middle_slices
    heart = scene.heart[:, slices]
    cavity, outside = heart == Structure.LV, heart < Structure.MYOCARDIUM
    rim = np.zeros_like(cavity)
    for axis in (2, 3):
        rim |= np.roll(cavity, 1, axis) | np.roll(cavity, -1, axis)
    rim &= ~cavity
    shares = np.count_nonzero(rim & outside, axis=(2, 3)) / np.count_nonzero(rim, axis=(2, 3)).clip(min=1)
    areas = scene.areas[Structure.LV]
    below_base = np.cumsum((areas[:, scene.from_base] > 0) * scene.depths[scene.from_base], axis=1)
    below_base = below_base[:, np.argsort(scene.from_base)]
    judged = (areas > LEAST_CAVITY_MM2) & (below_base > np.maximum(OUTFLOW_MM, scene.depths))
    return float((shares * judged[:, slices]).max())


def wall_brightness(scene: Scene) -> float:
    """A network draws a closed wall even where the images show none, so they are searched along rays.

    The value is that of the brightest stretch of wall, as the median over the middle slices at both phases.
    """
    directions = np.exp(2j * np.pi * np.arange(RAYS) / RAYS)
    darkest = []
    for frame, index in product(scene.extremes, scene.middle_slices):
        image, mask = scene.study.images[frame, index], scene.masks[frame, index]
        cavity, wall = mask == Structure.LV, mask == Structure.MYOCARDIUM
        area = scene.areas[Structure.LV][frame, index]
        if area < LEAST_CAVITY_MM2 or not wall.any():
            continue
        radii = np.arange(0, 2 * np.sqrt(area / np.pi) + WALL_REACH_MM[1], RAY_STEP_MM)
        offsets = np.outer(directions, radii)
        points = np.argwhere(cavity).mean(axis=0)[:, None, None]
        points = points + np.array([offsets.imag, offsets.real]) / scene.pixel_mm[:, None, None]
        beyond = radii - RAY_STEP_MM * ndimage.map_coordinates(cavity, points, order=0).sum(axis=1, keepdims=True)
        near = (WALL_REACH_MM[0] <= beyond) & (beyond <= WALL_REACH_MM[1])
        rays = ndimage.map_coordinates(image, points, order=1, mode="nearest")
        muscle, blood = np.quantile(image[wall], 0.25), np.median(image[cavity])
        dips = rays.min(axis=1, where=near, initial=blood)
        darkest.append((dips - muscle) / (blood - muscle) if blood > muscle else np.zeros(RAYS))
    if not darkest:
        return 0
    return float(ndimage.minimum_filter1d(np.median(darkest, axis=0), GAP_RAYS, mode="wrap").max())
