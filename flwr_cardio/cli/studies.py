"""Commands that work on a hospital's own studies."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

Studies = Annotated[Path, typer.Argument(metavar="PATH", help="A study, or a folder of studies.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def inspect(path: Studies, as_json: AsJson = False) -> None:
    """List the studies under PATH, and what was left out and why."""
    from flwr_cardio.api.inspect import inspect
    from flwr_cardio.data.cohort import warn_of_skipped

    found = inspect(path)
    if as_json:
        print(json.dumps(asdict(found), indent=1))
        return
    print_table(
        ["Study", "Patient", "Label", "Slices", "Frames", "Warnings"],
        ([s.id, s.patient, s.label or "", s.slices, s.frames, "\n".join(s.warnings)] for s in found.studies),
    )
    warn_of_skipped(found.skipped)


def segment(
    path: Studies,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write <id>.nii.gz for each study.")],
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="Segment as this model does.")] = None,
) -> None:
    """Outline both ventricles and the myocardium in every frame."""
    from flwr_cardio.api.segment import segment

    print(*segment(path, out, model), sep="\n")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*(Column(Text(heading), overflow="fold") for heading in headings), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console().print(table)
