"""From a file's cells to numbers, by the schema."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flwr_cardio.data.study import Study
from flwr_cardio.data.tables.reader import BLANKS, TOP_ROWS, Book, Table, read_book
from flwr_cardio.data.tables.schema import HALF_RANGE, Column, Schema, fold
from flwr_cardio.data.tables.values import read_numbers
from flwr_cardio.errors import DataError

Encoded = NDArray[np.float32]
"""(row, feature). Numbers lie within `HALF_RANGE` of 0, categories are one-hot, and what is not known is NaN."""


@dataclass(frozen=True, eq=False)
class EncodedRow:
    """A case's source, where the case is a row of a table."""

    values: Encoded
    targets: tuple[float, ...] = ()

    def fingerprint(self) -> str:
        return self.values.tobytes().hex()

    def read(self) -> Study:
        raise DataError("A table's row has no images. Set `task=table`.")


def read_rows(path: Path, schema: Schema) -> Book:
    """Text cells, under the schema's spelling of each heading that it names."""
    known = {fold(name): name for name in (*schema.columns, *schema.roles, *schema.quasi, *schema.header)}

    def is_header(row: Sequence[str]) -> bool:
        return 2 * len(known.keys() & map(fold, row)) > len(known) and sum(map(bool, row)) > 1

    bare = read_book(path, header=False)
    top = bare.tables[0].cells.head(TOP_ROWS)
    if not any(map(is_header, top.to_numpy().tolist())):
        # A first sheet of another shape may be a cover for the table behind it.
        fits = not bare.unread or top.shape[1] == len(schema.header)
        if schema.header and fits and len(known.keys() & map(fold, top.iloc[0])) < 2:
            return replace(bare, tables=[renamed(table, _declared_names(table, schema)) for table in bare.tables])
        if not bare.unread and pd.to_numeric(top.iloc[0], errors="coerce").notna().mean() > 0.5:
            raise DataError(f"{path.name} has no header row. Add one, or train with the names in `table.columns`.")
    book = read_book(path, header=is_header)
    tables = [renamed(table, [known.get(fold(name), name) for name in table.cells.columns]) for table in book.tables]
    return replace(book, tables=tables)


def _declared_names(table: Table, schema: Schema) -> Sequence[str]:
    if table.cells.shape[1] != len(schema.header):
        raise DataError(
            f"{table.name} has {table.cells.shape[1]} filled columns and no header row, but {len(schema.header)} "
            "names are declared. Add a header row, or write `?` in the columns that are left out."
        )
    return schema.header


def renamed(table: Table, names: Sequence[str]) -> Table:
    if len(set(map(fold, names))) < len(names):
        raise DataError(f"Two headings of {table.name} differ only in case or spacing. Rename one.")
    new = dict(zip(table.cells.columns, names, strict=True))
    cut_short = {row: [new[name] for name in lacking] for row, lacking in table.cut_short.items()}
    return replace(table, cells=table.cells.set_axis(list(names), axis=1), cut_short=cut_short)


def is_blank(cells: "pd.Series[str]", blanks: Set[str] = BLANKS) -> NDArray[np.bool_]:
    return cells.isin([text for text in cells.unique() if fold(text) in blanks]).to_numpy()


def as_numbers(
    cells: "pd.Series[str]", within: tuple[float, float] | None = None, *, alone: bool = False
) -> NDArray[np.float64]:
    """NaN for a cell that is no number. `read_numbers` explains the options."""
    codes, texts = pd.factorize(cells)
    return read_numbers(texts.tolist(), str(cells.name), within=within, alone=alone)[0][codes]


def as_codes(cells: "pd.Series[str]", categories: Sequence[str]) -> NDArray[np.intp]:
    """-1 for a cell that is none of them."""
    places = {fold(name): place for place, name in enumerate(categories)}
    codes, texts = pd.factorize(cells)
    return np.array([places.get(fold(text), -1) for text in texts], np.intp)[codes]


def refuse(cells: "pd.Series[str]", odd: NDArray[np.bool_], file: str, expected: str) -> None:
    if odd.any():
        row = int(odd.argmax())
        place = f"the row for {cells.index[row]}" if cells.index.name == "study" else f"row {cells.index[row]}"
        raise DataError(
            f"`{cells.iloc[row]}` in {place} of {file}, column `{cells.name}`, is not {expected}. "
            "Correct the cell or the schema."
        )


def encode(
    table: pd.DataFrame, schema: Schema, file: str, *, strict: bool, alone: bool = False
) -> tuple[Encoded, pd.DataFrame]:
    """Also marks the cells outside the schema. An undeclared category is refused if `strict`, and else not known.

    With `alone`, no row's numbers depend on another row.
    """
    parts, outside = [], {}
    for name, column in schema.columns.items():
        cells = table[name] if name in table else pd.Series("", table.index, name=name)
        part, outside[name] = _encode_column(cells, column, file, alone=alone)
        if strict and column.categories:
            refuse(cells, outside[name], file, f"one of {', '.join(column.categories)}")
        parts.append(part)
    return np.hstack(parts, dtype=np.float32), pd.DataFrame(outside, table.index)


def _encode_column(
    cells: "pd.Series[str]", column: Column, file: str, *, alone: bool
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    blank = is_blank(cells, BLANKS | set(map(fold, column.missing)))
    if column.range is None:
        codes = as_codes(cells, column.categories)[:, None]
        return np.where(codes < 0, np.nan, codes == np.arange(column.width)), (codes[:, 0] < 0) & ~blank
    values, (low, high) = np.where(blank, np.nan, as_numbers(cells, column.range, alone=alone)), column.range
    refuse(cells, np.isnan(values) & ~blank, file, "a number")
    return HALF_RANGE * column.to_unit(values)[:, None], (values < low) | (values > high)
