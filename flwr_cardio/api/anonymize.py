"""Make a table k-anonymous."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from flwr_cardio.anonymisation.output import as_csv, check_apart, write_new
from flwr_cardio.anonymisation.secret import Secret
from flwr_cardio.anonymisation.tables.measures import Measures, measure
from flwr_cardio.anonymisation.tables.release import Rules as Rules
from flwr_cardio.anonymisation.tables.release import release
from flwr_cardio.data.tables.reader import Book, read_book, read_table, spans
from flwr_cardio.data.tables.schema import fold
from flwr_cardio.errors import DataError, OutputError


@dataclass(frozen=True)
class Anonymized:
    rows: int
    people: int
    person_columns: list[str]
    k: int
    risk_bound: float
    """1/k, unless the columns that are released exactly let someone be picked out with a higher chance."""
    sensitive: str | None
    diversity: int | None
    dropped: Mapping[str, str]
    pseudonymized: list[str]
    unchanged: list[str]
    measures: Measures
    warnings: list[str]


def anonymize(
    table: Path,
    out: Path,
    rules: Rules,
    *,
    header: bool = True,
    hierarchies: Mapping[str, Path] | None = None,
    secret: Path | None = None,
    report: Path | None = None,
    overwrite: bool = False,
) -> Anonymized:
    """Writes `out` as CSV, once a separate count has confirmed k. Without `header`, columns are 1, 2...

    A file that already holds something else is replaced only with `overwrite`.
    """
    hierarchies = hierarchies or {}
    check_apart([table, *hierarchies.values(), *filter(None, [secret])], [out, report])
    if out.suffix.casefold() in (".xlsx", ".xls"):
        raise OutputError(f"The release is written as CSV. Name it {out.with_suffix('.csv').name}.")
    trees = {name: read_table(file, header=False) for name, file in hierarchies.items()}
    wanted = set(map(str.casefold, rules.quasi))
    book = read_book(table, header=header and (lambda row: wanted <= set(map(str.casefold, row))))
    original = _stacked(book)
    rules = replace(rules, hierarchies={**rules.hierarchies, **trees}).spelt_as(list(original.columns))
    done = release(original, rules, Secret.at(secret, outside=out.resolve()) if rules.pseudonymize else None)
    if len(book.tables) > 1 and not done.person and _repeats_across_sheets(book):
        raise DataError(
            f"The sheets {', '.join(own.sheet for own in book.tables)} of {table.name} have equal rows, and no column "
            "says whose they are. Give `--person`, or save the rows to release in one sheet."
        )
    measures = measure(done)
    cut = [
        f"Lines of {own.name} with too few cells, taken to end in blanks: {spans(own.cut_short)}."
        for own in book.tables
        if own.cut_short
    ]
    result = Anonymized(
        rows=len(original),
        people=int(done.people.max()) + 1,
        person_columns=list(done.person),
        k=rules.k,
        risk_bound=max(1 / rules.k, measures.after.highest),
        sensitive=rules.sensitive,
        diversity=rules.diversity if rules.sensitive else None,
        dropped=done.dropped,
        pseudonymized=list(rules.pseudonymize),
        unchanged=list(done.unchanged),
        measures=measures,
        warnings=[*book.warnings, *cut, *done.warnings],
    )
    contents = {out: as_csv(done.table)}
    if report:
        from flwr_cardio.report.page import render_page

        contents[report] = render_page("anonymity.html", synthetic=False, result=result).encode()
    write_new(contents, overwrite=overwrite)
    return result


def _stacked(book: Book) -> pd.DataFrame:
    """The rows of all sheets, under the first one's spelling of each heading."""
    first, *others = book.tables
    if not others:
        return first.cells
    usual, parts = {fold(name): name for name in first.cells.columns}, []
    for own in book.tables:
        names = [name if name in first.cells else usual.get(fold(name), name) for name in own.cells.columns]
        parts.append(own.cells.set_axis(names, axis=1).set_axis([f"{n} of `{own.sheet}`" for n in own.cells.index]))
    return pd.concat(parts).fillna("")


def _repeats_across_sheets(book: Book) -> bool:
    """A sheet may be a copy or an extract of another, whose people would then count twice towards k."""
    distinct = [replace(own, cells=own.cells.drop_duplicates()) for own in book.tables]
    return bool(_stacked(replace(book, tables=distinct)).duplicated().any())
