"""Commands that work on a hospital's own studies."""

from pathlib import Path
from typing import Annotated

import typer

import flwr_cardio
from flwr_cardio.cli.options import AsJson, LabelMapText, Labels, MasksFolder, SpacingText, Studies
from flwr_cardio.cli.output import exit_if_lost, print_json, print_notes, print_table
from flwr_cardio.progress import log

SegmentingModel = Annotated[Path | None, typer.Option(metavar="DIR", help="Segment as this model does.")]
SHOWN_FIGURES = {
    "lv_edv_ml": "LV EDV ml",
    "lv_esv_ml": "LV ESV ml",
    "lv_ef_percent": "LV EF %",
    "lv_mass_g": "LV mass g",
    "rv_edv_ml": "RV EDV ml",
    "rv_ef_percent": "RV EF %",
}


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
    dicom: Annotated[bool, typer.Option("--dicom", help="Also write DICOM SEG, in the folder DIR/<id>.")] = False,
    image: Annotated[bool, typer.Option("--image", help="Also write the images, as <id>_image.nii.gz.")] = False,
    model: SegmentingModel = None,
    segmenter: Annotated[
        str, typer.Option(metavar="NAME", help="`builtin`, which is the default, `kmeans`, or another package's.")
    ] = "",
    labels: Labels = None,
    spacing: SpacingText = "",
) -> None:
    """Outline both ventricles and the myocardium in every frame, as NIfTI or DICOM SEG."""
    options = flwr_cardio.ReadingOptions.parse(labels, spacing=spacing)
    files = flwr_cardio.segment(path, out, model, options, segmenter=segmenter, dicom=dicom, image=image)
    print(*files, sep="\n")
    exit_if_lost(files.lost)


def measure(
    path: Studies,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write every figure, a row a study.")] = None,
    dicom: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a DICOM structured report for each study.")
    ] = None,
    as_json: AsJson = False,
    model: SegmentingModel = None,
    segmenter: Annotated[
        str, typer.Option(metavar="NAME", help="`builtin`, which is the default, `kmeans`, or `contours` for your own.")
    ] = "",
    masks: MasksFolder = None,
    label_map: LabelMapText = "",
    labels: Labels = None,
    spacing: SpacingText = "",
) -> None:
    """Measure both ventricles, the mass and the 16 AHA segments, and check their quality. It needs no model."""
    from flwr_cardio.report.page import number

    options = flwr_cardio.ReadingOptions.parse(labels, masks, label_map, spacing)
    studies = flwr_cardio.measure(path, out, model, options, segmenter=segmenter, dicom=dicom)
    if as_json:
        print_json(studies)
    else:
        print_table(
            ["Study", *SHOWN_FIGURES.values(), "Quality"],
            ([own.id, *(number(own.figures[name]) for name in SHOWN_FIGURES), own.quality] for own in studies),
        )
        for own in studies:
            if reasons := own.notes[:1] if own.quality == "not outlined" else [p.reason for p in own.problems]:
                print(f"{own.id}:", *reasons)
    for title, place in (("Table", out), ("DICOM reports", dicom)):
        if place:
            log.info("%s: %s", title, place)
    exit_if_lost(studies.lost)


def phantom(
    out: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    patients: Annotated[int, typer.Option(metavar="N", help="Any five in a row have one of each diagnosis.")] = 5,
    seed: Annotated[int, typer.Option(metavar="N", help="Fixes the patients and their scanner.")] = 1,
) -> None:
    """Write synthetic studies, on which to try the other commands."""
    print(*flwr_cardio.phantom(out, patients, seed=seed), sep="\n")
