"""The cardiac cycle: its two extremes, and curves resampled to a common clock."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from flwr_cardio.data.study import PAIR_FRAMES

# With fewer frames, a true extreme looks like a failed frame.
MIN_FRAMES_TO_FILTER = 8
# A frame has failed if it lies beyond both neighbours by more than this share of the stroke volume.
MAX_SPIKE = 0.35
SMOOTHING_CYCLES = 0.025
# The share of its stroke volume that a typical LV has ejected, at even steps through systole and then through diastole.
# Filling is quick at first, pauses, and ends with the atrium's contraction.
TYPICAL_EMPTYING = (0, 0.1, 0.38, 0.68, 0.91, 1, 0.84, 0.5, 0.33, 0.22, 0)


def end_diastole(lv_volumes: ArrayLike) -> int:
    """The frame at which the left ventricle is fullest."""
    return int(np.argmax(_denoised(lv_volumes)))


def end_systole(lv_volumes: ArrayLike) -> int:
    """The frame at which the left ventricle is emptiest."""
    return int(np.argmin(_denoised(lv_volumes)))


def resample_cycle(curves: ArrayLike, diastole: int, systole: int, phases: int) -> NDArray[np.float64]:
    """Interpolate periodic (frame, n) curves to (phase, n), with frame `diastole` first and `systole` halfway.

    Systole's share of a beat depends on the heart rate, and on how much of diastole the scanner records. Giving it
    half of the phases makes one phase the same moment in every patient. A pair follows a typical volume curve.
    """
    values = np.asarray(curves, dtype=np.float64)
    frames = len(values)
    if frames == PAIR_FRAMES:
        emptied = np.interp(np.arange(phases) / phases, np.linspace(0, 1, len(TYPICAL_EMPTYING)), TYPICAL_EMPTYING)
        return np.asarray(values[diastole] + np.outer(emptied, values[systole] - values[diastole]))
    emptying = (systole - diastole) % frames or frames / 2
    times = diastole + np.interp(np.arange(phases), [0, phases / 2, phases], [0, emptying, frames])
    return np.column_stack([np.interp(times, np.arange(frames), curve, period=frames) for curve in values.T])


def _denoised(lv_volumes: ArrayLike) -> NDArray[np.float64]:
    volumes = np.asarray(lv_volumes, dtype=np.float64)
    if len(volumes) < MIN_FRAMES_TO_FILTER:
        return volumes
    median = ndimage.median_filter(volumes, 3, mode="wrap")
    failed = np.abs(volumes - median) > MAX_SPIKE * np.ptp(median)
    repaired = np.where(failed, median, volumes)
    return np.asarray(ndimage.gaussian_filter1d(repaired, SMOOTHING_CYCLES * len(volumes), mode="wrap"))
