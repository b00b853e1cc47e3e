"""Sorting an export's images into examinations, and keeping each one's short-axis cine."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from flwr_cardio.data.readers.dicom.damage import Damage
from flwr_cardio.data.readers.dicom.header import Exam, Image
from flwr_cardio.data.readers.dicom.people import Examination, is_placeholder, name_patients
from flwr_cardio.data.readers.dicom.runs import UNTIMED
from flwr_cardio.data.readers.dicom.source import lay_out
from flwr_cardio.data.readers.dicom.stacks import (
    Stack,
    find_stacks,
    group_by_uid,
    group_parallel,
    interlock,
    of_any_size,
)
from flwr_cardio.data.readers.findings import Findings
from flwr_cardio.data.study import MIN_FRAMES, Covariates, Skipped
from flwr_cardio.data.tree import File, common_folder, group_by
from flwr_cardio.errors import DataError

OUTRANKED = "The examination has a cine that is more likely its short-axis stack"
MIXED = (
    "Different images lie at the same places, and neither their patient ID nor their UIDs tell whether they show one "
    "person. Put each person in a folder of their own, or name them in a manifest.csv with the columns path, patient."
)


@dataclass(frozen=True)
class _Visit:
    """Images that nothing in their headers tells apart."""

    listed: str
    """The manifest's name for the patient, if any."""
    images: Sequence[Image]
    copies: dict[Image, list[File]]
    one_exam: bool
    """Whether a study UID vouches for them. If not, there may be several examinations."""

    def files_of(self, stack: Stack) -> list[File]:
        return [file for image in stack.images for file in self.copies[image]]

    @property
    def one_person(self) -> bool:
        return bool(self.listed) or not is_placeholder(self.images[0].exam.patient)


@dataclass(frozen=True)
class _Cine:
    """A stack that becomes a study."""

    stack: Stack
    visit: _Visit
    files: Sequence[File]
    rivals: Sequence[Stack]
    """The short-axis stacks that were set aside in its favour."""


def find_studies(
    images: Sequence[Image], damaged: Sequence[File], listed_patient: Callable[[str], str], findings: Findings
) -> None:
    """`listed_patient` gives the manifest's patient for a path, or an empty text."""
    files_in = Counter(file.folder for file in {image.file for image in images})
    kept, examinations = [], []

    def place(held: Sequence[File]) -> str:
        """The folder that holds just these files, or else the first."""
        files = set(held)
        folders = {file.folder for file in files}
        whole = len(files) > 1 and len(files) == sum(files_in[folder] for folder in folders)
        return common_folder(folders) if whole else str(min(files))

    for visit in _find_visits(images, listed_patient):
        cines = []
        for stack in find_stacks(visit.images, one_exam=visit.one_exam):
            try:
                cines.append(_separate_people(stack, visit))
            except DataError as error:
                findings.skipped.append(Skipped(place(visit.files_of(stack)), str(error)))
        selection = list(_select(cines, visit))
        rivals = [
            s for s, reason in selection if reason == OUTRANKED and s.view[1] and not s.images[0].acquisition.derived
        ]
        for stack, reason in selection:
            if reason:
                findings.set_aside.append(Skipped(place(visit.files_of(stack)), f"{reason} ({_describe(stack)})."))
            else:
                kept.append(_Cine(stack, visit, visit.files_of(stack), rivals))

    damage = Damage(damaged)
    for cine in _rejoin(kept):
        duplicates, broken = len(cine.files) - len(cine.stack.images), damage.count_in(cine.stack, cine.files)
        try:
            source = lay_out(cine.stack, duplicates=duplicates, rivals=cine.rivals, damaged=broken)
        except DataError as error:
            findings.skipped.append(Skipped(place(cine.files), str(error)))
            continue
        paths = tuple(sorted(map(str, set(cine.files))))
        examinations.append(Examination(source, cine.stack.view[0], cine.visit.listed, paths))
    name_patients(examinations, findings)


def _rejoin(cines: Sequence[_Cine]) -> Iterator[_Cine]:
    """A slice that was moved, or a weight that was corrected, between breath-holds must not cut a heart in two."""

    def scan(cine: _Cine) -> object:
        first = cine.stack.images[0]
        person = cine.visit.listed, first.exam._replace(covariates=Covariates(sex=first.exam.covariates.sex))
        return (person, of_any_size(first.acquisition)) if cine.visit.one_person else id(cine)

    for alike in group_by(cines, scan).values():
        by_stack = {id(cine.stack): cine for cine in alike}
        for stacks in group_parallel([cine.stack for cine in alike]):
            parts = [by_stack[id(stack)] for stack in stacks]
            if len(parts) > 1 and interlock(stacks):
                whole = Stack([image for stack in stacks for image in stack.images])
                files = [file for part in parts for file in part.files]
                parts = [_Cine(whole, parts[0].visit, files, max((part.rivals for part in parts), key=len))]
            yield from parts


