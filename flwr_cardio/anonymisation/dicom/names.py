"""New names for files and folders, and the labels sheets that go with them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

import pandas as pd

from flwr_cardio.anonymisation.dicom.person import OLDEST_AGE, patient_pseudonym
from flwr_cardio.anonymisation.output import as_csv
from flwr_cardio.anonymisation.secret import Secret
from flwr_cardio.data.cohort.labels import DIAGNOSIS, biobank_participant
from flwr_cardio.data.readers.dicom.header import Exam
from flwr_cardio.data.readers.dicom.people import EXPORT_FOLDER
from flwr_cardio.data.study import PERSONAL
from flwr_cardio.data.tables.sheet import SheetRow
from flwr_cardio.data.tree import File, group_by, lineage
from flwr_cardio.errors import listing

SHORTEST_NAME = 2
# A label that this many people have is a class, such as "long QT", even if a patient is called Long.
PEOPLE_IN_A_CLASS = 5
_DATE_OR_CONTACT = re.compile(r"\d+[-/.]\d+[-/.]\d+|\D\d{4}|\d{4}\D|@")


class Names:
    """The tree keeps its shape, since the readers take people and labels from it where the headers say nothing."""

    def __init__(self, root: str, secret: Secret) -> None:
        self._root, self._secret = f"{_composed(root).rstrip('/')}/", secret
        self._folder = cache(self._rename_folder)
        self._paths = {self._root[:-1]: "."}
        self._aliases: dict[str, str] = {}
        self._personal: set[str] = set()
        self._participants: dict[str, set[str]] = defaultdict(set)

    def add(self, file: File, instance_uid: str) -> str:
        """The file's path in the output."""
        path = _composed(str(file))
        *folders, _ = path.removeprefix(self._root).split("/")
        new = "/".join(
            [*map(self._folder, folders), f"{self._secret.token(*file.members, *folders, file.name, instance_uid)}.dcm"]
        )
        self._paths.update(zip(lineage(path), lineage(new), strict=False))
        for depth, folder in enumerate(folders, 1):
            if participant := biobank_participant(folder):
                self._participants[participant].add("/".join(new.split("/")[:depth]))
        return new

    def add_patients(self, exams: Iterable[Exam]) -> None:
        for exam in exams:
            self._aliases[exam.patient] = patient_pseudonym(exam.patient, self._secret)
            # Shorter parts of an ID could as well be a class's number.
            self._personal.update(_words(exam.name), (w for w in _words(exam.patient) if len(w) > SHORTEST_NAME))

    def sheet(self, rows: Sequence[SheetRow], warnings: list[str], *, with_characteristics: bool) -> bytes:
        """Only the columns that training reads, and only the rows about these files."""
        self._aliases |= {row.patient: self._secret.pseudonym(row.patient) for row in rows if row.path and row.patient}
        folded = {name.casefold(): new for name, new in self._aliases.items()}
        sizes = Counter(label for label, _ in {(row.label, row.patient or row.path) for row in rows})
        records, left_out = [], []
        for row in rows:
            # A longer ending is no count of visits, and may be a date.
            base, visit = re.findall(r"(?s)^(.*?)(_\d\d?)?$", row.patient)[0]
            of_a_visit = self._aliases[base] + visit if base in self._aliases else ""
            patient = row.patient and (self._aliases.get(row.patient) or folded.get(row.patient.casefold(), of_a_visit))
            path = self._paths.get(row.path, "")
            # UK Biobank's sheets name the number with which an archive's name begins, and its new name has none.
            archives = [] if row.path else sorted(self._participants.get(row.patient, ()))
            patient = self._secret.pseudonym(row.patient) if archives else patient
            if not (path if row.path else patient):
                left_out.append(row)
                continue
            label = row.label
            if sizes[label] < PEOPLE_IN_A_CLASS and self._is_personal(label):
                warnings.append(f"The label in {row} seems to hold a name, an ID or a date, and was left blank.")
                label = ""
            known = {name: getattr(row.covariates, name) for name in PERSONAL}
            known["age"] = row.covariates.age and min(row.covariates.age, OLDEST_AGE)
            cells = {name: "" if value is None else str(value) for name, value in known.items() if with_characteristics}
            records += [{"path": own, "patient": patient, "label": label, **cells} for own in archives or [path]]
        for sheet, own in group_by(left_out, lambda row: row.sheet).items():
            warnings.append(f"Rows of {sheet} that match no file, left out: {listing([str(r.number) for r in own])}.")
        table = pd.DataFrame(records, columns=list(records[0]) if records else ["path", "patient", "label"])
        # The sheet's own order may be that of the names.
        table = table.sort_values(list(table.columns))
        return as_csv(table[[name for name in table.columns if name in ("patient", "label") or table[name].any()]])

    def _is_personal(self, label: str) -> bool:
        named = self._personal.intersection(_words(label))
        return not DIAGNOSIS.fullmatch(label) and bool(named or _DATE_OR_CONTACT.search(label))

    def _rename_folder(self, folder: str) -> str:
        """A name that is a diagnosis stays, and one that an export made still looks like one."""
        name = re.sub(r"\.zip$", "", folder, flags=re.IGNORECASE)
        new = self._secret.pseudonym(name)
        new = name if DIAGNOSIS.fullmatch(name) else f"series-{new}" if EXPORT_FOLDER.fullmatch(name) else new
        self._aliases.setdefault(name, new)
        return new


def _composed(path: str) -> str:
    return unicodedata.normalize("NFC", path)


def _words(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", text.casefold()) if len(word) >= SHORTEST_NAME]
