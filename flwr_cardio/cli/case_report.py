"""The options of `predict` that ask for case reports."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flwr_cardio.errors import SettingsError

if TYPE_CHECKING:
    from flwr_cardio.api.case_report import CaseReports
    from flwr_cardio.data.readers.options import ReadingOptions

ReportFolder = Annotated[
    Path | None, typer.Option("--report", metavar="DIR", help="Write a page about each study, as DIR/<id>.html.")
]
CohortFolder = Annotated[
    Path | None, typer.Option("--cohort", metavar="DIR", help="Your site's studies; a report lists the most similar.")
]
ShowIds = Annotated[bool, typer.Option("--show-ids", help="In a report, name the study and the similar patients.")]
Pressure = Annotated[
    str, typer.Option("--pressure", metavar="120/80", help="One study's cuff pressure, for a pressure-volume loop.")
]
HeartRate = Annotated[str, typer.Option("--heart-rate", metavar="BPM", help="For that loop. Default: the study's own.")]


def case_reports(
    folder: Path | None,
    cohort: Path | None,
    options: "ReadingOptions",
    *,
    show_ids: bool,
    pressure: str,
    heart_rate: str,
) -> "CaseReports | None":
    if heart_rate and not pressure:
        raise SettingsError("A pressure-volume loop needs the cuff pressure too. Add it, as `--pressure 120/80`.")
    if folder is None:
        if cohort or show_ids or pressure:
            raise SettingsError("`--cohort`, `--show-ids` and `--pressure` shape the case reports. Add `--report DIR`.")
        return None
    from flwr_cardio.api.case_report import CaseReports
    from flwr_cardio.data.study import Cuff

    cuff = Cuff(pressure, heart_rate) if pressure else None
    return CaseReports(folder, cohort=cohort, options=options, show_ids=show_ids, cuff=cuff)
