"""Table 1, as a page and as rows for a spreadsheet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from flwr_cardio.report.page import MISSING, render_page, same_decimals

WITHHELD: Literal["withheld"] = "withheld"
MARK = "*"

Value = float | Literal["withheld"] | None
Cell = Mapping[str, Value]
"""By statistic, such as `n`, `mean` or `missing`. None where there is no such figure."""


@dataclass(frozen=True)
class Characteristic:
    section: str
    name: str
    level: str
    """Empty for a number, and for the row that counts a category's missing values."""
    cells: Sequence[Cell]


@dataclass(frozen=True)
class TableOne:
    columns: Sequence[str]
    """The first is for all patients."""
    patients: Sequence[Value]
    rows: Sequence[Characteristic]

    def only(self, columns: Iterable[int]) -> "TableOne":
        places = list(columns)
        rows = [replace(row, cells=[row.cells[n] for n in places]) for row in self.rows]
        return TableOne([self.columns[n] for n in places], [self.patients[n] for n in places], rows)


@dataclass(frozen=True)
class Line:
    """A row of the page's table."""

    kind: Literal["section", "variable", "detail"]
    title: str
    cells: Sequence[str] = ()


def table_rows(table: TableOne, flow: Mapping[str, Value]) -> list[Sequence[object]]:
    """With one figure to a cell, under a row of headings."""
    blank = [None] * (len(table.columns) - 1)
    return [
        ["section", "variable", "level", "statistic", *table.columns],
        *(["Patient flow", step, "", "n", count, *blank] for step, count in flow.items()),
        ["Patient flow", "Patients", "", "n", *table.patients],
        *(
            [row.section, row.name, row.level, statistic, *(cell[statistic] for cell in row.cells)]
            for row in table.rows
            for statistic in row.cells[0]
        ),
    ]


def render_table1(
    tables: Mapping[str, TableOne],
    flow: Mapping[str, Value],
    facts: Mapping[str, str],
    *,
    k: int,
    noise: float,
    synthetic: bool,
) -> str:
    """`tables` are by their titles. `noise` is the deviation on each count under DP, and otherwise 0."""
    first = next(iter(tables.values()))
    unrecorded = [row.name for row in first.rows if row.cells[0].get("missing") == first.patients[0] and not noise]
    return render_page(
        "table1.html",
        synthetic=synthetic,
        tables=[(title, own.columns, list(_lines(own, unrecorded))) for title, own in tables.items()],
        flow={step: _text(count) for step, count in {**flow, "Patients": first.patients[0]}.items()},
        unrecorded=unrecorded,
        facts=facts,
        k=k,
        noise=noise,
    )


def _lines(table: TableOne, unrecorded: Sequence[str]) -> Iterator[Line]:
    yield Line("variable", "Patients", [_text(count) for count in table.patients])
    for section, rows in groupby((row for row in table.rows if row.name not in unrecorded), lambda row: row.section):
        yield Line("section", section)
        for name, own in groupby(rows, lambda row: row.name):
            yield from _variable_lines(name, list(own))


def _variable_lines(name: str, rows: Sequence[Characteristic]) -> Iterator[Line]:
    last = rows[-1].cells
    if "mean" in last[0]:
        # A variable has the same decimals in every cell.
        sizes = [abs(value) for own in last for key in ("mean", "sd") if isinstance(value := own[key], int | float)]
        form = same_decimals(max(sizes, default=0))
        yield Line("variable", name, [_pair(form, own["mean"], own["sd"]) for own in last])
        yield Line("detail", "median (quartiles)", [_pair(form, own["median"], own["q1"], own["q3"]) for own in last])
    else:
        yield Line("variable", name)
        for row in rows:
            if row.level and row.cells[0]["n"]:
                shares = ((own["n"], own["percent"]) for own in row.cells)
                yield Line("detail", row.level, [MARK if isinstance(p, str) else f"{n} ({p:.0f})" for n, p in shares])
    if any(own.get("missing") for own in last):
        yield Line("detail", "missing", [_text(own["missing"]) for own in last])


def _pair(form: str, value: Value, *spread: Value) -> str:
    if value is None or isinstance(value, str):
        return _text(value)
    ends = [_text(own) if own is None or isinstance(own, str) else format(own, form) for own in spread]
    return f"{value:{form}} ({MARK if set(ends) == {MARK} else ', '.join(ends)})"


def _text(value: Value) -> str:
    return MISSING if value is None else MARK if isinstance(value, str) else str(value)
