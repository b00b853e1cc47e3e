"""Ordering the images at one position into runs, each of which is one heartbeat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_low

from flwr_cardio.data.readers.dicom.header import Image
from flwr_cardio.data.readers.timing import Timing
from flwr_cardio.data.study import MIN_FRAMES
from flwr_cardio.data.tree import group_by
from flwr_cardio.errors import DataError

# 24 beats a minute.
LONGEST_BEAT_MS = 2500.0
REAL_TIME_FRAMES_PER_BEAT = 10

ELAPSED = "Trigger times run past one heartbeat, so they gave the frames' order alone."
REAL_TIME = "The cine runs over several heartbeats; the first was kept."
UNTIMED = "The frames carry no cardiac timing, and were ordered by instance number or time of day."
UNORDERED = (
    "Different images claim the same slice and moment, and no trigger time, temporal position or instance number "
    "orders them. Export it again with its timing; if it holds several people, name them in a manifest.csv."
)


@dataclass(frozen=True)
class Run:
    images: Sequence[Image]
    timing: Timing
    warning: str = ""


def find_runs(images: Sequence[Image]) -> list[Run]:
    """More than one where the slice was scanned again; none where it has only stills."""
    if len(images) < MIN_FRAMES:
        return []
    by_series = [part for part in group_by(images, lambda i: i.series.uid).values() if len(part) >= MIN_FRAMES]
    if len(by_series) > 1:
        return [run for part in by_series for run in find_runs(part)]
    if run := _order(images):
        return [run]
    splits: list[Callable[[Image], object]] = [
        lambda image: image.series.uid,
        lambda image: image.series.number,
        lambda image: image.series.acquisition,
        lambda image: image.beat_ms,
        lambda image: image.file,
        lambda image: image.file.folder,
    ]
    for parts in (*(list(group_by(images, key).values()) for key in splits), _split_at_restarts(images)):
        runs = [_order(part) for part in parts if len(part) >= MIN_FRAMES]
        if runs and all(runs) and 2 * sum(len(part) < MIN_FRAMES for part in parts) <= len(parts):
            return [run for run in runs if run]
    if all(len(part) == 1 for part in group_by(images, lambda i: i.series.uid).values()) and len(images) < 8:
        return []  # The same still, taken a few times.
    raise DataError(UNORDERED)


def _order(images: Sequence[Image]) -> Run | None:
    """None if the images are not one run."""
    frames = max(image.frames for image in images)
    triggers = [image.trigger_ms for image in images]
    if timed := _sorted_by(images, triggers):
        return _by_trigger(*timed, frames)
    if None not in triggers and len(set(triggers)) >= MIN_FRAMES:
        return None
    if timed := _sorted_by(images, [image.temporal_position for image in images]):
        return Run(timed[0], Timing([position - min(timed[1][0], 1) for position in timed[1]], frames=frames))
    if 0 < frames < len(images) or len({image.temporal_position for image in images}) >= MIN_FRAMES:
        return None
    if timed := _sorted_by(images, [image.instance for image in images]):
        return Run(timed[0], Timing(timed[1], anchored=False, frames=frames), UNTIMED)
    if len({image.clock_time for image in images} - {""}) == len(images):
        ordered = sorted(images, key=lambda image: image.clock_time)
        return Run(ordered, Timing(range(len(images)), anchored=False, frames=frames), UNTIMED)
    return None


def _sorted_by(images: Sequence[Image], values: Sequence[float | None]) -> tuple[list[Image], list[float]] | None:
    by_value = {value: image for value, image in zip(values, images, strict=True) if value is not None}
    times = sorted(by_value)
    return ([by_value[time] for time in times], times) if len(times) == len(images) else None


def _by_trigger(images: list[Image], times: list[float], frames: int) -> Run | None:
    beat = median_low(image.beat_ms for image in images)
    limit = 1.5 * beat or LONGEST_BEAT_MS
    run = Run(images, Timing(times, frames=frames, beat=beat))
    if times[-1] <= limit:
        return None if 0 < frames < len(images) else run
    step = median_low(b - a for a, b in pairwise(times))
    if times[-1] - times[0] > limit and step * REAL_TIME_FRAMES_PER_BEAT <= beat and frames != len(images):
        first_beat = [time for time in times if time - times[0] < beat - step / 2]
        if len(first_beat) >= MIN_FRAMES:
            return Run(images[: len(first_beat)], Timing(first_beat, anchored=False, beat=beat), REAL_TIME)
    return replace(run, timing=Timing(times, anchored=False, frames=frames), warning=ELAPSED)


def _split_at_restarts(images: Sequence[Image]) -> list[list[Image]]:
    """A slice repeated within a series goes on counting instances, while its trigger time starts again."""
    ordered = _sorted_by(images, [image.instance for image in images])
    parts: list[list[Image]] = []
    for image in ordered[0] if ordered else ():
        if not parts or (image.trigger_ms or 0) <= (parts[-1][-1].trigger_ms or 0):
            parts.append([])
        parts[-1].append(image)
    return parts
