"""The cells of a CSV file, or of each sheet of a workbook, as trimmed text."""

import csv
import datetime
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import TYPE_CHECKING

from flwr_cardio.data.tree import File, check_archive
from flwr_cardio.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

DELIMITERS = (",", ";", "\t", "|")
LINES_SAMPLED = 200


@dataclass(frozen=True)
class Worksheet:
    cells: "pd.DataFrame"
    """Without empty rows and columns. Rows are numbered from 1 and columns from 0, as they lie in the file."""
    name: str = ""
    hidden: bool = False
    widths: "pd.Series[int] | None" = None
    """How many cells each line of a CSV file has, empty ones included."""


def read_worksheets(file: File) -> list[Worksheet]:
    """Those that are not empty."""
    content = file.read()
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(f"{file.name} is an old or locked Excel file. Save it as .xlsx or CSV, without a password.")
    worksheets = _sheets(content, file.name) if content.startswith(b"PK\3\4") else [_csv(content, file.name)]
    return [worksheet for worksheet in worksheets if not worksheet.cells.empty]


def _csv(content: bytes, name: str) -> Worksheet:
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
        # pandas fills a short line with empty cells, and does not say so.
        widths = list(map(len, _lines(text, delimiter)))
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise DataError(f"{name} is not a well-formed table ({cause}). Check its quotes and delimiters.") from error
    cells = _trim(table)
    if '"' in text:
        _check_quotes(cells, delimiter, _regularity(samples[delimiter])[1], name)
    return Worksheet(cells, widths=pd.Series(widths, range(1, len(widths) + 1), int))


def _check_quotes(cells: "pd.DataFrame", delimiter: str, width: int, name: str) -> None:
    """Two stray quotes in one column make one cell of all the rows between them."""
    for _, column in cells.items():
        for row, cell in column[column.str.contains("\n", regex=False)].items():
            if width > 2 and cell.count(delimiter) == cell.count("\n") * (width - 1):
                raise DataError(f"A quote in row {row} of {name} runs on over the next rows. Close or remove it.")


def _lines(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)


def _sample(text: str, delimiter: str) -> list[list[str]]:
    return list(islice(_lines(text[: csv.field_size_limit()], delimiter), LINES_SAMPLED))


def _regularity(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """How many rows split into the same number of cells, and that number."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _sheets(content: bytes, name: str) -> Iterator[Worksheet]:
    import openpyxl
    import pandas as pd

    try:
        check_archive(zipfile.ZipFile(io.BytesIO(content)), name)
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in book.worksheets:
            # Some writers misstate the sheet's extent.
            sheet.reset_dimensions()
            rows = [[_as_shown(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows()]
            cells = pd.DataFrame(dict(enumerate(zip_longest(*rows, fillvalue=""))), dtype=str)
            yield Worksheet(_trim(cells), sheet.title, hidden=sheet.sheet_state != "visible")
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
