"""Choosing the left ventricle among the round objects that adaptive k-means finds."""

import numpy as np
from scipy import ndimage

from flwr_cardio.data.study import Images
from flwr_cardio.imaging.equalise import equalise
from flwr_cardio.imaging.kmeans.clustering import adaptive_kmeans
from flwr_cardio.imaging.localise import beat_strength
from flwr_cardio.imaging.window import PIXEL_MM, SIDE, Floats, Window

KEY_FRAMES = 6
HEART_RADIUS_MM = 50.0
# How far the left ventricle tends to lie from the centre of motion.
OFF_CENTRE_MM = 35.0
MAX_CAVITY_RADIUS_MM = 45.0
VOTE_BLUR_MM = 4.0
MOTION_BLUR_MM = 12.0
# How far the cavity's centre tends to move from one slice to the next.
SLICE_SHIFT_MM = 6.0
# Every pixel holds this share of the best vote, so that a slice with no convincing object follows its neighbours.
VOTE_FLOOR = 0.03


def find_lv_axis(window: Window, *, equalised: bool) -> Floats | None:
    """(slice, 2): the row and column of the cavity in each slice, or None if no bright object lies near the motion.

    Every object votes for its centre by its circularity, size, motion and nearness to the heart, and the axis is the
    smooth path through the slices that collects most votes. No one image decides.
    """
    images = _key_frames(window.images)
    if equalised:
        images = equalise(images)
    # Beyond the study's edge the window holds streaks, which must not become objects.
    images = np.where(window.in_view, images, images.min())
    distance_mm = np.hypot(*(np.indices((SIDE, SIDE)) - (SIDE - 1) / 2)) * PIXEL_MM
    region = (distance_mm < HEART_RADIUS_MM) & window.in_view
    votes = np.zeros(images.shape[1:])
    for index, slice_votes in enumerate(votes):
        for objects in adaptive_kmeans(images[:, index], region):
            radius_mm = np.sqrt(objects.area / np.pi) * PIXEL_MM
            score = (objects.circularity * radius_mm) ** 2 * (radius_mm < MAX_CAVITY_RADIUS_MM)
            np.add.at(slice_votes, tuple(np.rint(objects.centre).astype(int).T), score)
    votes = ndimage.gaussian_filter(votes, VOTE_BLUR_MM / PIXEL_MM, axes=(1, 2))
    votes *= ndimage.gaussian_filter(beat_strength(window.images, PIXEL_MM), MOTION_BLUR_MM / PIXEL_MM, axes=(1, 2))
    votes *= np.exp(-0.5 * (distance_mm / OFF_CENTRE_MM) ** 2)
    return _best_path(np.log(votes / votes.max() + VOTE_FLOOR)) if votes.any() else None


def _key_frames(images: Images) -> Images:
    """A few frames spread over the cycle from the brightest one, so the same whichever frame the cine starts at."""
    start = images.mean(axis=(1, 2, 3)).argmax()
    offsets = np.unique(np.arange(KEY_FRAMES) * len(images) // KEY_FRAMES)
    return np.asarray(images[(start + offsets) % len(images)])


def _best_path(scores: Floats) -> Floats:
    """Viterbi's algorithm over (slice, row, column), with a quadratic cost for moving between slices."""
    pixels = np.arange(SIDE)
    shift_cost = 0.5 * ((pixels[:, None] - pixels) * PIXEL_MM / SLICE_SHIFT_MM) ** 2
    totals = [scores[0]]
    for score in scores[1:]:
        along_rows = (totals[-1][None] - shift_cost[:, :, None]).max(axis=1)
        totals.append(score + (along_rows[:, None] - shift_cost).max(axis=2))
    path = [np.unravel_index(totals[-1].argmax(), (SIDE, SIDE))]
    for total in totals[-2::-1]:
        row, column = path[-1]
        path.append(np.unravel_index((total - shift_cost[row, :, None] - shift_cost[column]).argmax(), total.shape))
    return np.array(path[::-1], dtype=np.float64)
