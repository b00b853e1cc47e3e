"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Studies = Annotated[Path, typer.Argument(metavar="PATH", help="A study, or a folder of studies.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a file that holds something else.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, as for simulate.")]

# For `ReadingOptions.parse`.
Labels = Annotated[
    Path | None, typer.Option("--labels", metavar="FILE", help="CSV or Excel sheet keyed by patient, or a manifest.")
]
MasksFolder = Annotated[
    Path | None, typer.Option("--masks", metavar="DIR", help="Your own contours, as NIfTI or DICOM SEG.")
]
LabelMapText = Annotated[
    str, typer.Option("--label-map", metavar="MAP", help="Mask values, as lv:1,myocardium:2,rv:3. Default: ACDC's.")
]
SpacingText = Annotated[
    str, typer.Option("--spacing", metavar="MM", help="For files that state none: row, column and slice, as 1.4x1.4x8.")
]
