"""Reading a radius profile. The headings say what each column is, and in which unit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from flwr_cardio.data.tables.reader import read_table
from flwr_cardio.data.tables.values import read_numbers
from flwr_cardio.errors import DataError
from flwr_cardio.physiology.vessels.lumen import Floats, Lumen

MILLIMETRES = {"um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3}
# Columns of the lumen's size that differ by more than this cannot be the same measurement, rounded.
AGREEMENT = 0.03
EXAMPLE = "such as `distance_mm` and `radius_mm`, `diameter_mm` or `area_mm2`"

_KINDS = {
    "radius": {"radius", "radii", "r"},
    "diameter": {"diameter", "diam", "dia", "d"},
    "area": {"area", "csa"},
    "distance": {"distance", "dist", "position", "pos", "length", "arclength", "abscissa", "abscissas", "s"},
    **{axis: {axis} for axis in "xyz"},
}
# These mark a size that is not the lumen's, or seconds.
_OTHER = {"ref", "reference", "healthy", "stenosis", "curvature", "outer", "wall", "plaque", "eem", "stent", "time"}
_UNIT = re.compile(r"(um|mm|cm|m)2?|(micro|milli|centi)?met(?:er|re)s?")


@dataclass(frozen=True)
class Calibre:
    """What a kind of vessel can measure. Anything else is a wrong unit or a wrong file."""

    name: str
    widest_diameter_mm: tuple[float, float]
    length_mm: tuple[float, float]


@dataclass(frozen=True)
class _Heading:
    text: str
    kind: str
    unit: str


def read_profile(path: Path, calibre: Calibre, unit: str | None = None) -> Lumen:
    """The rows as they stand, from inlet to outlet. `unit` serves the headings that name none."""
    if unit is not None and unit not in MILLIMETRES:
        raise DataError(f"`{unit}` is no unit of length. Choose from {', '.join(MILLIMETRES)}.")
    if not path.is_file():
        raise DataError(f"{path} is no file. Give a CSV or Excel file with columns {EXAMPLE}.")
    table = read_table(path, header=lambda row: sum(bool(_heading(cell).kind) for cell in row) > 1)
    headings = [_heading(name) for name in table.columns]
    if len(table) and any(_unit(_words(cell)) for cell in table.iloc[0] if not re.match(r"[-+\d.]", cell)):
        headings = [_Heading(h.text, h.kind, h.unit or _unit(_words(table[h.text].iloc[0]))) for h in headings]
        table = table.iloc[1:]
    sizes = [h for h in headings if h.kind in ("radius", "diameter", "area")]
    places = [h for h in headings if h.kind == "distance"] or [h for h in headings if h.kind in ("x", "y", "z")]
    if not sizes or not places:
        raise DataError(
            f"{path.name} has no column for the {'distance along the vessel' if sizes else 'size of the lumen'} among "
            f"{', '.join(f'`{name}`' for name in table.columns[:12])}. Give it headings {EXAMPLE}."
        )
    if len({h.kind for h in places}) < len(places):
        raise DataError(f"{_both(places)} of {path.name} could each be the distance. Remove or rename one.")
    if len(table) < 2:
        raise DataError(f"{path.name} needs at least two rows: one for each point from the inlet to the outlet.")
    radius, *others = (_radius(table, heading, unit, path.name) for heading in sizes)
    for heading, other in zip(sizes[1:], others, strict=True):
        if not np.allclose(other, radius, rtol=AGREEMENT):
            raise DataError(f"{_both([sizes[0], heading])} of {path.name} give different lumens. Keep only one.")
    rows = np.column_stack([*(_in_mm(table, heading, unit, path.name) for heading in places), radius])
    new = np.append(True, np.diff(rows, axis=0).any(axis=1))
    lumen = Lumen(_distance(rows[new, :-1], table.index[new], path.name), radius[new])
    _check_calibre(lumen, calibre, path.name)
    return lumen


def _words(text: str) -> list[str]:
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    return re.findall(r"[a-z]+2?", text.replace("\N{GREEK SMALL LETTER MU}", "u"))


def _unit(words: Sequence[str]) -> str:
    for match in filter(None, map(_UNIT.fullmatch, words)):
        return match[1] or {"micro": "um", "milli": "mm", "centi": "cm", None: "m"}[match[2]]
    return ""


def _heading(text: str) -> _Heading:
    words = _words(text)
    kinds = [kind for kind, names in _KINDS.items() if names.intersection(words)]
    # "Position x" is a coordinate.
    kind = next((axis for axis in kinds if axis in "xyz"), kinds[0]) if kinds else ""
    unfit = "%" in text or _OTHER.intersection(words) or {"radius", "diameter"} <= {*words}
    return _Heading(text, "" if unfit else kind, _unit(words))


def _both(headings: Sequence[_Heading]) -> str:
    return f"`{headings[0].text}` and `{headings[1].text}`"


def _in_mm(table: pd.DataFrame, heading: _Heading, unit: str | None, file: str) -> Floats:
    power = 2 if heading.kind == "area" else 1
    if not (unit := heading.unit or unit):
        raise DataError(
            f"`{heading.text}` in {file} names no unit ({', '.join(MILLIMETRES)}). Head it "
            f"`{heading.kind}_mm{'2' * (power - 1)}`, or give `--unit mm`, if that is what it holds."
        )
    cells = table[heading.text]
    values, _ = read_numbers([cell.removesuffix(unit).rstrip() for cell in cells], heading.text)
    if (wrong := ~np.isfinite(values)).any():
        cell = cells[wrong].iloc[0]
        raise DataError(
            f"Row {cells.index[wrong][0]} of {file} has {f'`{cell}`' if cell else 'nothing'} for "
            f"`{heading.text}`. Give a number, or remove the row."
        )
    return np.asarray(values * MILLIMETRES[unit] ** power)


def _radius(table: pd.DataFrame, heading: _Heading, unit: str | None, file: str) -> Floats:
    size = _in_mm(table, heading, unit, file)
    if (closed := size <= 0).any():
        raise DataError(
            f"Row {table.index[closed][0]} of {file} has {table[heading.text][closed].iloc[0]} for "
            f"`{heading.text}`, which must be above 0. Correct it; an occluded vessel has no flow to model."
        )
    return np.sqrt(size / np.pi) if heading.kind == "area" else size / 2 if heading.kind == "diameter" else size


def _distance(places: Floats, rows: "pd.Index[int]", file: str) -> Floats:
    """`places` is (point, 1) for distances, or holds the centreline's coordinates."""
    steps = np.diff(places, axis=0)
    if places.shape[1] > 1:
        lengths = np.linalg.norm(steps, axis=1)
        distance = np.append(0, lengths.cumsum())
        # A long jump back towards the inlet starts another branch.
        away = np.linalg.norm(places - places[0], axis=1)
        wrong = (lengths == 0) | ((away[1:] < away[:-1] / 2) & (away[:-1] > away.max() / 4))
    else:
        distance, wrong = places[:, 0], steps[:, 0] <= 0
    if wrong.any():
        raise DataError(
            f"Row {rows[wrong.argmax() + 1]} of {file} lies no farther along the vessel than the row before. List one "
            "vessel from its inlet to its outlet, with rising distances."
        )
    return distance


def _check_calibre(lumen: Lumen, calibre: Calibre, file: str) -> None:
    widest = 2 * lumen.radius.max()
    for what, value, (least, most) in (
        ("wide", widest, calibre.widest_diameter_mm),
        ("long", lumen.length, calibre.length_mm),
    ):
        if not least <= value <= most:
            raise DataError(
                f"The vessel in {file} is {value:.4g} mm {what}, but {calibre.name} must be {least:g} to {most:g} mm "
                f"{what}. Check the headings' units, radius against diameter, and for a mistyped value."
            )
    if lumen.radius.min() < widest / 200:
        raise DataError(
            f"The vessel in {file} is as good as occluded at {lumen.distance[lumen.radius.argmin()]:g} mm, so it has "
            "no flow to model. Check that value."
        )
