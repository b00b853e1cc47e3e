"""From a file of rows to its k-anonymous release, and an account of that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from flwr_cardio.anonymisation.secret import Secret
from flwr_cardio.anonymisation.tables.measures import Measures, measure
from flwr_cardio.anonymisation.tables.release import Rules, release
from flwr_cardio.data.tables.reader import Book, read_book, spans
from flwr_cardio.data.tables.schema import fold
from flwr_cardio.errors import DataError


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


def release_file(
    table: Path, rules: Rules, *, header: bool, secret: Callable[[], Secret]
) -> tuple[pd.DataFrame, Anonymized]:
    """The released rows of all the file's sheets. The `secret` is asked for only if there are pseudonyms to make."""
    wanted = set(map(str.casefold, rules.quasi))
    book = read_book(table, header=header and (lambda row: wanted <= set(map(str.casefold, row))))
    original = _stacked(book)
    rules = rules.spelt_as(list(original.columns))
    done = release(original, rules, secret() if rules.pseudonymize else None)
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
    return done.table, Anonymized(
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
