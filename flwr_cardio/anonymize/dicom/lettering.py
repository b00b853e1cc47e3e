"""Finding text that was drawn into pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

STROKE_PIXELS = 4
STROKES_IN_A_LINE = 4
# Shares of the image's range.
EVENNESS = 0.004
CONTRAST = 0.2
MAX_STROKE_WIDTH = 8


def has_lettering(image: NDArray[Any]) -> bool:
    """Whether several thin, bright strokes of one even value stand side by side, upright or on their side.

    Tissue has noise, and where it is clipped to white it forms blobs, not rows of straight strokes.
    """
    pixels = image.astype(np.int32)
    span = int(np.ptp(pixels))
    bright = pixels >= pixels.min() + max(CONTRAST * span, 1)
    return _has_stems(pixels, bright, span) or _has_stems(pixels.T, bright.T, span)


def _has_stems(pixels: NDArray[np.int32], bright: NDArray[np.bool_], span: int) -> bool:
    height, width = pixels.shape
    if height < STROKE_PIXELS:
        return False
    even = (abs(pixels[1:] - pixels[:-1]) <= int(EVENNESS * span)) & bright[1:]
    runs = np.logical_and.reduce([even[step : height - STROKE_PIXELS + 1 + step] for step in range(STROKE_PIXELS - 1)])
    rows, columns = np.divmod(np.flatnonzero(runs), width)
    down = rows[:, None] + np.arange(STROKE_PIXELS)
    dark = pixels[rows, columns] - CONTRAST * span

    def is_dark(offset: int) -> NDArray[np.bool_]:
        beside = pixels[down, (columns[:, None] + offset).clip(0, width - 1)]
        return np.asarray(beside.max(axis=1) <= dark)

    # A smoothed letter takes two pixels to rise.
    edge = is_dark(-1) | is_dark(-2)
    rows, columns, down, dark = rows[edge], columns[edge], down[edge], dark[edge]
    if len(rows) < STROKES_IN_A_LINE:
        return False
    thin = np.logical_or.reduce([is_dark(offset) for offset in range(1, MAX_STROKE_WIDTH + 1)])
    stems = np.zeros((height + STROKE_PIXELS, width + 1), bool)
    stems[down[thin], columns[thin, None] + 1] = True
    return bool((stems[:, 1:] & ~stems[:, :-1]).sum(axis=1).max() >= STROKES_IN_A_LINE)
