"""Sorting one examination's images into stacks of parallel slices, by where they lie in the patient."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flwr_cardio.data.dicom.header import Image, Plane
from flwr_cardio.data.dicom.runs import Run, find_runs
from flwr_cardio.data.study import View
from flwr_cardio.data.tree import group_by
from flwr_cardio.data.views import judge_view

# Of direction cosines. One planned stack differs only by rounding; a slice planned anew may differ by half a degree.
SAME_PLAN = 5e-4
PARALLEL = 1e-2
SAME_SLICE_MM = 1.0
IN_LINE_MM = 2.0


@dataclass(frozen=True)
class Stack:
    images: Sequence[Image]

    @cached_property
    def directions(self) -> NDArray[np.float64]:
        return directions_of(self.images[0].plane)

    @cached_property
    def positions(self) -> list[list[Image]]:
        """The images at each position, in order along the normal."""
        positions: list[list[Image]] = []
        planes = group_by(self.images, lambda image: image.plane.position)
        last = -np.inf
        for depth, position in sorted((float(self.directions[2] @ position), position) for position in planes):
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


def directions_of(plane: Plane) -> NDArray[np.float64]:
    """Unit vectors along a row, down a column and through the slices."""
    across, down = np.reshape(plane.orientation or (1.0, 0, 0, 0, 1, 0), (2, 3))
    vectors = np.array([across, down, np.cross(across, down)])
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9))


def find_stacks(images: Sequence[Image], *, one_exam: bool) -> Iterator[Stack]:
    """Unless the images are known to be of `one_exam`, only slices that were planned together are joined."""
    for placed_together in group_by_uid(images, lambda image: image.series.reference_uid).values():
        for alike in group_by(placed_together, lambda image: image.acquisition).values():
            for parallel in _cluster(alike, _orientation, PARALLEL if one_exam else SAME_PLAN):
                yield from map(Stack, [parallel] if one_exam else _cluster(parallel, _place_in_plane, IN_LINE_MM))


def interlock(stacks: Sequence[Stack]) -> bool:
    """Whether these parallel stacks together make one even stack, as scans of separate visits would not."""
    planes = [runs[0].images[0].plane for stack in stacks for runs in stack.slices]
    gaps = np.diff(sorted(stacks[0].directions[2] @ plane.position for plane in planes))
    depth = planes[0].depth_mm
    return bool(np.ptp(gaps) <= SAME_SLICE_MM and depth - SAME_SLICE_MM <= gaps.mean() <= 2 * depth)


def group_parallel(stacks: Sequence[Stack]) -> list[list[Stack]]:
    by_first = {stack.images[0]: stack for stack in stacks}
    return [[by_first[first] for first in own] for own in _cluster(list(by_first), _orientation, PARALLEL)]


def group_by_uid(images: Sequence[Image], uid_of: Callable[[Image], str]) -> dict[str, list[Image]]:
    """A UID that is found on one plane alone may have been made anew for each file or series, and counts as empty."""
    joining = {uid for uid, own in group_by(images, uid_of).items() if len({image.plane[:2] for image in own}) > 1}
    return group_by(images, lambda image: uid_of(image) if uid_of(image) in joining else "")


def _orientation(plane: Plane) -> ArrayLike:
    return plane.orientation or (0,) * 6


def _place_in_plane(plane: Plane) -> ArrayLike:
    return directions_of(plane)[:2] @ plane.position


def _cluster(images: Sequence[Image], measure: Callable[[Plane], ArrayLike], tolerance: float) -> list[list[Image]]:
    by_plane = group_by(images, lambda image: image.plane)
    planes = sorted(by_plane)
    values = np.array([measure(plane) for plane in planes])
    clusters, left = [], np.arange(len(planes))
    while left.size:
        near = np.abs(values[left] - values[left[0]]).max(axis=1) <= tolerance
        clusters.append([image for index in left[near] for image in by_plane[planes[index]]])
        left = left[~near]
    return clusters