def _find_visits(images: Sequence[Image], listed_patient: Callable[[str], str]) -> Iterator[_Visit]:
    listed = {file: listed_patient(str(file)) for file in {image.file for image in images}}
    # A manifest that lists some files of a series speaks for the rest.
    by_series = group_by((i for i in images if listed[i.file]), lambda image: (image.exam, image.series))
    implied = {key: names.pop() for key, own in by_series.items() if len(names := {listed[i.file] for i in own}) == 1}

    def person(image: Image) -> tuple[str, Exam]:
        name = listed[image.file] or implied.get((image.exam, image.series), "")
        # One examination may have several procedure steps, so they count only where the patient is in doubt.
        return name, image.exam if is_placeholder(image.exam.patient) else image.exam._replace(procedure="")

    for (name, _), own in group_by(images, person).items():
        copies = _without_duplicates(own)
        for uid, together in group_by_uid(list(copies), lambda image: image.series.study_uid).items():
            yield _Visit(name, together, copies, one_exam=bool(uid))


def _without_duplicates(images: Sequence[Image]) -> dict[Image, list[File]]:
    """Each image once, with the files that hold it. Of copies, one whose UIDs were not regenerated is kept."""
    uses = Counter(image.series.uid for image in images)
    timed = {image.plane for image in images if image.trigger_ms}
    by_content: dict[object, Image] = {}
    by_uid: dict[object, Image] = {}
    copies: dict[Image, list[File]] = {}
    for image in sorted(images, key=lambda image: (-uses[image.series.uid], image.encoding.syntax, image.file)):
        time = image.trigger_ms if image.plane in timed else (image.temporal_position, image.instance)
        moment = image.plane, image.number, time
        original = by_content.setdefault((moment, image.digest), image)
        namesake = by_uid.setdefault((moment, image.uid), original)
        if image.uid and namesake.encoding.syntax != image.encoding.syntax:
            original = namesake
        copies.setdefault(original, []).append(image.file)
    return copies


def _separate_people(stack: Stack, visit: _Visit) -> list[Stack]:
    """A slice that occurs twice is a repeat if both scans are surely of one person. Otherwise it may be two people."""
    if visit.one_person or (repeats := _repeated_share(stack)) == 0 or (visit.one_exam and repeats <= 0.5):
        _ = stack.slices  # Raises if the frames cannot be ordered.
        return [stack]
    folders = {image.file.folder for image in stack.images}
    depths = range(common_folder(folders).count("/") + 2, max(folder.count("/") for folder in folders) + 2)
    keys: list[Callable[[Image], object]] = [lambda image: image.series.study_uid]
    keys += [partial(_top_folders, depth) for depth in depths]
    for key in (*keys, lambda image: image.series.uid):
        parts = [Stack(own) for own in group_by(stack.images, key).values()]
        if all(not _repeated_share(part) and 2 * len(part.slices) > len(stack.positions) for part in parts):
            return parts
    raise DataError(MIXED)


def _top_folders(depth: int, image: Image) -> tuple[str, ...]:
    return tuple(image.file.folder.split("/")[:depth])


def _repeated_share(stack: Stack) -> float:
    try:
        return sum(len(runs) > 1 for runs in stack.slices) / max(len(stack.slices), 1)
    except DataError:
        return 1.0


def _select(groups: Sequence[Sequence[Stack]], visit: _Visit) -> Iterator[tuple[Stack, str]]:
    """Each stack with the reason for setting it aside, or with none. A group is a stack of each of several people."""
    ranked = sorted(groups, key=lambda group: _merit(group[0]), reverse=True)
    for rank, group in enumerate(ranked):
        for stack in group:
            (view, sure), best = stack.view, ranked[0][0]
            if not stack.slices:
                yield stack, f"It is a localiser or another still sequence, with under {MIN_FRAMES} frames a slice"
            elif rank == 0 or (not visit.one_exam and view == "short-axis" and (sure or not best.view[1])):
                yield stack, ""
            elif view != "short-axis":
                yield stack, "It is a long-axis cine" if view == "long-axis" else "It is a cine of unknown view"
            else:
                yield stack, OUTRANKED


def _merit(stack: Stack) -> tuple[object, ...]:
    first, (view, sure) = stack.images[0], stack.view
    timed = all(runs[0].warning != UNTIMED for runs in stack.slices)
    short = view == "short-axis"
    original = not first.acquisition.derived
    return bool(stack.slices), short, sure, timed, len(stack.slices), original, first.series.number, first.plane


def _describe(stack: Stack) -> str:
    series = stack.images[0].series
    return f"series {series.number:g}{series.description and f' {series.description}'}, images: {len(stack.images)}"
