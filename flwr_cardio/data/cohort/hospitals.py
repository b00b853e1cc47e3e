"""Which real hospital each study of a pooled cohort comes from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from flwr_cardio.data.cohort import Cohort, Skipped
from flwr_cardio.data.study import Case
from flwr_cardio.data.tables.reader import blanks_among
from flwr_cardio.data.tables.schema import fold
from flwr_cardio.data.tree import group_by
from flwr_cardio.errors import DataError
from flwr_cardio.settings import FOLDERS


def usual_names(written: Sequence[str]) -> dict[str, str]:
    """Each spelling of a hospital's name to its commonest."""
    usual = {fold(name): name for name, _ in reversed(Counter(written).most_common())}
    return {name: usual[fold(name)] for name in set(written)}


def with_hospitals(cohort: Cohort, column: str) -> tuple[Cohort, dict[str, str], dict[str, str]]:
    """Also each patient's hospital, and their ID as it was written.

    Hospitals often each number their patients from 1, so an ID that several use is a patient at each.
    """
    blanks = blanks_among(case.cell(column) for case in cohort.cases)
    reason = "It lies in no hospital's folder." if column == FOLDERS else f"It has no `{column}`."
    homeless = [Skipped(case.id, reason) for case in cohort.cases if case.cell(column).casefold() in blanks]
    placed = [case for case in cohort.cases if case.cell(column).casefold() not in blanks]
    names = usual_names([case.cell(column) for case in placed])
    cases: list[Case] = []
    homes, written = {}, {}
    for patient, own in group_by(placed, lambda case: case.patient).items():
        by_hospital = group_by(own, lambda case: names[case.cell(column)])
        for hospital, there in by_hospital.items():
            name = f"{patient} at {hospital}" if len(by_hospital) > 1 else patient
            cases += [replace(case, patient=name) for case in there]
            homes[name], written[name] = hospital, patient
    _check_hospitals(Counter(homes.values()), cases, column)
    return replace(cohort, cases=cases, skipped=[*cohort.skipped, *homeless]), homes, written


def _check_hospitals(patients: Counter[str], cases: Sequence[Case], column: str) -> None:
    if len(patients) < 2 or max(patients.values()) < 2:
        raise DataError(
            f"`data.site={column}` gives {len(patients)} hospitals for {patients.total()} patients. Name the sheet's "
            f"column of hospitals, or put each hospital's studies in a folder of its own and set `data.site={FOLDERS}`."
        )
    if column == FOLDERS and all(fold(case.cell(column)) == fold(str(case.label)) for case in cases):
        raise DataError("The top-level folders are the classes, not hospitals. Give `data.site` a column of the sheet.")
