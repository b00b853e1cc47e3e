"""See what a folder holds, as training would see it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from flwr_cardio.data.cohort import Skipped, nothing_usable, open_cohort
from flwr_cardio.data.cohort.audit import Audited, audit
from flwr_cardio.data.readers import views
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.study import Case, View
from flwr_cardio.errors import DataError, OutputError
from flwr_cardio.files import is_replaceable, write_atomically
from flwr_cardio.parallel import map_on_all_cores
from flwr_cardio.report.contact_sheet import contact_sheet, thumbnails

SHEET_MARK = "<title>Contact sheet"


@dataclass(frozen=True)
class StudySummary:
    id: str
    patient: str
    label: str | None
    view: View
    slices: int
    frames: int
    contoured_frames: int
    warnings: list[str]


@dataclass(frozen=True)
class Inspection:
    studies: list[StudySummary]
    skipped: list[Skipped]
    """Studies that cannot be used, then the series and files that are no short-axis cine."""
    warnings: list[str]
    """About the cohort as a whole."""


def inspect(path: Path, options: ReadingOptions | None = None, report: Path | None = None) -> Inspection:
    """Reads every study in full, so that a damaged one shows. `report` is where to write a contact sheet."""
    if report is not None and not is_replaceable(report.expanduser(), SHEET_MARK):
        raise OutputError(f"{report} exists, and is no contact sheet. Give another `--report`.")
    cohort = open_cohort(path, options, any_view=True)
    results = list(map_on_all_cores(partial(_examine, pictured=report is not None), cohort.cases, "Reading"))
    skipped = [*cohort.skipped, *(result for result in results if isinstance(result, Skipped)), *cohort.set_aside]
    read = [result for result in results if not isinstance(result, Skipped)]
    if not read:
        raise nothing_usable(path, skipped)
    studies, audited, pictures = map(list, zip(*read, strict=True))
    doubts = audit(audited)
    for warning, indices in doubts.items():
        for index in indices:
            studies[index].warnings.append(warning)
    found = Inspection(studies, skipped, [*cohort.warnings, *doubts])
    if report is not None:
        page = contact_sheet(list(zip(studies, pictures, strict=True)), skipped, found.warnings)
        try:
            write_atomically(report.expanduser(), page.encode(errors="replace"))
        except OSError as error:
            raise OutputError(f"Cannot write {report} ({error.strerror}). Give another `--report`.") from error
    return found


def _examine(case: Case, *, pictured: bool) -> tuple[StudySummary, Audited, list[str]] | Skipped:
    try:
        study = case.source.read()
    except DataError as error:
        return Skipped(case.id, str(error))
    frames, slices = study.images.shape[:2]
    warnings = [*case.warnings, *study.warnings]
    if case.view in views.REFUSALS:
        warnings.insert(0, views.REFUSALS[case.view])
    summary = StudySummary(case.id, case.patient, case.label, case.view, slices, frames, len(study.masks), warnings)
    return summary, Audited.of(case, study), thumbnails(study) if pictured else []
