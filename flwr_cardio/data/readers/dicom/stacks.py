"""Sorting one examination's images into stacks of parallel slices, by where they lie in the patient."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flwr_cardio.data.readers.dicom.header import Acquisition, Image, ImagePlane
from flwr_cardio.data.readers.dicom.runs import Run, find_runs
from flwr_cardio.data.readers.grid import IN_LINE_MM, PARALLEL, SAME_PLAN, SAME_SLICE_MM, are_parallel
from flwr_cardio.data.readers.views import judge_view
from flwr_cardio.data.study import MIN_FRAMES, View
from flwr_cardio.data.tree import group_by

# In slice depths. Closer slices of two stacks overlap, and are not neighbours.
APART = 0.75


@dataclass(frozen=True)
class Stack:
    images: Sequence[Image]

    @cached_property
    def directions(self) -> NDArray[np.float64]:
        return directions_of(self.images[0].plane)

    def depth_of(self, image: Image) -> float:
        """At the image's centre, since the corner of a slightly tilted slice lies millimetres off."""
        return float(self.directions[2] @ image.grid.centre)

    @cached_property
    def positions(self) -> list[list[Image]]:
        """The images at each position, in order along the normal."""
        positions: list[list[Image]] = []
        planes = group_by(self.images, lambda image: image.plane.position)
        last = -np.inf
        for depth, position in sorted((self.depth_of(own[0]), position) for position, own in planes.items()):
            if depth - last > SAME_SLICE_MM:
                positions.append([])
                last = depth
            positions[-1] += planes[position]
        return positions

    @cached_property
    def slices(self) -> list[list[Run]]:
        """The runs at each position that has any."""
        return [runs for runs in map(find_runs, self.positions) if runs]

    @cached_property
    def view(self) -> tuple[View, bool]:
        first = self.images[0]
        normal = self.directions[2] if first.plane.orientation else None
        return judge_view(normal, len(self.slices), first.series.description)


def directions_of(plane: ImagePlane) -> NDArray[np.float64]:
    """Unit vectors along a row, down a column and through the slices."""
    across, down = np.reshape(plane.orientation or (1.0, 0, 0, 0, 1, 0), (2, 3))
    vectors = np.array([across, down, np.cross(across, down)])
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9))


def find_stacks(images: Sequence[Image], *, one_exam: bool) -> Iterator[Stack]:
    """Unless the images are known to be of `one_exam`, only slices that were planned together are joined."""
    for placed_together in group_by_uid(images, lambda image: image.series.reference_uid).values():
        stacks: list[Stack] = []
        for alike in group_by(placed_together, lambda image: image.acquisition).values():
            for parallel in _cluster(alike, _orientation, PARALLEL if one_exam else SAME_PLAN):
                stacks += map(Stack, [parallel] if one_exam else _cluster(parallel, _place_in_plane, IN_LINE_MM))
        for own in group_by(stacks, lambda stack: of_any_size(stack.images[0].acquisition)).values():
            yield from _join_grids(own, one_exam=one_exam)


def of_any_size(acquisition: Acquisition) -> Acquisition:
    return acquisition._replace(rows=0, columns=0, pixel_mm=())


def _join_grids(stacks: Sequence[Stack], *, one_exam: bool) -> list[Stack]:
    """An operator turns or widens single slices of a stack, to keep the chest wall from folding over the heart."""
    joined: list[Stack] = []
    for stack in sorted(stacks, key=lambda stack: (len(stack.positions), stack.images[0].grid), reverse=True):
        home = next((n for n, whole in enumerate(joined) if _completes(stack, whole, one_exam=one_exam)), None)
        if home is None:
            joined.append(stack)
        else:
            joined[home] = Stack([*joined[home].images, *stack.images])
    return joined


def _completes(part: Stack, whole: Stack, *, one_exam: bool) -> bool:
    """Whether the part's slices continue the whole, or repeat a few of its slices, as a second stack would not."""
    if not all(s.images[0].plane.orientation and len(s.images) >= MIN_FRAMES * len(s.positions) for s in (part, whole)):
        return False
    normal = whole.directions[2]
    if not are_parallel(part.directions[2], normal, PARALLEL if one_exam else SAME_PLAN):
        return False
    new, old = (np.array([own[0].grid.centre for own in stack.positions]) for stack in (part, whole))
    distances = np.abs((new @ normal)[:, None] - old @ normal).min(axis=1)
    repeats = distances <= SAME_SLICE_MM
    fitting = bool((repeats | (distances >= APART * whole.images[0].plane.depth_mm)).all())
    if one_exam:
        return fitting and 2 * int(repeats.sum()) <= len(old)
    in_line = np.abs(whole.directions[:2] @ (new[0] - old[0])).max() <= IN_LINE_MM
    return bool(fitting and in_line and not repeats.any())


def interlock(stacks: Sequence[Stack]) -> bool:
    """Whether these parallel stacks together make one even stack, as scans of separate visits would not."""
    firsts = [runs[0].images[0] for stack in stacks for runs in stack.slices]
    gaps = np.diff(sorted(map(stacks[0].depth_of, firsts)))
    depth = firsts[0].plane.depth_mm
    return bool(np.ptp(gaps) <= SAME_SLICE_MM and depth - SAME_SLICE_MM <= gaps.mean() <= 2 * depth)


def group_parallel(stacks: Sequence[Stack]) -> list[list[Stack]]:
    groups: list[list[Stack]] = []
    for stack in sorted(stacks, key=lambda stack: -len(stack.positions)):
        home = next((group for group in groups if are_parallel(group[0].directions[2], stack.directions[2])), None)
        if home is None:
            groups.append(home := [])
        home.append(stack)
    return groups


def group_by_uid(images: Sequence[Image], uid_of: Callable[[Image], str]) -> dict[str, list[Image]]:
    """A UID that is found on one plane alone may have been made anew for each file or series, and counts as empty."""
    joining = {uid for uid, own in group_by(images, uid_of).items() if len({image.plane[:2] for image in own}) > 1}
    return group_by(images, lambda image: uid_of(image) if uid_of(image) in joining else "")


def _orientation(plane: ImagePlane) -> ArrayLike:
    return plane.orientation or (0,) * 6


def _place_in_plane(plane: ImagePlane) -> ArrayLike:
    return directions_of(plane)[:2] @ plane.position


def _cluster(
    images: Sequence[Image], measure: Callable[[ImagePlane], ArrayLike], tolerance: float
) -> list[list[Image]]:
    by_plane = group_by(images, lambda image: image.plane)
    planes = sorted(by_plane)
    values = np.array([measure(plane) for plane in planes])
    clusters, left = [], np.arange(len(planes))
    while left.size:
        near = np.abs(values[left] - values[left[0]]).max(axis=1) <= tolerance
        clusters.append([image for index in left[near] for image in by_plane[planes[index]]])
        left = left[~near]
    return clusters
