"""Writing what is to be handed to others."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from flwr_cardio.errors import OutputError, writing
from flwr_cardio.files import write_atomically

_NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?)?", re.IGNORECASE)
# A spreadsheet set to another delimiter starts a new cell after a semicolon, a tab or a line break.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+@\-\uff1d\uff0b\uff0d\uff20])")


def as_text(cell: str) -> str:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    return _FORMULA.sub(r"\1'", cell) if _FORMULA.search(cell) and not _NUMBER.fullmatch(cell) else cell


def as_csv(table: pd.DataFrame) -> bytes:
    columns = {}
    for name in table:
        codes, values = pd.factorize(table[name])
        columns[as_text(str(name))] = np.array([as_text(value) for value in values.tolist()], object)[codes]
    return pd.DataFrame(columns, dtype=object).to_csv(index=False, lineterminator="\n").encode()


def check_apart(inputs: Iterable[Path], outputs: Iterable[Path | None]) -> None:
    taken = [path.expanduser().resolve() for path in inputs]
    for output in (path.expanduser().resolve() for path in outputs if path):
        if clash := next((p for p in taken if p.is_relative_to(output) or output.is_relative_to(p)), None):
            raise OutputError(f"Writing {output} would change {clash}. Give a place outside it.")
        taken.append(output)


def write_new(contents: Mapping[Path, bytes], *, overwrite: bool) -> None:
    """Writes none of them if any would replace a file that holds something else."""
    if not overwrite:
        check_free(contents)
    for path, content in contents.items():
        write(path.expanduser(), content)


def check_free(contents: Mapping[Path, bytes]) -> None:
    for path, content in contents.items():
        file = path.expanduser()
        try:
            taken = file.is_file() and file.stat().st_size > 0 and file.read_bytes() != content
        except OSError:
            taken = True
        if taken:
            raise OutputError(f"{path} exists, and holds something else. Give another name, or add `--overwrite`.")


def write_report(report: Path, page: str, *, overwrite: bool) -> None:
    if report.suffix.casefold() not in (".html", ".htm"):
        raise OutputError(f"The report is a page, so its name must end in .html, unlike {report}.")
    write_new({report: page.encode(errors="replace")}, overwrite=overwrite)


def write(path: Path, content: bytes) -> None:
    with writing(path):
        write_atomically(path, content)
