"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated

import typer

from flwr_cardio.cli.options import LabelMapText, Labels, SpacingText
from flwr_cardio.cli.simulate import print_outcome


def evaluate(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A folder of labelled studies, or labelled tables.")],
    model: Annotated[Path, typer.Option(metavar="DIR", help="A run's model folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the report, metrics and predictions.")],
    labels: Labels = None,
    masks: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Reference contours, as NIfTI or DICOM SEG.")
    ] = None,
    label_map: LabelMapText = "",
    spacing: SpacingText = "",
    site: Annotated[str, typer.Option(metavar="COLUMN", help="Names each hospital; `folders` if each has one.")] = "",
    include_trained: Annotated[
        bool, typer.Option("--include-trained", help="Also score patients whom the model was trained on.")
    ] = False,
) -> None:
    """Score a model on labelled patients, overall and by sex, age and site."""
    from flwr_cardio.api.evaluate import evaluate

    outcome = evaluate(
        path,
        model,
        out,
        labels=labels,
        masks=masks,
        label_map=label_map,
        spacing=spacing,
        site=site,
        include_trained=include_trained,
    )
    print_outcome(outcome)
