"""What a folder holds, with every study read in full."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from flwr_cardio.data.cohort import Skipped, nothing_usable, open_cohort
from flwr_cardio.data.cohort.audit import Audited, audit
from flwr_cardio.data.readers import views
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.study import Case, Study, View
from flwr_cardio.errors import DataError
from flwr_cardio.parallel import map_on_all_cores

Draw = Callable[[Study], list[str]]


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


def inspect_cohort(path: Path, options: ReadingOptions | None, draw: Draw | None) -> tuple[Inspection, list[list[str]]]:
    """With the pictures that `draw` makes of each study while it is in memory."""
    cohort = open_cohort(path, options, any_view=True)
    results = list(map_on_all_cores(partial(_examine, draw=draw), cohort.cases, "Reading"))
    skipped = [*cohort.skipped, *(result for result in results if isinstance(result, Skipped)), *cohort.set_aside]
    read = [result for result in results if not isinstance(result, Skipped)]
    if not read:
        raise nothing_usable(path, skipped)
    studies, audited, pictures = map(list, zip(*read, strict=True))
    doubts = audit(audited)
    for warning, indices in doubts.items():
        for index in indices:
            studies[index].warnings.append(warning)
    return Inspection(studies, skipped, [*cohort.warnings, *doubts]), pictures


def _examine(case: Case, draw: Draw | None) -> tuple[StudySummary, Audited, list[str]] | Skipped:
    try:
        study = case.source.read()
    except DataError as error:
        return Skipped(case.id, str(error))
    frames, slices = study.images.shape[:2]
    warnings = [*case.warnings, *study.warnings]
    if case.view in views.REFUSALS:
        warnings.insert(0, views.REFUSALS[case.view])
    summary = StudySummary(case.id, case.patient, case.label, case.view, slices, frames, len(study.masks), warnings)
    return summary, Audited.of(case, study), draw(study) if draw else []
