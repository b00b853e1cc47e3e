"""Whether the frames cover one heartbeat, in order, and at the same moments in every slice."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from flwr_cardio.data.study import Structure
from flwr_cardio.imaging.measures import Floats
from flwr_cardio.imaging.quality import problems
from flwr_cardio.imaging.quality.problems import Problem
from flwr_cardio.imaging.quality.scene import Scene

# As a share of the beat. A ventricle's own slices contract closer together than this.
LEAST_LAG = 0.15
# In correlation: how much better two adjacent slices must agree at such a lag than at none.
BETTER_AT_LAG = 0.5
# The power of any faster rhythm in the images, over that of one cycle for the whole cine.
FASTER_RHYTHM = 0.55
# The seam is the step from the last frame back to the first, as a share of the beat's whole change. Scanners that
# wait for the next R wave leave out the end of diastole, and have seams of up to about a third.
PARTIAL_SEAM = 0.5
SHORT_SEAM = 0.37
# A narrower seam counts if it dwarfs every other step, or if the volume is steep on both of its sides.
LEAST_SEAM = 0.15
SEAM_OVER_STEPS = 3.5
STEEP_FALL = 0.3
FLANK_BEATS = 0.15
# Of the stroke volume: a step between two frames, and a frame that lies beyond both of its neighbours.
MOST_STEP = 0.6
MOST_SPIKE = 0.3
# Of the end-diastolic volume. A weak heart's stroke is so small that a segmenter's noise would pass for a jump.
LEAST_STROKE = 0.25
# With fewer frames, a sound beat takes large steps too.
FRAMES_TO_JUDGE_STEPS = 10
# The mitral valve takes a whole slice out of the LV as it passes, which is a step in any sound curve. So the limits
# hold for the slices that it never reaches, and this many times the limits for the whole LV.
VALVE_TRAVEL_MM = 18
VALVE_ALLOWANCE = 1.8


def beat_problems(scene: Scene) -> Iterator[Problem]:
    if not len(scene.middle_slices):
        return
    change = heart_change(scene)
    if gain_at_lag(change) > BETTER_AT_LAG:
        yield problems.SLICES_OUT_OF_STEP
    if scene.study.is_pair:
        if scene.function.end_diastole:
            yield problems.PHASES_SWAPPED
        return
    power = np.square(np.abs(np.fft.rfft(change, axis=0)[1:])).sum(axis=(1, 2))
    if power[1:].max(initial=0) > FASTER_RHYTHM * power[0]:
        # Shuffled frames have every rhythm alike.
        yield problems.SEVERAL_BEATS if power[1:4].sum() > power[4:].sum() else problems.VOLUME_JUMP
    else:
        yield from _seam_problems(change, scene.lv_volumes)
    if jump(_below_valve(scene)) > 1 or jump(scene.lv_volumes) > VALVE_ALLOWANCE:
        yield problems.VOLUME_JUMP


def heart_change(scene: Scene) -> Floats:
    """(frame, slice, block): how the images depart from their mean within the heart. Each slice has a norm of 1.

    The slices at both ends are left out, since the heart moves through them.
    """
    slices, box = scene.middle_slices, scene.box(0)
    blocks = scene.in_blocks(scene.study.images[:, slices, *box])
    heart = scene.in_blocks(np.asarray(scene.masks[:, slices, *box].any(axis=0), np.float32))
    change = ndimage.gaussian_filter((blocks - blocks.mean(axis=0)) * heart, 1, axes=(2, 3))
    flat = change.reshape(*change.shape[:2], -1).astype(np.float64)
    return np.asarray(flat / np.linalg.norm(flat, axis=(0, 2), keepdims=True).clip(min=1e-9))


def gain_at_lag(change: Floats) -> float:
    frames, spectra = len(change), np.fft.rfft(change, axis=0)
    correlations = np.fft.irfft((spectra[:, 1:] * spectra[:, :-1].conj()).sum(axis=2), frames, axis=0)
    lags = np.minimum(np.arange(frames), frames - np.arange(frames)) / frames
    return float((correlations[lags >= LEAST_LAG] - correlations[0]).max(initial=0))


def _seam_problems(change: Floats, volumes: Floats) -> Iterator[Problem]:
    flat, stroke = change.reshape(len(change), -1), _stroke(volumes)
    products = flat @ flat.T
    distances = np.diag(products)[:, None] + np.diag(products) - 2 * products
    # The images and the LV's volume have an equal say.
    seam = (distances[0, -1] / (distances.max() or 1) + abs(volumes[0] - volumes[-1]) / stroke) / 2
    over_steps = distances[0, -1] / (np.diag(distances, 1).max() or 1)
    if over_steps <= 1:
        return
    flank = max(1, round(FLANK_BEATS * len(volumes)))
    steep = min(volumes[0] - volumes[flank], volumes[-1] - volumes[-1 - flank]) > STEEP_FALL * stroke
    if seam > PARTIAL_SEAM:
        yield problems.PARTIAL_BEAT
    elif seam > SHORT_SEAM or (seam > LEAST_SEAM and over_steps > SEAM_OVER_STEPS) or steep:
        yield problems.SHORT_BEAT


def _below_valve(scene: Scene) -> Floats:
    """By frame: the volume of the cavity in the slices that stay in the ventricle."""
    depths = scene.depths[scene.lv_slices]
    below = scene.lv_slices[np.cumsum(depths) - depths >= min(VALVE_TRAVEL_MM, depths.sum() / 4)]
    slices = below if len(below) else scene.lv_slices
    return np.asarray(scene.areas[Structure.LV][:, slices] @ scene.depths[slices])


def jump(volumes: Floats) -> float:
    """The worst step or spike, as a multiple of its limit."""
    if len(volumes) < FRAMES_TO_JUDGE_STEPS:
        return 0
    spikes = volumes - ndimage.median_filter(volumes, 3, mode="wrap")
    return float(max(abs(np.diff(volumes)).max() / MOST_STEP, abs(spikes).max() / MOST_SPIKE) / _stroke(volumes))


def _stroke(volumes: Floats) -> float:
    return float(max(np.ptp(volumes), LEAST_STROKE * volumes.max()))
