"""How to read an export: the options of every command that takes studies, for `ReadingOptions.parse`."""

from pathlib import Path
from typing import Annotated

import typer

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
