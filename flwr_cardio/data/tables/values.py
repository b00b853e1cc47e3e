"""Recognising numbers and dates among a column's distinct cells."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flwr_cardio.errors import DataError

Parsed = tuple[NDArray[np.float64], list[str]]
"""Each cell's place on a line, NaN if it has none, and its usual spelling."""

_NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"-?[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+([.,]\d+)?") for mark in ",."}
DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d\d?\.?[- ][a-z]{3,9}[- ]\d\d(\d\d)?"
    r"|[a-z]{3,9} \d\d?,? \d{4})(?P<time>[ t]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
DATE_FORMATS = ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y")


def read_numbers(cells: Sequence[str], column: str) -> Parsed:
    texts = [re.sub(r"^\+|(?<=\d)[\s'\u2019](?=\d{3})", "", cell.replace("\N{MINUS SIGN}", "-")) for cell in cells]
    if with_comma := [text for text in texts if re.fullmatch(r"-?[\d.]*,[\d.,]+", text)]:
        grouped = all(_GROUPED[","].fullmatch(text) for text in with_comma)
        if grouped and not any("." in text or text.count(",") > 1 for text in texts):
            raise DataError(
                f"`{with_comma[0]}` in `{column}` may have a decimal comma or a thousands separator. Save the column "
                "with a decimal point and no separator."
            )
        if grouped:
            texts = [text.replace(",", "") for text in texts]
        else:
            texts = [(t.replace(".", "") if _GROUPED["."].fullmatch(t) and "," in t else t) for t in texts]
            texts = [text.replace(",", ".") for text in texts]
    values = np.array([float(text) if _NUMBER.fullmatch(text) else np.nan for text in texts])
    # Leading zeros stay, since a postcode needs them.
    return values, [t if t.isdecimal() else f"{v:.15g}" for t, v in zip(texts, values.tolist(), strict=True)]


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
