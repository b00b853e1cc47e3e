"""Finding text that was drawn into pixels."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.data.tree import group_by

STROKE_PIXELS = 4
STROKES_IN_A_LINE = GLYPHS_IN_A_LINE = 4
# Shares of the image's range.
EVENNESS = 0.004
CONTRAST = 0.2
INKS = (0.45, 0.7)
# In pixels.
MAX_STROKE_WIDTH = 8
MIN_GLYPH_HEIGHT = 5


def has_lettering(image: NDArray[Any]) -> bool:
    """Upright or on its side. Stems show even over bright tissue, and glyphs even where no stroke is straight."""
    pixels = image.astype(np.int32)
    span = int(np.ptp(pixels))
    bright = pixels >= pixels.min() + max(CONTRAST * span, 1)
    if _has_stems(pixels, bright, span) or _has_stems(pixels.T, bright.T, span):
        return True
    shapes = (ndimage.label(pixels > pixels.min() + int(ink * span), np.ones((3, 3)))[0] for ink in INKS)
    return any(_has_glyphs(own) or _has_glyphs([box[::-1] for box in own]) for own in map(ndimage.find_objects, shapes))


def _has_glyphs(boxes: list[tuple[slice, slice]]) -> bool:
    """Whether bright shapes with the very same top and bottom follow each other closely."""
    tall = (box for box in boxes if box[0].stop - box[0].start >= MIN_GLYPH_HEIGHT)
    for (top, bottom), line in group_by(tall, lambda box: (box[0].start, box[0].stop)).items():
        spans = sorted((across.start, across.stop) for _, across in line)
        run = 1
        for (_, end), (start, _) in pairwise(spans):
            run = run + 1 if start - end <= 2 * (bottom - top) else 1
            if run == GLYPHS_IN_A_LINE:
                return True
    return False


def _has_stems(pixels: NDArray[np.int32], bright: NDArray[np.bool_], span: int) -> bool:
    """Whether thin, bright strokes of one even value stand side by side. Tissue has noise, or is clipped in blobs."""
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
