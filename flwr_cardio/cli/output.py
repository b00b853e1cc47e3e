"""How commands print their results."""

import json
from collections.abc import Iterable, Sequence, Sized
from dataclasses import asdict
from pathlib import Path

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from flwr_cardio.progress import log

# 1 is a failure, and 2 a mistake in the command line.
PARTIAL_STATUS = 3


def print_json(result: object) -> None:
    """Of dataclasses, also within lists and dictionaries."""
    print(json.dumps(result, indent=1, default=asdict))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*(Column(Text(heading), overflow="fold") for heading in headings), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    # A pipe has no width to fold to.
    (console if console.is_terminal else Console(width=10_000)).print(table)


def print_notes(warnings: Iterable[str], report: Path | None = None) -> None:
    for warning in warnings:
        log.warning("%s", warning)
    if report is not None:
        log.info("Report: %s", report)


def exit_if_lost(lost: Sized) -> None:
    """After the results, so that a script gets them and still learns that they are not of all its input."""
    if lost:
        log.warning("Part of the input could not be used, as told above. The exit status is %d.", PARTIAL_STATUS)
        raise typer.Exit(PARTIAL_STATUS)
