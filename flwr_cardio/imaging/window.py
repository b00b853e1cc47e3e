"""A square of fixed size and resolution around the heart, so that no later step depends on the scanner's grid."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Images, Study

PIXEL_MM = 1.75
SIDE = 88


@dataclass(frozen=True)
class Window:
    """`SIDE` x `SIDE` pixels of `PIXEL_MM`."""

    images: Images
    """(frame, slice, row, column); beyond the study's edge, the edge is repeated."""
    in_view: NDArray[np.bool_]
    """(row, column): the pixels that the study covers."""
    study_rows: NDArray[np.float64]
    """Where each of the study's rows lies, in the window's pixels."""
    study_columns: NDArray[np.float64]


def cut_window(study: Study, centre: tuple[float, float]) -> Window:
    """Resample the study around `centre`, a (row, column) in its own pixels."""
    rows, columns = (
        (np.arange(count) - middle) * size_mm / PIXEL_MM + (SIDE - 1) / 2
        for count, middle, size_mm in zip(
            study.images.shape[2:], centre, (study.spacing.row, study.spacing.column), strict=True
        )
    )
    row_weights, row_span = _interpolation(rows, study.spacing.row)
    column_weights, column_span = _interpolation(columns, study.spacing.column)
    images = row_weights @ study.images[..., row_span, column_span] @ column_weights.T
    in_rows, in_columns = (np.abs(np.arange(SIDE) - at.mean()) <= np.ptp(at) / 2 + 0.5 for at in (rows, columns))
    return Window(images, np.outer(in_rows, in_columns), rows, columns)


def _interpolation(positions: NDArray[np.float64], size_mm: float) -> tuple[Images, slice]:
    """Linear weights, (window pixel, study pixel), widened against aliasing; and the study pixels that they use."""
    targets = np.arange(SIDE).clip(positions[0], positions[-1])
    weights = (1 - np.abs(targets[:, None] - positions) / max(1, size_mm / PIXEL_MM)).clip(min=0)
    used = np.flatnonzero(weights.any(axis=0))
    span = slice(used[0], used[-1] + 1)
    return (weights[:, span] / weights.sum(axis=1, keepdims=True)).astype(np.float32), span
