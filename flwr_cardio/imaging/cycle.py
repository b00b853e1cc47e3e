"""The cardiac cycle: its two extremes, and curves resampled to a common clock."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

# With fewer frames, a true extreme looks like a failed frame.
MIN_FRAMES_TO_FILTER = 8
# A frame has failed if it lies beyond both neighbours by more than this share of the stroke volume.
MAX_SPIKE = 0.35
SMOOTHING_CYCLES = 0.025


def end_diastole(lv_volumes: ArrayLike) -> int:
    """The frame at which the left ventricle is fullest."""
    return int(np.argmax(_denoised(lv_volumes)))


def end_systole(lv_volumes: ArrayLike) -> int:
    """The frame at which the left ventricle is emptiest."""
    return int(np.argmin(_denoised(lv_volumes)))


def resample_cycle(curves: ArrayLike, diastole: int, systole: int, phases: int) -> NDArray[np.float64]:
    """Interpolate periodic (frame, n) curves to (phase, n), with frame `diastole` first and `systole` halfway.

    Systole's share of a beat depends on the heart rate, and on how much of diastole the scanner records. Giving it
    half of the phases makes one phase the same moment in every patient.
    """
    values = np.asarray(curves, dtype=np.float64)
    frames = len(values)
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
