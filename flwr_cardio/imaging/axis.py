"""Choosing the left ventricle among the round objects that adaptive k-means finds."""

import numpy as np
from scipy import ndimage

from flwr_cardio.data.study import Images
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.clustering import Floats, adaptive_kmeans
from flwr_cardio.imaging.localise import beat_amplitude
from flwr_cardio.imaging.window import PIXEL_MM, SIDE, Window

KEY_FRAMES = 6
HEART_RADIUS_MM = 50.0
# How far the left ventricle tends to lie from the centre of motion.
OFF_CENTRE_MM = 30.0
MAX_CAVITY_RADIUS_MM = 45.0
VOTE_BLUR_MM = 4.0
# How far the cavity's centre tends to move from one slice to the next.
SLICE_SHIFT_MM = 6.0
# A slice with no convincing object counts for this share of the best slice, and so follows its neighbours.
VOTE_FLOOR = 0.03


def find_lv_axis(window: Window, contrast: Images) -> Floats:
    """(slice, 2): the row and column of the cavity in each slice. `contrast` is (key frame, slice, row, column).

    Every object votes for its centre by its circularity, size and nearness to the heart, and the axis is the smooth
    path through the slices that collects most votes. No one image decides.
    """
    distance_mm = np.hypot(*(np.indices((SIDE, SIDE)) - (SIDE - 1) / 2)) * PIXEL_MM
    region = (distance_mm < HEART_RADIUS_MM) & window.in_view
    votes = np.zeros(contrast.shape[1:])
    for index, slice_votes in enumerate(votes):
        for objects in adaptive_kmeans(contrast[:, index], region):
            radius_mm = np.sqrt(objects.area / np.pi) * PIXEL_MM
            score = objects.circularity**2 * radius_mm**1.5 * (radius_mm < MAX_CAVITY_RADIUS_MM)
            np.add.at(slice_votes, tuple(np.rint(objects.centre).astype(int).T), score)
    votes = ndimage.gaussian_filter(votes, VOTE_BLUR_MM / PIXEL_MM, axes=(1, 2))
    votes *= ndimage.gaussian_filter(beat_amplitude(window.images), 12 / PIXEL_MM, axes=(1, 2))
    votes *= np.exp(-0.5 * (distance_mm / OFF_CENTRE_MM) ** 2)
    if not votes.any():
        raise DataError("No round blood pool lies where the cine moves. Give a bright-blood short-axis cine.")
    return _best_path(np.log(votes / votes.max() + VOTE_FLOOR))


def key_frames(images: Images) -> Images:
    """A few frames spread over the cycle from the brightest one, so the same whichever frame the cine starts at."""
    start = images.mean(axis=(1, 2, 3)).argmax()
    offsets = np.unique(np.arange(KEY_FRAMES) * len(images) // KEY_FRAMES)
    return images.take(start + offsets, axis=0, mode="wrap")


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
