"""Deciding whose examination each one is."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from flwr_cardio.data.readers.dicom.header import Exam
from flwr_cardio.data.readers.dicom.source import DicomSource
from flwr_cardio.data.readers.findings import Findings, Found
from flwr_cardio.data.study import Case, View
from flwr_cardio.data.tree import common_folder, group_by, lineage

_PLACEHOLDER = re.compile(
    r"0*|x+|9{4,}|12345(6|67|678|6789)?|(patient|name|no)?(id|name)?(anon(ym(ous|i[sz]ed)?)?|unknown|none|null|na|test"
    r"|dummy|removed|redacted|deidentified)?(patient|id)?|placeholder[0-9a-f]*"
)
# Folders that an export makes, which name nobody.
EXPORT_FOLDER = re.compile(r"(dicom|dcm|images?|mri?|cine.*|sax?|s[et]\w?\d+|series.*|study.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Examination:
    source: DicomSource
    view: View
    listed: str
    """The manifest's name for the patient, if any."""
    paths: tuple[str, ...]

    @property
    def exam(self) -> Exam:
        return self.source.slices[0][0].exam


def is_placeholder(patient_id: str) -> bool:
    """Whether this is the kind of ID that an anonymiser gives to everyone."""
    return bool(_PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", patient_id.casefold())))


def name_patients(examinations: Sequence[Examination], findings: Findings) -> None:
    """A patient is named by the manifest, or by the patient ID, or where that fails by a folder of their own."""
    folders = {id(e): {path.rpartition("/")[0] for path in e.paths} for e in examinations}
    held = Counter(above for own in folders.values() for above in {a for folder in own for a in lineage(folder)})
    own_folders = {key: [f for f in lineage(common_folder(own)) if held[f] == 1] for key, own in folders.items()}
    named: list[tuple[str, Examination, str, bool]] = []
    taken = {name for e in examinations for name in (e.listed, e.exam.patient) if name}
    for patient_id, sharing in group_by(examinations, lambda e: e.exam.patient).items():
        doubtful = len(sharing) > 1 and (is_placeholder(patient_id) or differ([e.exam for e in sharing]))
        shared = f"The patient ID `{patient_id}` is a placeholder, shared by {len(sharing)} different examinations."
        if len(listed := {e.listed for e in sharing} - {""}) > 1:
            findings.warnings.append(f"{shared} The manifest divides them among {len(listed)} patients.")
        for examination in sharing:
            if examination.listed or (patient_id and not doubtful):
                named.append((examination.listed or patient_id, examination, "", True))
                continue
            own = own_folders[id(examination)]
            name = _folder_name(own if len(examinations) > 1 else own[:3])
            warning = f"{shared} Each counts as a patient; a manifest.csv (path, patient) can say who is who."
            stand_in = _stand_in(examination)
            if name in taken:
                name = f"{name}-{stand_in}"
            taken.add(name or stand_in)
            named.append((name or stand_in, examination, warning if doubtful else "", bool(name)))

    for patient, own_rows in group_by(named, lambda row: row[0]).items():
        own_rows.sort(key=lambda row: (row[1].exam.date, row[1].source.slices[0][0].digest))
        for number, (_, examination, warning, identified) in enumerate(own_rows, 1):
            case = Case(
                id=patient if len(own_rows) == 1 else f"{patient}_{number}",
                patient=patient,
                source=examination.source,
                covariates=examination.exam.covariates,
                view=examination.view,
                warnings=(warning,) if warning else (),
                identified=identified,
                acquisition=_settings(examination.source),
            )
            # Alone, an examination may have another id than in its export, where its masks were named.
            aliases = (_folder_name(own_folders[id(examination)][:3]), _stand_in(examination))
            findings.found.append(Found(case, examination.paths, tuple(filter(None, aliases))))


def differ(exams: Sequence[Exam]) -> bool:
    """Names change and are misspelt, so they count only where no birth date speaks."""
    births = {exam.birth_date for exam in exams} - {""}
    sexes = {exam.covariates.sex for exam in exams} - {None}
    names = {re.sub(r"[\W_]", "", exam.name.casefold()) for exam in exams} - {""}
    return len(births) > 1 or len(sexes) > 1 or (len(names) > 1 and not births)


def _stand_in(examination: Examination) -> str:
    return f"exam-{examination.source.slices[0][0].digest.hex()[:8]}"


def _folder_name(own: Sequence[str]) -> str:
    """From the folders that hold one examination alone, innermost first."""
    names = [re.sub(r"\.zip$", "", folder.rpartition("/")[2], flags=re.IGNORECASE) for folder in own]
    return next((name for name in names if not EXPORT_FOLDER.fullmatch(name)), names[-1] if names else "")


def _settings(source: DicomSource) -> tuple[tuple[str, str], ...]:
    image = source.slices[0][0]
    return (
        ("scanner", image.acquisition.scanner),
        ("field strength", f"{image.acquisition.tesla or 0:.1f}"),
        ("sequence", image.acquisition.sequence),
        ("pixel type", f"{image.encoding.bits_stored} bits"),
    )
