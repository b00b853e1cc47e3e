"""Putting parallel slices on one grid of pixels, where an operator turned, moved or widened some of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vector = tuple[float, ...]

# Of direction cosines. One planned stack differs only by rounding; a slice planned anew may differ by half a degree.
SAME_PLAN = 5e-4
PARALLEL = 1e-2
SAME_SLICE_MM = 1.0
IN_LINE_MM = 2.0
# As a share.
SAME_PIXEL = 1e-3


class Grid(NamedTuple):
    """Where one slice's pixels lie in the patient, in mm."""

    corner: Vector
    """The centre of the first pixel."""
    down: Vector
    """From one row to the next."""
    across: Vector
    shape: tuple[int, int]

    @classmethod
    def of(cls, corner: ArrayLike, down: ArrayLike, across: ArrayLike, shape: tuple[int, int]) -> "Grid":
        corner, down, across = (tuple(vector) for vector in np.array([corner, down, across], float).tolist())
        return cls(corner, down, across, shape)

    @property
    def steps(self) -> NDArray[np.float64]:
        return np.array([self.down, self.across])

    @property
    def pixel_mm(self) -> NDArray[np.float64]:
        return np.asarray(np.linalg.norm(self.steps, axis=1))

    @property
    def normal(self) -> NDArray[np.float64]:
        normal = np.cross(self.across, self.down)
        return np.asarray(normal / np.linalg.norm(normal))

    @property
    def centre(self) -> NDArray[np.float64]:
        return np.asarray(self.corner + (np.array(self.shape) - 1) / 2 @ self.steps)


def common_grids(grids: Sequence[Grid]) -> list[Grid]:
    """For each slice, the grid that most slices have, at that slice's depth. Slices that have it keep their own."""
    steps, centres = np.array([grid.steps for grid in grids]), np.array([grid.centre for grid in grids])
    sizes = np.linalg.norm(steps, axis=2)
    shapes = np.array([grid.shape for grid in grids])

    def agreement(grid: Grid) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which slices have the grid's matrix and directions, and which of those also lie in line with it."""
        alike = (shapes == grid.shape).all(axis=1) & (np.abs(sizes / grid.pixel_mm - 1).max(axis=1) <= SAME_PIXEL)
        alike &= np.abs(steps - grid.steps).max(axis=(1, 2)) <= PARALLEL * grid.pixel_mm.max()
        shifts = (centres - grid.centre) @ (grid.steps.T / grid.pixel_mm)
        return alike, alike & (np.abs(shifts).max(axis=1) <= IN_LINE_MM)

    best = max(grids, key=lambda grid: (*map(np.count_nonzero, agreement(grid)), np.prod(grid.shape), grid))
    depths = (centres - best.centre) @ best.normal
    return [
        grid if kept else Grid.of(best.corner + depth * best.normal, best.down, best.across, best.shape)
        for grid, kept, depth in zip(grids, agreement(best)[1], depths, strict=True)
    ]


def resample(pixels: NDArray[Any], own: Grid, target: Grid, *, nearest: bool = False) -> NDArray[Any]:
    """(row, column) pixels on the target, with 0 where there are none. Flips, quarter turns and shifts keep values."""
    if own == target:
        return pixels
    from scipy import ndimage  # Few stacks need it, and it is slow to import.

    to_own = np.linalg.pinv(own.steps.T)
    matrix = to_own @ target.steps.T
    same_pixels = np.allclose(np.sort(own.pixel_mm), np.sort(target.pixel_mm), rtol=SAME_PIXEL)
    exact = same_pixels and np.abs(matrix - matrix.round()).max() <= 2 * PARALLEL
    matrix = matrix.round() if exact else matrix
    offset = to_own @ (target.centre - own.corner) - matrix @ ((np.array(target.shape) - 1) / 2)
    return np.asarray(
        ndimage.affine_transform(
            pixels.astype(np.float32),
            matrix,
            offset.round() if exact else offset,
            target.shape,
            order=0 if exact or nearest else 1,
            mode="grid-constant",
        )
    )


def stack_affine(grids: Sequence[Grid], depth_mm: float) -> NDArray[np.float64]:
    """From (column, row, slice) to the patient, for grids that `common_grids` gave. `depth_mm` serves a lone slice."""
    first, last = grids[0], grids[-1]
    step = np.subtract(last.corner, first.corner) / (len(grids) - 1) if len(grids) > 1 else first.normal * depth_mm
    affine = np.eye(4)
    affine[:3] = np.transpose([first.across, first.down, step, first.corner])
    return affine


def are_parallel(normal: NDArray[np.float64], other: NDArray[np.float64], tolerance: float = PARALLEL) -> bool:
    """Whichever way the two unit normals point."""
    return bool(np.linalg.norm(np.cross(normal, other)) <= 2 * tolerance)
