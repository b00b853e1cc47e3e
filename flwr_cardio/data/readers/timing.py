"""Putting each slice's images on one clock: frames evenly spread over a beat."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import MIN_FRAMES, Images

# In frames: how far a stated time may lie from an even grid and still count as on it.
JITTER = 0.25
# Shares of the beat. Systole lasts about a third, so a longer gap could hide all of it.
MAX_GAP = 0.3
MIN_COVERAGE = 0.6
FULL_COVERAGE = 0.8


@dataclass(frozen=True)
class Timing:
    """When one slice's images were taken."""

    times: Sequence[float]
    """Rising, in any unit."""
    anchored: bool = True
    """Whether 0 is the start of the beat. If not, images missing at the start look like ones missing at the end."""
    frames: int = 0
    """How many the scanner says that it made; 0 if it does not say."""
    beat: float = 0.0
    """In the unit of `times`; 0 if unknown."""


@dataclass(frozen=True)
class Clock:
    frames: int
    places: list[tuple[float, ...] | None]
    """For each slice, where its images lie, in frames; None if too much of its beat is missing."""
    warnings: list[str]
    lost: list[str]
    """Those warnings that tell of something missing."""


@dataclass(frozen=True)
class _Grid:
    places: list[float]
    frames: int
    step: float
    """The time between frames, as a share of the beat if that is known."""
    even: bool


def align(timings: Sequence[Timing]) -> Clock:
    """The clock has as many frames as most slices do. Each slice has a heartbeat of its own length."""
    grids = [_fit_grid(timing) for timing in timings]
    delay = min(grid.places[0] for grid in grids)
    grids = [_without_delay(grid, delay, timing) for grid, timing in zip(grids, timings, strict=True)]
    fullest = max(grids, key=lambda grid: grid.frames)
    lengths = [_length(grid, timing, fullest) for grid, timing in zip(grids, timings, strict=True)]
    frames = max(Counter(lengths).items(), key=lambda item: item[::-1])[0]

    places: list[tuple[float, ...] | None] = []
    missing = resampled = partial = 0
    for timing, grid, length in zip(timings, grids, lengths, strict=True):
        gap = max(b - a for a, b in pairwise([*grid.places, grid.places[0] + length]))
        coverage = grid.step * length if timing.beat else 1.0
        unplaced = not timing.anchored and grid.places[-1] + 1 < length and grid.even
        if gap > max(MAX_GAP * length, 2) or coverage < MIN_COVERAGE or unplaced:
            places.append(None)
            continue
        places.append(tuple(place * frames / length for place in grid.places))
        missing += length - len(grid.places)
        resampled += length != frames or not grid.even
        partial += coverage < FULL_COVERAGE
    lost = counted(
        {
            "Missing frames, interpolated from their neighbours": missing,
            "Slices whose frames stop well before the end of the beat": partial,
            "Slices left out because too many of their frames are missing": places.count(None),
        }
    )
    changed = counted({f"Slices with uneven timing or another number of frames, resampled to {frames}": resampled})
    return Clock(frames, places, [*changed, *lost], lost)


def counted(counts: Mapping[str, int]) -> list[str]:
    """A sentence for each thing that happened at all."""
    return [f"{text}: {count}." for text, count in counts.items() if count]


def spread_over_beat(images: Sequence[NDArray[Any]], places: Sequence[float], out: Images) -> None:
    """Fill (frame, row, column) `out`, interpolating around the cycle wherever no image lies on a frame."""
    frames = len(out)
    indices = np.interp(
        np.arange(frames), [places[-1] - frames, *places, places[0] + frames], np.arange(-1, len(places) + 1)
    )
    for frame, index in enumerate(indices.tolist()):
        before, share = int(index // 1), index % 1
        out[frame] = images[before % len(images)]
        if share:
            out[frame] += share * (images[(before + 1) % len(images)] - out[frame])


def _fit_grid(timing: Timing) -> _Grid:
    times = timing.times
    gaps = [b - a for a, b in pairwise(times)]
    span = times[-1] - times[0]
    stated = timing.frames if timing.frames >= max(len(times), MIN_FRAMES) else 0
    unit = timing.beat or 1.0
    guesses = [timing.beat / stated] if timing.beat and stated else []
    for guess in (*guesses, median_low(gaps), min(gaps)):
        slots = np.cumsum([0, *(max(round(gap / guess), 1) for gap in gaps)])
        step = span / slots[-1]
        fits = np.abs((np.array(times) - times[0]) / step - slots).max() <= JITTER
        if fits and slots[-1] < (stated or 3 * len(times)):
            lead = int(times[0] / step + JITTER) if timing.anchored else 0
            return _Grid((slots + lead).tolist(), stated or int(slots[-1]) + lead + 1, step / unit, even=True)
    period = timing.beat if timing.beat > span else span + median_low(gaps)
    places = [(time - times[0]) / period * len(times) for time in times]
    return _Grid(places, len(times), period / len(times) / unit, even=False)


def _without_delay(grid: _Grid, delay: float, timing: Timing) -> _Grid:
    """A late start that all slices share is a trigger delay, unless the stated number of frames leaves room for it."""
    stated = grid.frames == timing.frames
    shift = max(grid.places[-1] + 1 - grid.frames, 0) if stated and grid.even else delay
    frames = grid.frames if stated else grid.frames - int(shift)
    return _Grid([place - shift for place in grid.places], frames, grid.step, grid.even)


def _length(grid: _Grid, timing: Timing, fullest: _Grid) -> int:
    """A slice with fewer frames than another either lacks its last ones, or takes longer steps."""
    if grid.frames == timing.frames or not grid.even:
        return grid.frames
    expected = fullest.frames * fullest.step / grid.step
    return fullest.frames if abs(expected - fullest.frames) < abs(expected - grid.frames) else grid.frames
