"""The one reader of CSV and Excel tables. Every cell stays text, so IDs keep their leading zeros."""

import csv
import datetime
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from statistics import median_high
from typing import TYPE_CHECKING

from flwr_cardio.data.tree import File, check_archive
from flwr_cardio.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

DELIMITERS = (",", ";", "\t", "|")
# How far down the header is looked for.
TOP_ROWS = 50
BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}"})
"""How people and programs write "not known", in lower case."""

_UNIT = re.compile(r"-|[(\[]\D[^,]*[)\]]|y(ea)?rs?|[cm]m|kg|lbs?|%|m[ls]|mmhg|bpm|[a-z]+/[a-z]+[2²]?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)

HeaderTest = Callable[[Sequence[str]], bool]


def read_table(path: Path | File, *, header: HeaderTest | bool = True) -> "pd.DataFrame":
    """Trimmed text cells, indexed by row number as a spreadsheet shows it.

    Titles above the header, units under it, totals at the end, empty rows and columns, and repeats of the header are
    dropped. `header` may be a test that recognises the header row, which also picks a workbook's sheet; with False,
    columns are named 1, 2 and so on.
    """
    file = path if isinstance(path, File) else File(path.as_posix())
    content = file.read()
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(f"{file.name} is an old or locked Excel file. Save it as .xlsx or CSV, without a password.")
    first = None
    for cells in _sheets(content, file.name) if content.startswith(b"PK\3\4") else [_csv(content, file.name)]:
        cells = _trim(cells)
        if cells.empty:
            continue
        top = cells.head(TOP_ROWS).to_numpy().tolist()
        if callable(header) and (row := next((n for n, own in enumerate(top) if header(own)), None)) is not None:
            return _name_columns(cells, row, file.name)
        first = first or (cells, _first_full_row(top))
        if not callable(header):
            break
    if first is None:
        raise DataError(f"{file.name} is empty. Give a table with a header row and data.")
    if header is False:
        return first[0].set_axis([str(n + 1) for n in range(first[0].shape[1])], axis=1)
    return _name_columns(*first, file.name)


def _csv(content: bytes, name: str) -> "pd.DataFrame":
    import pandas as pd

    try:
        text = content.decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError as error:
        raise DataError(f"{name} is not UTF-8 text. Save it as `CSV UTF-8` or as .xlsx.") from error
    # Excel's hint for the delimiter is emptied, not removed, so that rows keep their numbers.
    text = re.sub(r'\A"?sep=.*?(?=[\r\n])', "", text).removesuffix("\x1a")
    if text.startswith("```"):
        text = text.rstrip().removesuffix("```")
    try:
        samples = {mark: _sample(text, mark) for mark in DELIMITERS}
        delimiter = max(DELIMITERS, key=lambda mark: _regularity(samples[mark]))
        table = pd.read_csv(
            io.StringIO(text, newline=None),
            sep=delimiter,
            names=range(max(map(len, samples[delimiter]), default=0) + 1),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise DataError(f"{name} is not a well-formed table ({cause}). Check its quotes and delimiters.") from error
    return table


def _sample(text: str, delimiter: str) -> list[list[str]]:
    lines = io.StringIO(text[: csv.field_size_limit()], newline=None)
    return list(islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 4 * TOP_ROWS))


def _regularity(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """How many rows split into the same number of cells, and that number."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _sheets(content: bytes, name: str) -> Iterator["pd.DataFrame"]:
    import openpyxl
    import pandas as pd

    try:
        check_archive(zipfile.ZipFile(io.BytesIO(content)), name)
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                # Some writers misstate the sheet's extent.
                sheet.reset_dimensions()
                rows = [[_as_shown(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows()]
                yield pd.DataFrame(dict(enumerate(zip_longest(*rows, fillvalue=""))), dtype=str)
    except (zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise DataError(f"{name} is damaged or is not an Excel workbook. Save it again as .xlsx or CSV.") from error


def _as_shown(value: object, number_format: str | None) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool) and float(value).is_integer():
        # An ID typed as 007 is often the number 7 in the format 000.
        return str(int(value)).zfill(len(number_format) if number_format and not number_format.strip("0") else 0)
    return "" if value is None else str(value)


def _trim(cells: "pd.DataFrame") -> "pd.DataFrame":
    import numpy as np
    import pandas as pd

    columns, filled = {}, np.zeros(len(cells), bool)
    for name in cells:
        # Each distinct value is cleaned once.
        codes, values = pd.factorize(cells[name])
        clean = np.array([_clean(value) for value in values.tolist()], object)
        if (nonblank := clean != "").any():
            columns[name] = clean[codes]
            filled |= nonblank[codes]
    return pd.DataFrame(columns, index=range(1, len(cells) + 1), dtype=str)[filled]


def _clean(cell: str) -> str:
    cell = cell.strip()
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell.replace("\N{NO-BREAK SPACE}", " ").strip(" \ufeff\u200b"))
    # ="007" is how a CSV file keeps Excel from dropping the zeros.
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def _first_full_row(top: Sequence[Sequence[str]]) -> int:
    counts = [sum(map(bool, row)) for row in top]
    return next(n for n, count in enumerate(counts) if count >= max(min(2, max(counts)), 0.7 * median_high(counts)))


def _name_columns(cells: "pd.DataFrame", row: int, name: str) -> "pd.DataFrame":
    names, body = cells.iloc[row].tolist(), cells.iloc[row + 1 :]
    if repeated := [column for column, count in Counter(names).items() if column and count > 1]:
        raise DataError(f"{name} has two columns named `{repeated[0]}`. Rename or remove one.")
    last = max(n for n, column in enumerate(names) if column)
    if (beyond := (body.iloc[:, last + 1 :] != "").any(axis=1)).any():
        raise DataError(
            f"Row {beyond.idxmax()} of {name} has more cells than the header. Name every column, and put quotes "
            "around cells that hold the delimiter."
        )
    suspects = body[body.iloc[:, last] == names[last]]
    body = _records(body.drop(suspects.index[(suspects == names).all(axis=1)]))
    keep = [n for n, column in enumerate(names) if column or (body.iloc[:, n] != "").any()]
    return body.iloc[:, keep].set_axis([names[n] or f"column {n + 1}" for n in keep], axis=1)


def _records(body: "pd.DataFrame") -> "pd.DataFrame":
    """Without a first row of units or a last one of totals, which would count as people. Both leave cells empty."""

    def filled(row: int) -> list[str]:
        cells = body.iloc[row].tolist() if len(body) else []
        return [cell for cell in cells if cell] if "" in cells else []

    if (cells := filled(0)) and all(map(_UNIT.fullmatch, cells)):
        body = body.iloc[1:]
    while (cells := filled(-1)) and _TOTAL.fullmatch(cells[0]) and not re.search(r"[^\W\d]", "".join(cells[1:])):
        body = body.iloc[:-1]
    return body
