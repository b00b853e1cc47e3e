"""The one reader of CSV and Excel tables. Every cell stays text, so IDs keep their leading zeros."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_high
from typing import TYPE_CHECKING

from flwr_cardio.data.tables.worksheets import Worksheet, read_worksheets
from flwr_cardio.data.tree import File
from flwr_cardio.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

# How far down the header is looked for.
TOP_ROWS = 50
DASHES = frozenset({"-", "--", "\N{EN DASH}", "\N{EM DASH}"})
BLANKS = DASHES | {"", "na", "n/a", "#n/a", "nan", "null", "?"}
"""How people and programs write "not known", in lower case."""

_UNIT = re.compile(r"-|[(\[]\D[^,]*[)\]]|y(ea)?rs?|[cm]m|kg|lbs?|%|m[ls]|mmhg|bpm|[a-z]+/[a-z]+[2²]?", re.IGNORECASE)
_TOTAL = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_POSITIVE = re.compile(r"[(\[]?\d?-?/?[+±][+/-]*[)\]]?|pos(itive?)?", re.IGNORECASE)

HeaderTest = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Table:
    name: str
    """For messages: the file's name, with the sheet's if several are read."""
    cells: "pd.DataFrame"
    """Trimmed text, indexed by row number as a spreadsheet shows it."""
    sheet: str = ""
    """Empty unless several are read."""
    cut_short: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """The lines of a CSV file that end too soon, each with the columns that it lacks. Those cells are empty."""
    passed_over: Sequence[int] = ()
    """The rows that are no records: titles, units, totals and repeats of the header."""


@dataclass(frozen=True)
class Book:
    tables: Sequence[Table]
    unread: Sequence[str]
    """A sentence for each sheet that is none of them."""

    @property
    def warnings(self) -> list[str]:
        """These name every sheet and row that has content and is no record."""
        return [*self.unread] + [
            f"Rows of {table.name} taken for titles, units, totals or headings: {spans(table.passed_over)}."
            for table in self.tables
            if table.passed_over
        ]


def read_book(path: Path | File, *, header: HeaderTest | bool = True) -> Book:
    """A CSV file's table, or one for each visible sheet that has the same headings.

    `header` may be a test that recognises the header row, which also picks a workbook's first table. With False,
    columns are named 1, 2 and so on, and the sheets that are read have the same number of columns.
    """
    file = path if isinstance(path, File) else File(path.as_posix())
    sheets = read_worksheets(file)
    visible = [sheet for sheet in sheets if not sheet.hidden]
    if not visible:
        raise DataError(f"{file.name} is empty. Give a table with a header row and data.")
    if header is False:
        found = [(sheet, None) for sheet in visible if sheet.cells.shape[1] == visible[0].cells.shape[1]]
        return _book(found, sheets, file.name)
    return _book(_with_same_headings(visible, header if callable(header) else lambda _: False), sheets, file.name)


def read_table(path: Path | File, *, header: HeaderTest | bool = True) -> "pd.DataFrame":
    """The cells of a file that must hold one table. See `read_book`."""
    first, *others = read_book(path, header=header).tables
    if others:
        sheets = ", ".join(f"`{table.sheet}`" for table in (first, *others))
        raise DataError(f"The sheets {sheets} of {path.name} each hold such a table. Save the one you mean by itself.")
    return first.cells


def blanks_among(values: Iterable[str]) -> frozenset[str]:
    """Those of `BLANKS` that mean "not known" in a column with these values.

    Beside `+`, a dash is a negative result. Beside other codes of two capitals, such as `EU`, `NA` is one more.
    """
    known = {value for value in values if value.casefold() not in BLANKS}
    if any(map(_POSITIVE.fullmatch, known)) and not any(value.casefold().startswith("neg") for value in known):
        return BLANKS - DASHES
    codes = sum(bool(re.fullmatch(r"(?!NO|SI|JA|OK)[A-Z]{2}", value)) for value in known)
    return BLANKS - {"na"} if 2 * codes > len(known) else BLANKS


def spans(rows: Iterable[int]) -> str:
    """Row numbers as `1, 4 to 9`."""
    numbers = set(rows)
    firsts, lasts = (sorted(n for n in numbers if n + step not in numbers) for step in (-1, 1))
    return ", ".join(f"{a}" if a == b else f"{a} to {b}" for a, b in zip(firsts, lasts, strict=True))


def _with_same_headings(sheets: Sequence[Worksheet], is_header: HeaderTest) -> list[tuple[Worksheet, int]]:
    """Each with the place of its header among its rows."""
    tops = [sheet.cells.head(TOP_ROWS).to_numpy().tolist() for sheet in sheets]
    headers = ((index, n) for index, top in enumerate(tops) for n, row in enumerate(top) if is_header(row))
    first, place = next(headers, (0, _first_full_row(tops[0])))

    def words(row: Sequence[str]) -> set[str]:
        return {re.sub(r"[\s_]", "", cell.casefold()) for cell in row if cell}

    found, wanted = [], words(tops[first][place])
    for index, (sheet, top) in enumerate(zip(sheets, tops, strict=True)):
        alike = (n for n, row in enumerate(map(words, top)) if 2 * len(row & wanted) > len(row | wanted))
        if (own := place if index == first else next(alike, None)) is not None:
            found.append((sheet, own))
    return found


def _book(found: Sequence[tuple[Worksheet, int | None]], sheets: Sequence[Worksheet], file: str) -> Book:
    read = {sheet.name for sheet, _ in found}
    unread = [
        f"The sheet `{sheet.name}` of {file} was not read: it {'is hidden' if sheet.hidden else 'has other columns'}."
        for sheet in sheets
        if sheet.name not in read
    ]
    return Book([_table(sheet, row, file, sheet.name if len(found) > 1 else "") for sheet, row in found], unread)


def _table(sheet: Worksheet, header: int | None, file: str, title: str) -> Table:
    name = f"{file}, sheet `{title}`" if title else file
    if header is None:
        cells, names = sheet.cells, [str(n + 1) for n in range(sheet.cells.shape[1])]
    else:
        cells, names = _under_header(sheet.cells, header, name)
    cut_short = {}
    if sheet.widths is not None:
        places, widths = list(map(int, cells.columns)), sheet.widths[cells.index]
        short = widths[widths <= places[-1]]
        for row, width in zip(short.index.tolist(), short.tolist(), strict=True):
            cut_short[row] = [column for column, place in zip(names, places, strict=True) if place >= width]
    others = sheet.cells.index if header is None else sheet.cells.index.delete(header)
    return Table(name, cells.set_axis(names, axis=1), title, cut_short, others.difference(cells.index).tolist())


def _first_full_row(top: Sequence[Sequence[str]]) -> int:
    counts = [sum(map(bool, row)) for row in top]
    return next(n for n, count in enumerate(counts) if count >= max(min(2, max(counts)), 0.7 * median_high(counts)))


def _under_header(cells: "pd.DataFrame", row: int, name: str) -> tuple["pd.DataFrame", list[str]]:
    """The records, and the names of their columns."""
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
    return body.iloc[:, keep], [names[n] or f"column {n + 1}" for n in keep]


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
