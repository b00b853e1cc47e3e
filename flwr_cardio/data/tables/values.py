"""Recognising numbers and dates among a column's distinct cells."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flwr_cardio.errors import DataError

Parsed = tuple[NDArray[np.float64], list[str]]
"""Each cell's place on a line, NaN if it has none, and its usual spelling."""

_PLAIN = r"-?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?"
_GROUPED = r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"
_NUMBER = re.compile(f"{_PLAIN}|{_GROUPED}", re.IGNORECASE)
_OTHER_MARKS = str.maketrans(".,", ",.")
# A reading of `1,250` that lies this many times beyond a declared range is not the one that was meant.
FAR_BEYOND = 10
DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d\d?\.?[- ][a-z]{3,9}[- ]\d\d(\d\d)?"
    r"|[a-z]{3,9} \d\d?,? \d{4})(?P<time>[ t]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
DATE_FORMATS = ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y")


def read_numbers(
    cells: Sequence[str], column: str, *, within: tuple[float, float] | None = None, alone: bool = False
) -> Parsed:
    """`1,250` and `1.250` have two readings each. The declared range, `within`, may rule one out.

    Failing that, the other cells may show the decimal mark. With `alone` they may not, as DP needs: another cell can
    then stop the reading, but never change a value.
    """
    texts = [re.sub(r"^\+|(?<=\d)[\s'\u2019](?=\d{3})", "", cell.replace("\N{MINUS SIGN}", "-")) for cell in cells]
    by_point = np.array([_number(text) for text in texts])
    by_comma = np.array([_number(text.translate(_OTHER_MARKS)) for text in texts])
    values = np.where(np.isnan(by_point), by_comma, by_point)
    shows_point = (np.isnan(by_comma) & ~np.isnan(by_point)).any()
    shows_comma = (np.isnan(by_point) & ~np.isnan(by_comma)).any()
    unsettled = abs(by_point - by_comma) > 0
    if within:
        point_fits, comma_fits = _near(by_point, *within), _near(by_comma, *within)
        values = np.where(unsettled & comma_fits & ~point_fits, by_comma, values)
        unsettled &= point_fits == comma_fits
    if shows_point != shows_comma and not alone:
        values = np.where(unsettled & shows_comma, by_comma, values)
    elif doubtful := [texts[n] for n in np.flatnonzero(unsettled) if shows_comma or "," in texts[n]]:
        raise DataError(
            f"`{doubtful[0]}` in `{column}` may have a decimal {'comma' if ',' in doubtful[0] else 'point'} or a "
            "thousands separator. Save the column with a decimal point and no separator."
        )
    # Leading zeros stay, since a postcode needs them.
    return values, [t if t.isdecimal() else f"{v:.15g}" for t, v in zip(texts, values.tolist(), strict=True)]


def _number(text: str) -> float:
    return float(text.replace(",", "")) if _NUMBER.fullmatch(text) else np.nan


def _near(values: NDArray[np.float64], low: float, high: float) -> NDArray[np.bool_]:
    least, most = max(low, -high, 0), max(-low, high)
    return (least / FAR_BEYOND <= abs(values)) & (abs(values) <= most * FAR_BEYOND)


def read_dates(cells: Sequence[str], column: str) -> Parsed:
    """To the day: a time of day would only single people out."""
    matches = [DATE.fullmatch(cell) for cell in cells]
    days = pd.Series([re.sub(r"[-/., ]+", "-", match[1]) if match else "" for match in matches], dtype=object)
    readings = [pd.to_datetime(days, format=form, errors="coerce").to_numpy("datetime64[D]") for form in DATE_FORMATS]
    day_first, month_first = (int((~np.isnat(reading)).sum()) for reading in readings[1:3])
    if day_first == month_first and (differ := ~np.isnat(readings[1]) & (readings[1] != readings[2])).any():
        raise DataError(
            f"`{cells[differ.argmax()]}` in `{column}` may have the day or the month first. Write dates as 2024-12-31."
        )
    del readings[1 if month_first > day_first else 2]
    dates = np.fmax.reduce(readings)
    return np.where(np.isnat(dates), np.nan, dates.astype(np.int64)), dates.astype(str).tolist()
