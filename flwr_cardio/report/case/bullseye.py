"""The standard polar plot: from the apex, with the base outside, the anterior wall on top and the septum left."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass

from flwr_cardio.imaging.measures import Floats
from flwr_cardio.imaging.segments import SEGMENTS
from flwr_cardio.report.case.colours import ColourScale, ink_on
from flwr_cardio.report.page import MISSING

# From the base's outer edge to the apical cap, which short-axis slices do not show.
RADII = (100, 72, 44, 14)
RV_RADII = (133, 123, 113, 103)
RV_DEGREES = 110


@dataclass(frozen=True)
class Cell:
    name: str
    path: str
    colour: str
    text: str
    ink: str
    x: int
    y: int


@dataclass(frozen=True)
class Bullseye:
    caption: str
    cells: Sequence[Cell]
    scale: ColourScale
    with_rv: bool


def bullseye(caption: str, values: Floats, scale: ColourScale, style: str = "", rv: Floats | None = None) -> Bullseye:
    """`values` follow `SEGMENTS`, and are written in the format `style`, if any. `rv` adds three arcs on the left."""
    places = [(s.name, RADII[s.level : s.level + 2], s.degrees, s.width) for s in SEGMENTS]
    numbers = values.tolist()
    if rv is not None:
        places += [("right ventricle", RV_RADII[level : level + 2], 180, RV_DEGREES) for level in range(len(rv))]
        numbers += rv.tolist()
    cells = []
    for (name, (outer, inner), degrees, width), value in zip(places, numbers, strict=True):
        colour, middle = scale.colour(value), _point((outer + inner) / 2, degrees)
        text = style and (format(value, style) if math.isfinite(value) else MISSING)
        path = sector_path(0, outer, degrees, width, inner)
        cells.append(Cell(name, path, colour, text, ink_on(colour), round(middle.real), round(middle.imag)))
    return Bullseye(caption, cells, scale, rv is not None)


def sector_path(centre: complex, outer: float, degrees: float, width: float, inner: float = 0) -> str:
    """SVG path data. `degrees` is the direction of its middle, anticlockwise on the page."""
    start, end = degrees - width / 2, degrees + width / 2
    corners = (centre + _point(*polar) for polar in ((outer, start), (outer, end), (inner, end), (inner, start)))
    a, b, c, d = (f"{corner.real:.1f} {corner.imag:.1f}" for corner in corners)
    return f"M{a}A{outer:.0f} {outer:.0f} 0 0 0 {b}L{c}" + (f"A{inner} {inner} 0 0 1 {d}Z" if inner else "Z")


def _point(radius: float, degrees: float) -> complex:
    return cmath.rect(radius, -math.radians(degrees))
