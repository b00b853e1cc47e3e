"""A square of fixed size and resolution around the heart, so that no later step depends on the scanner's grid."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Images, Study

PIXEL_MM = 1.75
SIDE = 96

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Window:
    """`SIDE` x `SIDE` pixels of `PIXEL_MM`."""

    images: Images
    """(frame, slice, row, column); beyond the study's edge, the edge is repeated."""
    study_rows: Floats
    """Where each of the study's rows lies, in the window's pixels."""
    study_columns: Floats

    @property
    def in_view(self) -> NDArray[np.bool_]:
        """(row, column): the pixels that the study covers."""
        pixels = np.arange(SIDE)
        rows, columns = (np.abs(pixels - at.mean()) <= np.ptp(at) / 2 + 1 for at in self._positions)
        return np.outer(rows, columns)

    @property
    def footprint(self) -> tuple[slice, slice]:
        """The study's rows and columns that the window covers."""
        rows, columns = (slice(*np.searchsorted(at, (0, SIDE - 1))) for at in self._positions)
        return rows, columns

    @property
    def _positions(self) -> tuple[Floats, Floats]:
        return self.study_rows, self.study_columns


def cut_window(study: Study, centre: tuple[float, float]) -> Window:
    """Resample the study around `centre`, a (row, column) in its own pixels."""
    sizes_mm = study.spacing.row, study.spacing.column
    rows, columns = (
        (np.arange(count) - middle) * size_mm / PIXEL_MM + (SIDE - 1) / 2
        for count, middle, size_mm in zip(study.images.shape[2:], centre, sizes_mm, strict=True)
    )
    row_weights, row_span = _interpolation(rows, study.spacing.row)
    column_weights, column_span = _interpolation(columns, study.spacing.column)
    return Window(row_weights @ study.images[..., row_span, column_span] @ column_weights.T, rows, columns)


def _interpolation(positions: Floats, size_mm: float) -> tuple[Images, slice]:
    """Linear weights, (window pixel, study pixel), widened against aliasing; and the study pixels that they use."""
    targets = np.arange(SIDE).clip(positions[0], positions[-1])
    weights = (1 - np.abs(targets[:, None] - positions) / max(1, size_mm / PIXEL_MM)).clip(min=0)
    used = np.flatnonzero(weights.any(axis=0))
    span = slice(used[0], used[-1] + 1)
    return (weights[:, span] / weights.sum(axis=1, keepdims=True)).astype(np.float32), span
