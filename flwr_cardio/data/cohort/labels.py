"""Giving each study its patient, label and covariates from sheets, or its label from the folder that it lies in."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

from flwr_cardio.data.readers.findings import Found
from flwr_cardio.data.study import PERSONAL, Case, Covariates
from flwr_cardio.data.tables.schema import fold
from flwr_cardio.data.tables.sheet import SheetRow
from flwr_cardio.data.tree import common_folder, group_by, lineage
from flwr_cardio.errors import DataError, listing

# Grades and stages have at most this many numbers; more are a measurement.
MAX_GRADES = 10
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)? ?(%|ml|g|mm)?")
# UK Biobank names an archive by participant, field, visit and number.
_BIOBANK_ARCHIVE = re.compile(r"(\d{7})_\d{5}_\d_\d+(\.zip)?")
DIAGNOSIS = re.compile(
    r"nor|(ab)?normal|healthy|controls?|diseased?|sick|[dh]cm|minf|a?rvc?|hyperkinesia|(pos|neg)(itive|ative|ctrl)?"
    r"|(class|label|grade)[ _-]?\d",
    re.IGNORECASE,
)
# Part of such a name is enough to show that the folders beside it are classes too, and not hospitals or doctors.
_CONDITION = re.compile(
    r"normal|health|control|disease|sick|patholog|benign|malign|cardiomyo|pathy|itis|osis|amyloid|sarcoid|fabry|infarct"
    r"|isch(a?em)|hypertroph|hypertens|dilat|failure|arrhythm|compaction|takotsubo|fallot|congenital|athlet|regurg"
    r"|kinesi|kinetic|gesund|krank|(?<![a-z])(mild|moderate|severe|ill|cases|yes|sain|sano|mi|ami|cad|ihd|hhd|chd|hf"
    r"|hf[rp]ef|icm|nicm|rcm|acm|lvh|lvnc|pah|tof|asd|vsd)(?![a-z])",
    re.IGNORECASE,
)
_NO_CLASS = re.compile(
    r".*\d.*|(train|test|val|site|hospital|cent(er|re)|clinic|batch|part|fold|scanner|vendor|export|siemens|philips)"
    r".*|ge|dicom|nifti|png|data|images?|raw|old|new|.",
    re.IGNORECASE,
)


class Sheets:
    """Rows, found by the path or the patient that they name."""

    def __init__(self, rows: Sequence[SheetRow]) -> None:
        self._rows = rows
        self._by_path = group_by((row for row in rows if row.path), lambda row: row.path)
        self._by_patient = group_by((row for row in rows if not row.path), lambda row: row.patient)
        self._by_folded = group_by(self._by_patient, str.casefold)
        self._used: set[SheetRow] = set()
        self._without_zeros: list[str] = []

    def rows_at(self, path: str) -> list[SheetRow]:
        """Those that name the file, or else the nearest folder above it."""
        above = lineage(unicodedata.normalize("NFC", path)) if self._by_path else ()
        return next((self._by_path[place] for place in above if place in self._by_path), [])

    def patient_at(self, path: str) -> str:
        return min((row.patient for row in self.rows_at(path) if row.patient), default="")

    def apply(self, found: Sequence[Found]) -> list[Case]:
        folders = [list(lineage(common_folder(path.rpartition("/")[0] for path in item.paths))) for item in found]
        patients = Counter(
            f for f, _ in {(f, i.case.patient) for i, own in zip(found, folders, strict=True) for f in own}
        )
        known = {item.case.patient for item in found}
        names = [
            _names_of(item, [f for f in own if patients[f] == 1], known)
            for item, own in zip(found, folders, strict=True)
        ]
        padded = group_by({name for own in names for name in own if name.isdecimal()}, lambda name: name.lstrip("0"))
        labelled = any(row.label for row in self._rows)
        cases, keys = [], []
        for item, own, above in zip(found, names, folders, strict=True):
            listed = list(dict.fromkeys(row for path in item.paths for row in self.rows_at(path)))
            case, people = item.case, sorted({row.patient for row in listed} - {""})
            if people:
                case = replace(case, patient=people[0], identified=len(people) == 1)
            own[0] = case.patient
            keyed = next((rows for name in own if (rows := self._rows_of(name, known))), [])
            keyed = keyed or self._rows_without_zeros([n for n in own[:2] if padded.get(n.lstrip("0")) == [n]])
            keyed = _at_own_hospital(keyed, above)
            self._used.update(listed, keyed)
            if labelled and case.label and not any(row.label for row in (*listed, *keyed)):
                warning = f"The sheet gives it no label. Info.cfg says {case.label}, but the two are never mixed."
                case = _warned(replace(case, label=None), warning)
            cases.append(_with_rows(case, [*listed, *keyed], contradictory=len(people) > 1))
            keys.append(keyed[0].patient if keyed else "")
        return _one_patient_a_row(cases, keys)

    def unmatched(self, cases: Sequence[Case], paths: Sequence[str]) -> Iterator[str]:
        """Call after `apply`. `paths` are all the files that there are, used or not."""
        used = self._used.union(*(self.rows_at(path) for path in paths if self._by_path))
        if self._without_zeros:
            yield f"IDs that a sheet has without their leading zeros: {listing(self._without_zeros)}."
        stripped = {case.patient.lstrip("0"): case.patient for case in cases}
        for sheet, rows in group_by((row for row in self._rows if row not in used), lambda row: row.sheet).items():
            names = listing([f"{row.number} ({row.path or row.patient or 'blank'})" for row in rows])
            twin = next(
                (stripped[key] for row in rows if (key := row.patient.lstrip("0")) in stripped and not row.path), ""
            )
            hint = f" Leading zeros count: there is a patient {twin}. Format the column as text." if twin else ""
            yield f"Rows of {sheet} that match no study: {names}.{hint}"

    def _rows_without_zeros(self, names: Sequence[str]) -> list[SheetRow]:
        """A spreadsheet turns 001 into 1. `names` are numbers that no other patient has with other zeros."""
        for name in names:
            if rows := self._by_patient.get(name.lstrip("0") or "0"):
                self._without_zeros.append(name)
                return rows
        return []

    def _rows_of(self, name: str, known: set[str]) -> list[SheetRow]:
        """Case counts only where it tells two patients apart."""
        if name in self._by_patient:
            return self._by_patient[name]
        spellings = [other for other in self._by_folded.get(name.casefold(), ()) if other not in known]
        return [row for other in spellings for row in self._by_patient[other]]


def biobank_participant(name: str) -> str:
    """The number that starts the name of a UK Biobank archive or of its folder; empty for any other name."""
    return match[1] if (match := _BIOBANK_ARCHIVE.fullmatch(name)) else ""


def _names_of(item: Found, folders: Sequence[str], known: set[str]) -> list[str]:
    """A sheet may know a study by its patient, by its id, or by one of the `folders` that hold this patient alone."""
    aliases = [item.case.id, item.case.id.removesuffix("_4d"), *item.aliases]
    for name in (folder.rpartition("/")[2] for folder in folders):
        aliases += [name, name.removesuffix(".zip")]
    aliases += filter(None, map(biobank_participant, item.paths[0].split("/")))
    return [item.case.patient, *(alias for alias in aliases if alias not in known)]


def _at_own_hospital(rows: Sequence[SheetRow], folders: Sequence[str]) -> list[SheetRow]:
    """Where hospitals use the same IDs, a study's rows are those that name a folder above it, or lie in one."""
    names = {fold(folder.rpartition("/")[2].removesuffix(".zip")) for folder in folders}
    rows = [row for row in rows if not row.folder or row.folder in folders]
    return [row for row in rows if names & (row.texts - {fold(row.patient), fold(row.label)})] or rows


