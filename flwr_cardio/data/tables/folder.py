"""The tables in a folder, and the hospital to which each belongs."""

from dataclasses import replace
from pathlib import Path

from flwr_cardio.data.tables.reader import Book, Table
from flwr_cardio.data.tables.rows import read_rows
from flwr_cardio.data.tables.schema import LABEL_HEADINGS, Schema, fold
from flwr_cardio.data.tree import group_by
from flwr_cardio.errors import DataError, listing

SUFFIXES = (".csv", ".tsv", ".data", ".xlsx", ".xls")
OTHER_SUFFIXES = (".txt", ".tab", ".dat", ".psv", ".xlsm")
"""Such a file is as often a note as a table."""
HIDDEN = (".", "~", "__MACOSX")
NAMES_SHOWN = 30


def read_hospitals(path: Path, schema: Schema) -> tuple[list[tuple[str, Table]], list[str]]:
    """Each table with its hospital, and warnings that name every file, sheet and row that is not among them.

    Each file in the folder is a hospital, and so is each subfolder.
    """
    root = path.parent if path.is_file() else path
    books: dict[Path, Book] = {}
    unread: dict[str, str] = {}
    for file in [path] if path.is_file() else _files(path):
        name = file.relative_to(root)
        # These are certainly meant as tables, so their faults stop the run.
        if file == path or (file.parent == root and file.suffix.casefold() in SUFFIXES):
            books[name] = read_rows(file, schema)
        elif isinstance(found := _try_reading(file, schema), Book):
            books[name] = found
        else:
            unread[name.as_posix()] = found
    by_reason = group_by(unread, unread.__getitem__)
    warnings = [f"Not read: {listing(names, NAMES_SHOWN)}. {reason}" for reason, names in by_reason.items()]
    if not books:
        remedy = "Give a CSV or Excel file, or a folder with one for each site."
        raise DataError(" ".join([f"There is no table at {path}.", remedy, *warnings]))
    warnings += [warning for book in books.values() for warning in book.warnings]
    # A folder that only wraps the others is no hospital.
    level = next((n for n, parts in enumerate(zip(*(f.parts for f in books), strict=False)) if len(set(parts)) > 1), -1)
    tables = [
        (file.parts[level], replace(table, name=file.as_posix() + table.name.removeprefix(file.name)))
        for file, book in books.items()
        for table in book.tables
    ]
    empty = [f"{table.name} has no rows under its header." for _, table in tables if table.cells.empty]
    if len(empty) == len(tables):
        raise DataError(f"{empty[0]} Add one for each patient.")
    return tables, warnings + empty


def is_table_name(name: str) -> bool:
    return name.casefold().endswith((*SUFFIXES, *OTHER_SUFFIXES))


def _files(folder: Path) -> list[Path]:
    """Without hidden files, and the locks that Excel leaves."""
    entries = (entry for entry in sorted(folder.rglob("*")) if entry.is_symlink() or not entry.is_dir())
    return [file for file in entries if not any(part.startswith(HIDDEN) for part in file.relative_to(folder).parts)]


def _try_reading(file: Path, schema: Schema) -> Book | str:
    """Or why it is no table."""
    if file.is_dir():
        return "Links to folders are not followed."
    if not is_table_name(file.name):
        return "Only CSV, text and Excel files are tables."
    try:
        book = read_rows(file, schema)
    except DataError as error:
        return str(error)
    answers = set(map(fold, [schema.label] if schema.label else schema.targets or LABEL_HEADINGS))
    headings = set(map(fold, book.tables[0].cells.columns))
    return book if answers & headings and len(headings) > 1 else "No column is headed as the one to predict."
