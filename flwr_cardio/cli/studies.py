"""Commands that work on a hospital's own studies."""

import json
from collections.abc import Iterable, Sequence, Sized
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from flwr_cardio.cli.options import LabelMapText, Labels, MasksFolder, SpacingText
from flwr_cardio.progress import log

# 1 is a failure, and 2 a mistake in the command line.
PARTIAL_STATUS = 3

Studies = Annotated[Path, typer.Argument(metavar="PATH", help="A study, or a folder of studies.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def inspect(
    path: Studies,
    as_json: AsJson = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a contact sheet: an .html file, or a folder for it.")
    ] = None,
    labels: Labels = None,
    masks: MasksFolder = None,
    label_map: LabelMapText = "",
    spacing: SpacingText = "",
) -> None:
    """List the studies under PATH, what was left out and why, and what would mislead training."""
    from flwr_cardio.api.inspect import inspect
    from flwr_cardio.data.cohort import warn_of_skipped, warn_of_studies
    from flwr_cardio.data.readers.options import ReadingOptions

    if report is not None and report.suffix.casefold() not in (".html", ".htm"):
        report /= "contact-sheet.html"
    found = inspect(path, ReadingOptions.parse(labels, masks, label_map, spacing), report)
    if as_json:
        print(json.dumps(asdict(found), indent=1))
    else:
        print_table(
            ["Study", "Patient", "Label", "View", "Slices", "Frames", "Contoured"],
            ([s.id, s.patient, s.label or "", s.view, s.slices, s.frames, s.contoured_frames] for s in found.studies),
        )
        warn_of_studies((s.id, [w for w in s.warnings if w not in found.warnings]) for s in found.studies)
        warn_of_skipped(found.skipped)
    for warning in found.warnings:
        log.warning("%s", warning)
    if report is not None:
        log.info("Contact sheet: %s", report)


def segment(
    path: Studies,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write <id>.nii.gz for each study.")],
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="Segment as this model does.")] = None,
    segmenter: Annotated[
        str, typer.Option(metavar="NAME", help="`builtin`, which is the default, `kmeans`, or another package's.")
    ] = "",
    labels: Labels = None,
    spacing: SpacingText = "",
) -> None:
    """Outline both ventricles and the myocardium in every frame."""
    from flwr_cardio.api.segment import segment
    from flwr_cardio.data.readers.options import ReadingOptions

    files = segment(path, out, model, ReadingOptions.parse(labels, spacing=spacing), segmenter=segmenter)
    print(*files, sep="\n")
    exit_if_lost(files.lost)


def exit_if_lost(lost: Sized) -> None:
    """After the results, so that a script gets them and still learns that they are not of all its input."""
    if lost:
        log.warning("Part of the input could not be used, as told above. The exit status is %d.", PARTIAL_STATUS)
        raise typer.Exit(PARTIAL_STATUS)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*(Column(Text(heading), overflow="fold") for heading in headings), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    # A pipe has no width to fold to.
    (console if console.is_terminal else Console(width=10_000)).print(table)