def _one_patient_a_row(cases: Sequence[Case], keys: Sequence[str]) -> list[Case]:
    """Studies that one row describes are one person, whatever their headers call them."""
    patients = group_by({(key, case.patient) for key, case in zip(keys, cases, strict=True)}, lambda pair: pair[0])
    return [
        replace(case, patient=key) if key and len(patients[key]) > 1 else case
        for key, case in zip(keys, cases, strict=True)
    ]


def check_classes(cases: Sequence[Case]) -> None:
    """Before training: a measurement or free text would otherwise become a class for nearly each patient."""
    labels = [label for label, _ in {(case.label, case.patient) for case in cases} if label]
    classes = set(labels)
    scattered = 2 * len(classes) > len(labels)
    numeric = 2 * sum(bool(_NUMBER.fullmatch(label)) for label in classes) > len(classes)
    if len(classes) > (MAX_GRADES // 2 if scattered else MAX_GRADES) and numeric:
        raise DataError(
            f"The label is a number with {len(classes)} different values, so it is a measurement and not a diagnosis. "
            "To predict the number, name its column as `data.target`. To classify cines, "
            "group the values into a few classes in the sheet."
        )
    if len(classes) > MAX_GRADES and scattered:
        raise DataError(
            f"The label has {len(classes)} different values for {len(labels)} patients, such as "
            f"{listing(sorted(classes)[:3])}. Give each patient one of a few diagnoses."
        )


def label_by_folder(found: Sequence[Found], cases: Sequence[Case], root: str, warnings: list[str]) -> list[Case]:
    """Labels from the first level of folders that divides patients by their condition, if there is one."""
    folders = [{tuple(path.removeprefix(root).split("/")[1:-1]) for path in item.paths} for item in found]
    unknown: list[str] = []
    for level in range(min((len(parts) for own in folders for parts in own), default=0)):
        names = [sorted({parts[level].removesuffix(".zip") for parts in own}) for own in folders]
        patients = Counter(n for n, _ in {(n, c.patient) for c, own in zip(cases, names, strict=True) for n in own})
        shared = max(patients.values()) > 1
        diagnoses = all(DIAGNOSIS.fullmatch(name) for name in patients)
        groups = shared and all(DIAGNOSIS.fullmatch(name) or not _NO_CLASS.fullmatch(name) for name in patients)
        known = any(DIAGNOSIS.fullmatch(name) or _CONDITION.search(name) for name in patients)
        if len(patients) > 1 and (diagnoses or (groups and known)):
            return [
                replace(case, label=own[0])
                if len(own) == 1
                else _warned(case, f"Its images lie under contradictory labels ({listing(own)}), so it has none.")
                for case, own in zip(cases, names, strict=True)
            ]
        if len(patients) > 1 and groups:
            unknown += patients
        if len(patients) > 1 and not shared:
            break
    if unknown:
        warnings.append(
            f"The folders {listing(sorted(unknown))} name no known condition, so they give no labels. If they are "
            "classes, list them in a manifest.csv beside them, with the columns path and label."
        )
    return list(cases)


def _with_rows(case: Case, rows: Sequence[SheetRow], *, contradictory: bool) -> Case:
    labels = {row.label.casefold(): row for row in reversed(rows) if row.label}
    if contradictory or len(labels) > 1:
        claims = {(row.patient, row.label): row for row in reversed(rows)}
        named = listing([f"{row} ({row.patient} {row.label})" for row in reversed(claims.values())])
        case = _warned(replace(case, label=None), f"It has no label, since its rows are contradictory: {named}.")
    elif labels:
        (row,) = labels.values()
        label = row.label
        if case.label and case.label.casefold() != label.casefold():
            case = _warned(case, f"Info.cfg says {case.label}, but {row} says {label}, which was used.")
        case = replace(case, label=label)
    cuffs = {row.cuff: row for row in rows if row.cuff}
    if len(cuffs) > 1:
        case = _warned(
            case, f"Contradictory cuff pressure or heart rate in {listing(list(map(str, cuffs.values())))} was ignored."
        )
    elif cuffs:
        case = replace(case, cuff=next(iter(cuffs)))
    cells = []
    for name, written in group_by(
        ((*cell, row) for row in rows for cell in row.cells if cell[1]), itemgetter(0)
    ).items():
        texts = {fold(text): (text, row) for _, text, row in written}
        if len(texts) > 1:
            case = _warned(case, f"Contradictory {name} in {listing([str(r) for _, r in texts.values()])} was ignored.")
        else:
            cells.append((name, written[0][1]))
    stated = {}
    for name in PERSONAL:
        values = {value: row for row in rows if (value := getattr(row.covariates, name)) is not None}
        if len(values) > 1:
            case = _warned(case, f"Contradictory {name} in {listing([str(r) for r in values.values()])} was ignored.")
        elif values:
            (stated[name],) = values
    return replace(case, cells=tuple(cells), covariates=Covariates(**stated).filled_from(case.covariates))


def _warned(case: Case, warning: str) -> Case:
    return replace(case, warnings=(*case.warnings, warning))
