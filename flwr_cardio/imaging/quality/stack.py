"""Whether the slices cover the heart, once each and in order."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flwr_cardio.data.study import Images, Structure
from flwr_cardio.imaging.masks.outlines import MIN_SLICES_OF_WHOLE_HEART
from flwr_cardio.imaging.measures import Floats
from flwr_cardio.imaging.quality import problems
from flwr_cardio.imaging.quality.problems import Problem
from flwr_cardio.imaging.quality.scene import Scene

# A third of an adult's left ventricle.
MIN_STACK_MM = 30
# A slice that stands for this many usual depths borders on a gap.
GAP_DEPTHS = 1.4
# Of the usual contrast, for a slice to count as blank.
BLANK_CONTRAST = 0.05
# Of the difference between adjacent slices, under which two slices are one.
SAME_SLICE = 0.1
LEAST_DIFFERENCE = 0.01
# How much of the path through the slices another order must save. Breath-holds of unequal depth account for less.
BETTER_ORDER_MM = 3.4
# Slices are compared twice: with the chest around the heart, and with little but the heart, which breathing shifts.
CHEST_MM = 40.0
HEART_MM = 15.0
# The first slice's area at end-systole over the greatest slice's.
WHOLE_WALL = 0.87
WHOLE_RV = 0.92
MOST_OF_WALL = 0.7
# In `Scene.slenderness`.
STUBBY = 0.54
SLENDER = 0.76
# The last cavity's area over the widest: where the stack ends with it, and where only the contours do.
OPEN_APEX = 0.42
BLUNT_APEX = 0.65
# How much of the LV's and the RV's outline may run along the image's edge, in any one slice.
LV_EDGE_MM = 12
RV_EDGE_MM = 20


def stack_problems(scene: Scene) -> Iterator[Problem]:
    slices = scene.lv_slices
    if scene.study.lost or scene.depths[slices].max(initial=0) > GAP_DEPTHS * np.median(scene.depths):
        yield problems.LOST_SLICES
    if len(slices) and _has_empty_slice(scene):
        yield problems.EMPTY_SLICE
    if _is_cut(scene):
        yield problems.CUT_BY_EDGE
    if len(slices) < MIN_SLICES_OF_WHOLE_HEART or scene.depths[slices].sum() < MIN_STACK_MM:
        yield problems.SHORT_STACK
        return
    differences = slice_differences(scene)
    if differences[np.triu_indices_from(differences, 1)].min() < SAME_SLICE:
        yield problems.REPEATED_SLICES
    elif saving_by_reordering(differences) * np.median(scene.depths) > BETTER_ORDER_MM:
        yield problems.SLICES_OUT_OF_ORDER
    if _lacks_base(scene):
        yield problems.MISSING_BASE
    cavity = scene.areas[Structure.LV][scene.function.end_diastole]
    if cavity[slices[-1]] / cavity.max() > (OPEN_APEX if slices[-1] == scene.from_base[-1] else BLUNT_APEX):
        yield problems.MISSING_APEX


def _has_empty_slice(scene: Scene) -> bool:
    slices, contrast = scene.lv_slices, scene.surroundings(CHEST_MM).std(axis=(1, 2))
    in_or_beside = slice(max(0, slices.min() - 1), slices.max() + 2)
    return bool(np.ptp(slices) >= len(slices) or contrast[in_or_beside].min() < BLANK_CONTRAST * contrast.max())


def _is_cut(scene: Scene) -> bool:
    """Rows and columns of one value, which pad an image, are outside it."""
    images, masks = scene.study.images[scene.function.end_diastole], scene.masks[scene.extremes]
    for axis, pixel_mm in ((-2, scene.study.spacing.column), (-1, scene.study.spacing.row)):
        shown = np.flatnonzero(np.ptp(images, axis=-3 - axis).any(axis=0))
        for edge in shown[[0, -1]] if len(shown) else ():
            line = masks.take(edge, axis)
            lv, rv = (part.sum(axis=-1).max() for part in (line >= Structure.MYOCARDIUM, line == Structure.RV))
            if lv * pixel_mm > LV_EDGE_MM or rv * pixel_mm > RV_EDGE_MM:
                return True
    return False


def slice_differences(scene: Scene) -> Floats:
    """(slice, slice), for those of the LV. Adjacent slices differ by about 1."""
    slices = slice(scene.lv_slices.min(), scene.lv_slices.max() + 1)
    chest, heart = scene.surroundings(CHEST_MM)[slices], scene.surroundings(HEART_MM)[slices]
    return (_differences(chest, shift=0) + _differences(heart, shift=1)) / 2


def _differences(images: Images, shift: int) -> Floats:
    """One minus the best correlation within `shift` blocks, over its usual value between adjacent slices."""
    # The root keeps bright fat from outweighing all else.
    roots = np.sqrt(images - images.min(axis=(1, 2), keepdims=True), dtype=np.float64)
    padded = np.pad(roots, ((0, 0), (shift, shift), (shift, shift)), mode="edge")
    windows = sliding_window_view(padded, roots.shape[1:], axis=(1, 2)).reshape(len(roots), -1, roots[0].size)
    windows = windows - windows.mean(axis=-1, keepdims=True)
    windows /= np.linalg.norm(windows, axis=-1, keepdims=True).clip(min=1e-9)
    unshifted = windows[:, windows.shape[1] // 2]
    correlations = (windows @ unshifted.T).max(axis=1)
    differences = (1 - np.maximum(correlations, correlations.T)).clip(min=0)
    # The second nearest slice is a neighbour, whatever the order, and even if every slice has a twin.
    return np.asarray(differences / max(np.median(np.sort(differences)[:, 2]), LEAST_DIFFERENCE))


def saving_by_reordering(differences: Floats) -> float:
    """How much shorter the path through the slices gets, at best, by one reversal, exchange or move."""
    order = np.arange(len(differences))
    candidates = [np.roll(order, shift) for shift in order]
    for first, last in combinations(order, 2):
        turned, exchanged = order.copy(), order.copy()
        turned[first : last + 1] = order[first : last + 1][::-1]
        exchanged[[first, last]] = last, first
        run = order[first : last + 1]
        moved = (np.r_[order[:first], np.roll(run, shift), order[last + 1 :]] for shift in (1, -1))
        candidates += [turned, exchanged, *moved]
    orders = np.array(candidates)
    lengths = differences[orders[:, :-1], orders[:, 1:]].sum(axis=1)
    return float(lengths[0] - lengths.min())


def _lacks_base(scene: Scene) -> bool:
    """The valves descend in systole, so a whole stack's first slice loses much of its wall or of its RV.

    A stack that begins right at the base is sound, and nothing above the valves is asked for.
    """
    first = scene.lv_slices[0]
    wall, rv = (scene.areas[part][scene.function.end_systole] for part in (Structure.MYOCARDIUM, Structure.RV))
    wall_kept, rv_kept = wall[first] / (wall.max() or 1), rv[first] / (rv.max() or 1)
    # An LV that is this long for its width has lost nothing, however little its valve descends.
    within_ventricles = wall_kept > WHOLE_WALL and rv_kept > WHOLE_RV and scene.slenderness < SLENDER
    stubby = scene.slenderness < STUBBY
    if first == scene.from_base[0]:
        return bool(within_ventricles or (stubby and wall_kept > MOST_OF_WALL))
    # The stack goes on, and only the contours may have stopped.
    return bool(within_ventricles and stubby)
