"""A page that shows every study of a cohort, so that a wrong series or a misplaced frame is seen at a glance."""

import base64
import io
from collections.abc import Sequence

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from flwr_cardio.data.study import Skipped, Structure, Study
from flwr_cardio.data.tree import group_by
from flwr_cardio.report.page import render_page

TILES = 8
TILE_PIXELS = 128
WHITE_QUANTILE = 0.995
TINTS = {Structure.RV: (86, 180, 233), Structure.MYOCARDIUM: (240, 228, 66), Structure.LV: (213, 94, 0)}
TINT_SHARE = 0.4


def thumbnails(study: Study) -> list[str]:
    """Two strips as data URIs: through the slices at one frame, and through the beat at the middle slice."""
    frames, slices = study.images.shape[:2]
    shown = min(study.masks, default=0)
    through_slices = [(shown, int(index)) for index in np.linspace(0, slices - 1, min(TILES, slices)).round()]
    through_beat = [(frame * frames // min(TILES, frames), slices // 2) for frame in range(min(TILES, frames))]
    window = np.quantile(study.images[shown, :, ::2, ::2], (0, WHITE_QUANTILE))
    return [_strip(study, places, window) for places in (through_slices, through_beat)]


def contact_sheet(
    studies: Sequence[tuple[object, Sequence[str]]], skipped: Sequence[Skipped], warnings: Sequence[str]
) -> str:
    """Each study is its summary and its thumbnails."""
    reasons = group_by(skipped, lambda item: item.reason)
    values = {"studies": studies, "left_out": len(skipped), "reasons": reasons, "warnings": warnings}
    return render_page("contact_sheet.html", synthetic=False, **values)


def _strip(study: Study, places: Sequence[tuple[int, int]], window: NDArray[np.floating]) -> str:
    extent_mm = np.multiply(study.images.shape[:1:-1], (study.spacing.column, study.spacing.row))
    width, height = (max(round(side), 1) for side in TILE_PIXELS * extent_mm / extent_mm.max())
    strip = PIL.Image.new("RGB", (TILES * TILE_PIXELS, height), "white")
    for tile, (frame, index) in enumerate(places):
        grey = 255 * ((study.images[frame, index] - window[0]) / (np.ptp(window) or 1)).clip(0, 1)
        colour = np.stack([grey] * 3, axis=-1)
        for structure, tint in TINTS.items() if frame in study.masks else ():
            inside = study.masks[frame][index] == structure
            colour[inside] += TINT_SHARE * (tint - colour[inside])
        strip.paste(PIL.Image.fromarray(colour.astype(np.uint8)).resize((width, height)), (tile * TILE_PIXELS, 0))
    content = io.BytesIO()
    strip.save(content, "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
