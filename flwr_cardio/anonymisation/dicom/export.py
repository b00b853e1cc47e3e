"""A whole DICOM export: whose each file is, its new name, and the sheets that go with it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from flwr_cardio.anonymisation.dicom.names import Names
from flwr_cardio.anonymisation.dicom.person import Person
from flwr_cardio.anonymisation.dicom.profile import Options
from flwr_cardio.anonymisation.dicom.rewrite import NoImageError, rewrite
from flwr_cardio.anonymisation.output import check_free, write
from flwr_cardio.anonymisation.secret import Secret
from flwr_cardio.data.cohort import MANIFEST_NAME, REASONS_SHOWN
from flwr_cardio.data.cohort.labels import Sheets
from flwr_cardio.data.readers.dicom.elements import is_dicom, parse, reading
from flwr_cardio.data.readers.dicom.header import Exam, read_exam
from flwr_cardio.data.readers.dicom.people import differ
from flwr_cardio.data.study import Skipped
from flwr_cardio.data.tables.sheet import SheetRow, read_manifest, read_sheet
from flwr_cardio.data.tree import File, group_by, list_files
from flwr_cardio.errors import DataError, OutputError, writing
from flwr_cardio.files import write_together
from flwr_cardio.parallel import map_in_batches

LABELS_NAME = "labels.csv"
FILES_PER_BATCH = 200
NOT_DICOM = "It is neither DICOM nor a sheet of labels, so it cannot be cleaned."


@dataclass(frozen=True)
class Deidentified:
    written: int
    sheets: list[str]
    held_back: list[Skipped]
    """By their original paths, so this list stays at the site."""
    warnings: list[str]
    lost: int
    """How many of `held_back` are or may be images or contours of a study."""


class _Found(NamedTuple):
    file: File
    exam: Exam
    uid: str


class _Job(NamedTuple):
    file: File
    person: Person
    path: str


def copy_export(
    path: Path, out: Path, options: Options, *, labels: Path | None, secret: Path | None, overwrite: bool
) -> Deidentified:
    """`path` and `out` are absolute, and neither lies within the other."""
    files, held_back = list_files(path)
    warnings: list[str] = []
    tables = _read_sheets(files, labels, warnings)
    files = [file for file in files if file not in tables]
    surveyed = list(chain.from_iterable(map_in_batches(_survey, files, FILES_PER_BATCH, "Reading headers")))
    found = [item for item in surveyed if isinstance(item, _Found)]
    held_back += [item for item in surveyed if isinstance(item, Skipped)]

    key = Secret.at(secret, outside=out)
    names = Names((path if path.is_dir() or path.suffix.casefold() == ".zip" else path.parent).as_posix(), key)
    people = _people(found, Sheets([row for rows in tables.values() for row in rows]), key)
    jobs = [_Job(item.file, people[item.exam], names.add(item.file, item.uid)) for item in found]
    names.add_patients(people)
    by_name = group_by(tables, lambda file: MANIFEST_NAME if file.name.casefold() == MANIFEST_NAME else LABELS_NAME)
    _prepare(out, {job.path for job in jobs}, set(by_name))
    contents = {}
    # A labels sheet may use the names that a manifest gives, so the manifest goes first.
    for name in sorted(by_name, key=lambda name: name != MANIFEST_NAME):
        rows = [row for file in by_name[name] for row in tables[file]]
        contents[out / name] = names.sheet(rows, warnings, with_characteristics=options.keep_characteristics)
    if not overwrite:
        check_free(contents)
    refused = list(
        chain.from_iterable(map_in_batches(partial(_copy, out, key, options), jobs, FILES_PER_BATCH, "Writing"))
    )
    lost = sum(item.reason != NOT_DICOM for item in held_back) + sum(needed for _, needed in refused)
    held_back += [item for item, _ in refused]
    if len(refused) == len(jobs):
        reasons = "".join(f"\n  {item.path}: {item.reason}" for item in held_back[:REASONS_SHOWN])
        raise DataError(f"{path} holds no DICOM image that can be released. Give the scanner's own export.{reasons}")
    for file, content in contents.items():
        write(file, content)
    return Deidentified(len(jobs) - len(refused), sorted(by_name), held_back, warnings, lost)


def _read_sheets(files: Sequence[File], labels: Path | None, warnings: list[str]) -> dict[File, list[SheetRow]]:
    """Our manifests and `labels` must be readable. Without `labels`, any other table that gives labels is taken too."""
    manifests = {file: read_manifest(file, warnings) for file in files if file.name.casefold() == MANIFEST_NAME}
    tables = {file: rows for file, rows in manifests.items() if rows is not None}
    if labels:
        sheet = File(labels.expanduser().resolve().as_posix())
        tables[sheet] = read_sheet(sheet, warnings)
    for file in () if labels else files:
        if file not in manifests and file.name.casefold().endswith((".csv", ".tsv", ".xlsx")):
            with suppress(DataError):
                if any(row.label for row in read_sheet(file, [])):
                    tables[file] = read_sheet(file, warnings)
    return tables


def _survey(files: Sequence[File]) -> list[_Found | Skipped]:
    results: list[_Found | Skipped] = []
    exams: dict[Exam, Exam] = {}
    for file in files:
        try:
            if not is_dicom(content := file.read_if(is_dicom)):
                raise DataError(NOT_DICOM)
            with reading(file):
                elements = parse(content)[0]
                exam = read_exam(elements)
                results.append(_Found(file, exams.setdefault(exam, exam), elements.text("SOPInstanceUID")))
        except DataError as error:
            results.append(Skipped(str(file), str(error)))
    return results


def _people(found: Sequence[_Found], sheets: Sheets, secret: Secret) -> dict[Exam, Person]:
    by_exam = group_by(found, lambda item: item.exam)
    shared = {patient for patient, exams in group_by(by_exam, lambda exam: exam.patient).items() if differ(exams)}
    people = {}
    for exam, own in by_exam.items():
        listed = {sheets.patient_at(str(item.file)) for item in own} - {""}
        name = listed.pop() if len(listed) == 1 else ""
        people[exam] = Person.of(exam, secret, shared_id=exam.patient in shared, listed=name)
    return people


def _prepare(out: Path, images: set[str], sheets: set[str]) -> None:
    """Whatever else lay in the folder would be taken for de-identified."""
    # Sheets are written last, so one that has no image beside it is the user's own.
    planned = images | sheets if any((out / image).exists() for image in images) else images
    for file in _files_in(out):
        if file.name.startswith(".") and file.suffix == ".part":
            continue
        if file.relative_to(out).as_posix() not in planned:
            raise OutputError(f"{out} already holds {file.name}, which is not from this export. Give a new folder.")
    for draft in out.rglob(".*.part"):
        draft.unlink()


def _files_in(out: Path) -> Iterator[Path]:
    return (entry for entry in ([out] if out.is_file() else out.rglob("*")) if not entry.is_dir())


def _copy(out: Path, secret: Secret, options: Options, jobs: Sequence[_Job]) -> list[tuple[Skipped, bool]]:
    """What was held back, and whether a study may need it."""
    held_back = []

    def cleaned() -> Iterator[tuple[Path, bytes]]:
        for file, person, path in jobs:
            try:
                yield out / path, rewrite(file, person, secret, options)
            except DataError as error:
                held_back.append((Skipped(str(file), str(error)), not isinstance(error, NoImageError)))

    with writing(out):
        write_together(cleaned())
    return held_back
