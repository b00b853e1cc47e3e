"""Commands that work on a hospital's own studies."""

from pathlib import Path
from typing import Annotated

import typer

import flwr_cardio
from flwr_cardio.cli.options import AsJson, LabelMapText, Labels, MasksFolder, SpacingText, Studies
from flwr_cardio.cli.output import exit_if_lost, print_json, print_notes, print_table
from flwr_cardio.progress import log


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
    from flwr_cardio.data.cohort import warn_of_skipped, warn_of_studies

    if report is not None and report.suffix.casefold() not in (".html", ".htm"):
        report /= "contact-sheet.html"
    found = flwr_cardio.inspect(path, flwr_cardio.ReadingOptions.parse(labels, masks, label_map, spacing), report)
    if as_json:
        print_json(found)
    else:
        print_table(
            ["Study", "Patient", "Label", "View", "Slices", "Frames", "Contoured"],
            ([s.id, s.patient, s.label or "", s.view, s.slices, s.frames, s.contoured_frames] for s in found.studies),
        )
        warn_of_studies((s.id, [w for w in s.warnings if w not in found.warnings]) for s in found.studies)
        warn_of_skipped(found.skipped)
    print_notes(found.warnings)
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
    options = flwr_cardio.ReadingOptions.parse(labels, spacing=spacing)
    files = flwr_cardio.segment(path, out, model, options, segmenter=segmenter)
    print(*files, sep="\n")
    exit_if_lost(files.lost)
