"""What stands in for a patient and a visit: pseudonyms, and a clock of their own."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from flwr_cardio.anonymisation.secret import Secret
from flwr_cardio.data.readers.dicom.elements import Elements
from flwr_cardio.data.readers.dicom.header import Exam
from flwr_cardio.data.readers.dicom.people import is_placeholder

EVENTS = ("Study", "Series", "Acquisition", "Content")
# Every study begins at this time, since the true one would find it in the scanner's log.
STUDY_START = timedelta(hours=8)
# An earlier date was put there by an anonymiser. Shifted, it would give the shift away.
FIRST_REAL_YEAR = 1902
DUMMY_DAY = date(1900, 1, 1)
OLDEST_AGE = 90


@dataclass(frozen=True)
class Person:
    id: str
    name: str
    visit: str
    days_back: int

    @classmethod
    def of(cls, exam: Exam, secret: Secret, *, shared_id: bool, listed: str) -> "Person":
        """`shared_id` says that different people have this ID, and `listed` is a manifest's name for this one.

        What told examinations or people apart is replaced by keyed digests, which still do.
        """
        own = secret.pseudonym(secret.token(exam.patient, exam.name, exam.birth_date, exam.covariates.sex))
        if is_placeholder(exam.patient):
            visit = secret.token(*exam)
            return cls(patient_pseudonym(exam.patient, secret), own, visit, secret.days_back(listed or visit))
        pseudonym, visit = secret.pseudonym(exam.patient), secret.token(exam.patient, exam.date)
        return cls(pseudonym, own if shared_id else pseudonym, visit, secret.days_back(exam.patient))


def patient_pseudonym(patient_id: str, secret: Secret) -> str:
    """A placeholder stays one. As an ordinary pseudonym it would make one patient of all who share it."""
    if not is_placeholder(patient_id):
        return secret.pseudonym(patient_id)
    return patient_id and f"PLACEHOLDER-{secret.token(patient_id)}"


class TimeShift:
    """Moves all of a file's moments by one amount, so that intervals within a study, and days between studies, hold."""

    def __init__(self, elements: Elements, days_back: int | None) -> None:
        """With no `days_back`, dates are removed."""
        self._elements, self._dated = elements, days_back is not None
        start = _time(elements.text("StudyTime"))
        self._shift = STUDY_START - (timedelta(hours=12) if start is None else start)
        self._days = timedelta(days_back or 0)

    def events(self) -> dict[str, str]:
        values = {}
        for event in EVENTS:
            day, moment = _day(self._elements.text(f"{event}Date")), _time(self._elements.text(f"{event}Time"))
            moved = self._move(day, moment)
            values[f"{event}Date"] = f"{moved:%Y%m%d}" if day and self._dated else ""
            values[f"{event}Time"] = "" if moment is None else f"{moved:%H%M%S.%f}"
        return values

    def date_time(self, text: str) -> str:
        day, moment = _day(text[:8]), _time(re.split(r"[+-]", text[8:])[0])
        moved = self._move(day, moment)
        return f"{moved if day and self._dated else DUMMY_DAY:%Y%m%d}" + (
            "" if moment is None else f"{moved:%H%M%S.%f}"
        )

    def _move(self, day: date | None, moment: timedelta | None) -> datetime:
        midnight = datetime.combine(day or DUMMY_DAY, time()) - self._days
        return midnight if moment is None else midnight + moment + self._shift


def _day(text: str) -> date | None:
    with suppress(ValueError):
        day = date.fromisoformat(text.replace(".", ""))
        return day if FIRST_REAL_YEAR <= day.year < date.max.year else None
    return None


def _time(text: str) -> timedelta | None:
    match = re.fullmatch(r"([01]\d|2[0-3])(?::?([0-5]\d)(?::?([0-6]\d(?:\.\d*)?))?)?", text.replace(",", "."))
    return match and timedelta(hours=int(match[1]), minutes=int(match[2] or 0), seconds=float(match[3] or 0))
