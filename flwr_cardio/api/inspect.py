"""See what a folder holds, as training would see it."""

from dataclasses import dataclass
from pathlib import Path

from flwr_cardio.data.cohort import Skipped, nothing_usable, open_cohort
from flwr_cardio.data.study import Case
from flwr_cardio.errors import DataError
from flwr_cardio.parallel import map_on_all_cores


@dataclass(frozen=True)
class StudySummary:
    id: str
    patient: str
    label: str | None
    slices: int
    frames: int
    warnings: list[str]


@dataclass(frozen=True)
class Inspection:
    studies: list[StudySummary]
    skipped: list[Skipped]


def inspect(path: Path) -> Inspection:
    """Reads every study in full, so that a damaged one shows."""
    cohort = open_cohort(path)
    results = list(map_on_all_cores(_summarise, cohort.cases, "Reading"))
    studies = [result for result in results if isinstance(result, StudySummary)]
    skipped = [*cohort.skipped, *(result for result in results if isinstance(result, Skipped))]
    if not studies:
        raise nothing_usable(path, skipped)
    return Inspection(studies, skipped)


def _summarise(case: Case) -> StudySummary | Skipped:
    try:
        study = case.source.read()
    except DataError as error:
        return Skipped(case.id, str(error))
    frames, slices = study.images.shape[:2]
    return StudySummary(case.id, case.patient, case.label, slices, frames, list(study.warnings))
