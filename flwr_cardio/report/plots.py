"""Line charts, and what all pictures share.

Titles and legends are left to the page. There they wrap on a narrow screen and can be searched, and a class name never
meets matplotlib, which would read `$` as mathematics and hide a label that starts with an underscore.
"""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

# Okabe and Ito's palette, without the yellow that vanishes on paper.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#222222", "#56b4e9")
# Four patterns and seven colours give 28 different pens, and tell neighbours apart in a grey print.
DASHES = ((), (4.0, 1.5), (1.0, 1.2), (5.0, 1.2, 1.0, 1.2))
INK = "#4a5563"
GRID = "#e3e7ec"
LINE_POINTS = 1.6


@dataclass(frozen=True)
class Pen:
    """A line's look, and its meaning in the legend."""

    label: str
    colour: str
    dashes: tuple[float, ...] = ()
    """Lengths of dash and gap, in line widths."""

    @property
    def linestyle(self) -> tuple[float, tuple[float, ...]] | str:
        return (0, self.dashes) if self.dashes else "solid"


@dataclass(frozen=True)
class Picture:
    """What the `picture` macro of `parts.html` shows."""

    caption: str
    uri: str
    legend: Sequence[Pen] = ()


def nth_pen(index: int, label: str) -> Pen:
    return Pen(label, COLOURS[index % len(COLOURS)], DASHES[index % len(DASHES)])


def svg_uri(figure: Figure) -> str:
    """A data URI, the same for the same figure."""
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "flwr-cardio", "svg.image_inline": True}):
        figure.savefig(svg, format="svg", dpi="figure", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def new_chart(
    x_label: str, y_label: str = "", *, height_inches: float = 2.7, width_inches: float = 4.2
) -> tuple[Figure, Axes]:
    """Margins are fixed, because automatic layout draws everything twice."""
    figure = Figure(figsize=(width_inches, height_inches))
    left, bottom = 0.61 / width_inches, 0.48 / height_inches
    axes = figure.add_axes((left, bottom, 0.975 - left, 0.94 - bottom))
    axes.set_xlabel(x_label, color=INK, fontsize=9, parse_math=False)
    axes.set_ylabel(y_label, color=INK, fontsize=9, parse_math=False)
    axes.tick_params(length=0, labelsize=9, labelcolor=INK)
    axes.ticklabel_format(axis="y", scilimits=(-2, 4), useOffset=False)
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    axes.grid(color=GRID)
    axes.spines[:].set_visible(False)
    return figure, axes


def draw_line(axes: Axes, x: ArrayLike, y: ArrayLike, pen: Pen) -> None:
    """Values that are not finite leave a gap, and a value with no neighbour to join becomes a dot."""
    known = np.isfinite(y)
    padded = np.pad(known, 1)
    axes.plot(
        x,
        np.where(known, y, np.nan),
        color=pen.colour,
        linestyle=pen.linestyle,
        linewidth=LINE_POINTS,
        marker="o",
        markersize=4,
        markevery=known & ~padded[:-2] & ~padded[2:],
    )


def chart_by_round(caption: str, lines: Sequence[tuple[Pen, Sequence[float]]], unit: str = "") -> Picture:
    """Each line holds a value for round 1, 2 and so on. Amounts, which have a unit, are drawn from zero."""
    figure, axes = new_chart("Round", unit)
    for pen, values in lines:
        draw_line(axes, np.arange(1, len(values) + 1), values, pen)
    axes.set_xlim(0.5, max(1, *(len(values) for _, values in lines)) + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if unit:
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    return Picture(caption, svg_uri(figure), [pen for pen, _ in lines])


def roc_chart(caption: str, curves: Sequence[tuple[Pen, Sequence[float], Sequence[float]]]) -> Picture:
    """Each curve is a pen, false positive rates and true positive rates."""
    figure, axes = new_chart("1 \N{MINUS SIGN} specificity", "Sensitivity", height_inches=3.6)
    axes.plot((0, 1), (0, 1), color=INK, linewidth=0.6, alpha=0.5)
    for pen, false_positives, true_positives in curves:
        draw_line(axes, false_positives, true_positives, pen)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return Picture(caption, svg_uri(figure), [pen for pen, _, _ in curves])
