"""From a file's cells to numbers, by the schema."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flwr_cardio.data.study import Study
from flwr_cardio.data.tables.reader import BLANKS, TOP_ROWS, Book, Table, read_book
from flwr_cardio.data.tables.schema import HALF_RANGE, Schema, fold
from flwr_cardio.data.tables.values import read_numbers
from flwr_cardio.errors import DataError

Cells = NDArray[np.float64]
"""(row, column): a number as it was written, or the index of a category. That is -1 if undeclared, and NaN if blank."""
Encoded = NDArray[np.float32]
"""(row, feature). Numbers lie within `HALF_RANGE` of 0, categories are one-hot, and what is not known is NaN."""


@dataclass(frozen=True, eq=False)
class EncodedRow:
    """A case's source, where the case is a row of a table."""

    values: Encoded
    cells: Cells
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


def read_cells(
    table: pd.DataFrame, schema: Schema, file: str, *, strict: bool, alone: bool = False
) -> tuple[Cells, pd.DataFrame]:
    """Also marks the cells outside the schema. An undeclared category is refused if `strict`.

    With `alone`, no row's numbers depend on another row.
    """
    columns = []
    for name, column in schema.columns.items():
        texts = table[name] if name in table else pd.Series("", table.index, name=name)
        blank = is_blank(texts, BLANKS | set(map(fold, column.missing)))
        if column.range:
            columns.append(np.where(blank, np.nan, as_numbers(texts, column.range, alone=alone)))
            refuse(texts, np.isnan(columns[-1]) & ~blank, file, "a number")
        else:
            codes = as_codes(texts, column.categories)
            columns.append(np.where(blank & (codes < 0), np.nan, codes))
            refuse(texts, (columns[-1] < 0) & strict, file, f"one of {', '.join(column.categories)}")
    cells = np.column_stack(columns)
    return cells, pd.DataFrame(outside_schema(cells, schema), table.index, list(schema.columns))


def outside_schema(cells: Cells, schema: Schema) -> NDArray[np.bool_]:
    low, high = np.transpose([column.range or (0, column.width) for column in schema.columns.values()])
    return np.asarray((cells < low) | (cells > high))


def encode(cells: Cells, schema: Schema) -> Encoded:
    """An undeclared category counts as not known."""
    parts = [
        HALF_RANGE * column.to_unit(own) if column.range else np.where(own >= 0, own == np.arange(column.width), np.nan)
        for column, own in zip(schema.columns.values(), cells.T[..., None], strict=True)
    ]
    return np.hstack(parts, dtype=np.float32)
