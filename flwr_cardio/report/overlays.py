"""A slice with its contours."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from flwr_cardio.data.study import Masks, Structure
from flwr_cardio.report.content import Overlay
from flwr_cardio.report.plots import Pen, Picture, svg_uri

# The Okabe-Ito colours that stand out on grey, each with the mask values that it encloses. Later ones lie on top.
OUTLINES = (
    (Pen("RV cavity", "#56b4e9"), (Structure.RV,)),
    (Pen("Myocardium", "#f0e442"), (Structure.MYOCARDIUM, Structure.LV)),
    (Pen("LV cavity", "#d55e00"), (Structure.LV,)),
)
FOUND = Pen("Segmenter", "#ffffff")
REFERENCE = Pen("Reference", "#ffffff", (2.5, 2.0))
SIDE_INCHES = 2.6


def overlay_picture(overlay: Overlay) -> Picture:
    figure = Figure(figsize=(SIDE_INCHES, SIDE_INCHES), dpi=100, facecolor="black")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.imshow(overlay.image, cmap="gray", vmin=0, vmax=1, aspect=overlay.pixel_aspect, interpolation="bicubic")
    axes.set_autoscale_on(False)
    if overlay.reference is not None:
        _draw_contours(axes, overlay.reference, REFERENCE)
    _draw_contours(axes, overlay.mask, FOUND)
    return Picture(overlay.caption, svg_uri(figure))


def overlay_legend(overlays: Sequence[Overlay]) -> list[Pen]:
    """To be shown on a dark ground, as the contours are."""
    has_reference = any(overlay.reference is not None for overlay in overlays)
    return [pen for pen, _ in OUTLINES] + ([FOUND, REFERENCE] if has_reference else [])


def _draw_contours(axes: Axes, mask: Masks, stroke: Pen) -> None:
    # The border closes the contour of a structure that touches the image's edge.
    padded = np.pad(mask, 1)
    rows, columns = (np.arange(length) - 1 for length in padded.shape)
    for pen, enclosed in OUTLINES:
        if (mask == enclosed[0]).any():
            inside = np.isin(padded, enclosed)
            axes.contour(columns, rows, inside, [0.5], colors=pen.colour, linewidths=1, linestyles=[stroke.linestyle])
