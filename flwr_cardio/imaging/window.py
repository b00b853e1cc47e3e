"""A square of fixed size and resolution around the heart, so that no later step depends on the scanner's grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Images, Study

PIXEL_MM = 1.75
SIDE = 96

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Window:
    """`side` x `side` square pixels."""

    study: Study
    side: int
    study_rows: Floats
    """Where each of the study's rows lies, in the window's pixels."""
    study_columns: Floats

    @cached_property
    def images(self) -> Images:
        """(frame, slice, row, column)"""
        return self.resample(self.study.images)

    def resample(self, planes: Images) -> Images:
        """(..., row, column) from the study's grid to the window's. Beyond the study's edge, the edge is repeated."""
        (row_weights, rows), (column_weights, columns) = (_interpolation(at, self.side) for at in self._positions)
        return row_weights @ planes[..., rows, columns] @ column_weights.T

    def restore(self, planes: Images) -> Images:
        """(..., row, column) from the window's grid to that of its `footprint` in the study, linearly."""
        row_weights, column_weights = (
            (1 - np.abs(at[span, None] - np.arange(self.side))).clip(min=0).astype(np.float32)
            for at, span in zip(self._positions, self.footprint, strict=True)
        )
        return np.asarray(row_weights @ planes @ column_weights.T)

    @cached_property
    def in_view(self) -> NDArray[np.bool_]:
        """(row, column): the pixels that the study covers."""
        pixels = np.arange(self.side)
        rows, columns = (np.abs(pixels - at.mean()) <= np.ptp(at) / 2 + 1 for at in self._positions)
        return np.outer(rows, columns)

    @property
    def footprint(self) -> tuple[slice, slice]:
        """The study's rows and columns that the window covers."""
        rows, columns = (slice(*np.searchsorted(at, (0, self.side - 1))) for at in self._positions)
        return rows, columns

    @property
    def _positions(self) -> tuple[Floats, Floats]:
        return self.study_rows, self.study_columns


def cut_window(study: Study, centre: tuple[float, float], *, side: int = SIDE, pixel_mm: float = PIXEL_MM) -> Window:
    """`centre` is a (row, column) in the study's own pixels."""
    sizes_mm = study.spacing.row, study.spacing.column
    rows, columns = (
        (np.arange(count) - middle) * size_mm / pixel_mm + (side - 1) / 2
        for count, middle, size_mm in zip(study.images.shape[2:], centre, sizes_mm, strict=True)
    )
    return Window(study, side, rows, columns)


def _interpolation(positions: Floats, side: int) -> tuple[Images, slice]:
    """Linear weights, (window pixel, study pixel), widened against aliasing; and the study pixels that they use."""
    targets = np.arange(side).clip(positions[0], positions[-1])
    weights = (1 - np.abs(targets[:, None] - positions) / np.diff(positions).max(initial=1)).clip(min=0)
    used = np.flatnonzero(weights.any(axis=0))
    span = slice(used[0], used[-1] + 1)
    return (weights[:, span] / weights.sum(axis=1, keepdims=True)).astype(np.float32), span
