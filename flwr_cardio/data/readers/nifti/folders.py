"""Sorting a folder's NIfTI files into stacks, each with its single phases, its masks and its patient."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import nibabel
import numpy as np

from flwr_cardio.data.readers import nifti
from flwr_cardio.data.readers.acdc import Info, read_info
from flwr_cardio.data.readers.contours import MaskFiles
from flwr_cardio.data.readers.dicom.sequences import described_as_other
from flwr_cardio.data.readers.findings import Findings, Found
from flwr_cardio.data.readers.nifti.extension import CineFacts
from flwr_cardio.data.readers.nifti.geometry import is_oblique
from flwr_cardio.data.readers.nifti.names import Phase, best_masks, name_of, parse_name, stem
from flwr_cardio.data.readers.nifti.slices import Slice, SlicesSource, group_slices, is_even_stack, shared_name
from flwr_cardio.data.readers.nifti.sources import NiftiSource, Phases
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.readers.timing import counted
from flwr_cardio.data.readers.views import RAS_TO_LPS, judge_view, named_view
from flwr_cardio.data.study import PAIR_FRAMES, Case, Skipped, Structure, View
from flwr_cardio.data.tree import File, common_folder, group_by
from flwr_cardio.errors import DataError

_BIDS_SUBJECT = re.compile(r"sub-[a-zA-Z0-9]+(?=_)")
LONG_AXIS = "It is a long-axis view of a patient whose short-axis stack was read."
STILL = "It is a single phase of a cine that was read."


@dataclass
class _Stack:
    name: str
    files: list[File]
    """One with all frames, or one for each phase or slice."""
    view: View
    stills: list[File] = field(default_factory=list)
    masks: list[File] = field(default_factory=list)
    slices: Sequence[Slice] = ()
    """The same files, if each is one slice."""


def find_studies(
    files: Sequence[File], infos: Mapping[str, File], options: ReadingOptions, findings: Findings
) -> list[File]:
    """`infos` has the `Info.cfg` of each folder with one. Returns the masks that lie beside no images of their name."""
    return [
        mask
        for folder, own in _by_folder(files).items()
        for mask in _search_folder(own, infos.get(folder), options, findings)
    ]


def _by_folder(files: Sequence[File]) -> dict[str, list[File]]:
    """Slices that have a folder each count as lying in the folder above."""
    folders = group_by(files, lambda file: file.folder)
    lone = [item for own in folders.values() if len(own) == 1 and (item := _placed_slice(own[0]))]
    for above, slices in group_by(lone, lambda item: item.file.folder.rpartition("/")[0]).items():
        for stack in filter(is_even_stack, group_slices(slices)):
            folders.setdefault(above, []).extend(folders.pop(item.file.folder)[0] for item in stack)
    return folders


def _placed_slice(file: File) -> Slice | None:
    with suppress(DataError):
        image = nifti.open_volume(file)
        return Slice.of(file, image) if nifti.count_frames(image, file) and is_oblique(image.affine) else None
    return None


def _search_folder(files: Sequence[File], info: File | None, options: ReadingOptions, findings: Findings) -> list[File]:
    unmarked = [file for file in files if not name_of(file).mask]
    images, damaged = _open_images(unmarked, findings)
    stacks = list(_find_stacks(images, findings))
    by_title = {parse_name(stack.name).title.casefold(): stack for stack in stacks}
    by_stack = {parse_name(stack.name).stack.casefold(): stack for stack in stacks}
    stray: list[File] = []
    for file in files:
        name = name_of(file)
        # A file that is named only `mask` or `ED_gt` belongs to the only stack.
        only = stacks[0] if len(stacks) == 1 and not name.stack else None
        stack = by_title.get(name.title.casefold()) or by_stack.get(name.stack.casefold()) or only
        if name.mask:
            (stack.masks if stack else stray).append(file)

    short = [stack for stack in stacks if stack.view == "short-axis"]
    people = {_first_word(stack.name) for stack in short}
    for stack in stacks:
        accompanies = len(short) == 1 or _first_word(stack.name) in people
        if stack.view == "long-axis" and accompanies:
            findings.set_aside += [Skipped(str(f), LONG_AXIS) for f in (*stack.files, *stack.stills, *stack.masks)]
            continue
        try:
            image, alone = images[stack.files[0]], (short or stacks) == [stack]
            broken = sum(stem(file).startswith(stack.name) for file in damaged)
            findings.found.append(_study(stack, image, info, options, alone=alone, damaged=broken))
        except DataError as error:
            findings.skipped.append(Skipped(str(stack.files[0]), str(error)))
        findings.set_aside += [Skipped(str(file), STILL) for file in stack.stills]
        outranked = sorted(set(stack.masks) - set(best_masks(stack.masks)))
        findings.set_aside += [Skipped(str(file), "Other masks of the same frames were used.") for file in outranked]
    return stray


def _first_word(name: str) -> str:
    return name.partition("_")[0].casefold()


def _open_images(files: Sequence[File], findings: Findings) -> tuple[dict[File, nibabel.Nifti1Image], list[File]]:
    """Their headers, and the files that cannot be opened."""
    images, damaged = {}, []
    for file in files:
        try:
            image = nifti.open_volume(file)
            nifti.count_frames(image, file)
        except DataError as error:
            findings.skipped.append(Skipped(str(file), str(error)))
            damaged.append(file)
            continue
        if nifti.holds_masks(image):
            findings.set_aside.append(Skipped(str(file), "It holds masks. To use them, give their folder as such."))
        else:
            # Without its voxels, which for a file in an archive are held in memory.
            images[file] = type(image)(np.broadcast_to(0, image.shape), image.affine, image.header)
    return images, damaged


def _find_stacks(images: Mapping[File, nibabel.Nifti1Image], findings: Findings) -> Iterator[_Stack]:
    cines = [file for file, image in images.items() if nifti.count_frames(image, file) > 1]
    stills = group_by(sorted(images.keys() - set(cines)), lambda file: name_of(file).stack.casefold())
    slices = [item for file in cines if (item := Slice.of(file, images[file]))]
    others = _other_sequences(cines, {item.file for item in slices})
    findings.set_aside += [Skipped(str(file), "Its name says that it is another sequence.") for file in sorted(others)]
    stacks = [own for own in group_slices([item for item in slices if item.file not in others]) if len(own) > 1]
    for stack in stacks:
        files = [item.file for item in stack]
        view = judge_view(stack[0].grid.normal * RAS_TO_LPS, len(stack), stem(files[0]))[0]
        yield _Stack(shared_name(files), files, view, slices=stack)
    for file in sorted(set(cines) - others - {item.file for stack in stacks for item in stack}):
        own = stills.get(name_of(file).stack.casefold(), [])
        beside = [still for still in own if name_of(still).phase is not None]
        own[:] = [still for still in own if still not in beside]
        yield _Stack(stem(file), [file], nifti.view_of(images[file], stem(file)), beside)
    for own in stills.values():
        phases = {phase: file for file in own if (phase := name_of(file).phase) is not None}
        files = [phases["ED"], phases["ES"]] if phases.keys() >= {"ED", "ES"} else []
        files = files or [phases[frame] for frame in sorted(frame for frame in phases if isinstance(frame, int))]
        if len(files) >= PAIR_FRAMES:
            name = name_of(files[0]).stack
            yield _Stack(name, files, nifti.view_of(images[files[0]], name))
        for file in own:
            if len(files) < PAIR_FRAMES or file not in files:
                listed = findings.set_aside if named_view(stem(file)) == "long-axis" and cines else findings.skipped
                listed.append(Skipped(str(file), nifti.not_a_cine(images[file], file)))


def _other_sequences(cines: Sequence[File], slices: set[File]) -> set[File]:
    """By name, and only beside the same person's cine, since a name such as `Perfetti` may be the patient's."""
    named = {file for file in cines if described_as_other(stem(file)) or stem(file).endswith("_ph")}
    people = {_first_word(stem(file)) for file in cines if file not in named}
    anonymous = any(not name_of(file).subject for file in cines if file not in named)
    return {file for file in named if people and (anonymous or file in slices or _first_word(stem(file)) in people)}


def _study(
    stack: _Stack,
    image: nibabel.Nifti1Image,
    info_file: File | None,
    options: ReadingOptions,
    *,
    alone: bool,
    damaged: int,
) -> Found:
    folder = common_folder(file.folder for file in stack.files).rpartition("/")[2].removesuffix(".zip")
    name = parse_name(stack.name)
    # UK Biobank's `sa.nii.gz` and a bare `ED.nii.gz` leave it to their folder to name the patient.
    nameless = bool(stack.slices) or (not name.subject and name.title.casefold() != "cine")
    named_alike = folder in (name.title, name.subject)
    owns_folder = alone and (info_file is not None or nameless or named_alike)
    info = read_info(info_file) if info_file and owns_folder else Info()
    warnings = info.warnings
    if info_file and not owns_folder and stack.view == "short-axis":
        warnings += (f"Its folder holds several cines, so {info_file.name} was not used. Give each a folder.",)

    study_id = folder if owns_folder else stack.name or folder
    bids = _BIDS_SUBJECT.match(f"{stack.name}_" if stack.slices else study_id)
    person = name.subject if named_view(study_id) and not owns_folder else ""
    # Info.cfg describes one person, so several cines beside it must not be split between training and testing.
    patient = info.patient or (bids[0] if bids else folder if info_file else person or study_id)
    facts = CineFacts.stated_in(image)
    # A decrypted study's masks were translated before it was encrypted.
    label_map = tuple((int(structure), structure) for structure in Structure) if facts else options.label_map
    # A cine need not say which of its frames `ED` and `ES` are, and is sound without them.
    optional = any(isinstance(name_of(file).phase, str) for file in stack.masks)
    masks = MaskFiles(tuple(best_masks(stack.masks)), label_map=label_map, optional=optional)
    lost = tuple(counted({"Damaged files that may hold its slices": damaged}))
    source = masks.attach(
        SlicesSource.of(stack.slices, options.spacing, lost) if stack.slices else _source(stack, image, info, options)
    )
    identified = facts is None or facts.identified
    settings = (("pixel type", str(image.get_data_dtype())),)
    case = Case(study_id, patient, source, info.label, info.covariates, stack.view, warnings, identified, settings)
    named_by_folder = nameless and info_file is None
    aliases = (stack.name, stack.name.partition("_")[0] if stack.slices else f"{folder}_{stack.files[0].name}")
    return Found(case, tuple(map(str, stack.files)), tuple(filter(None, aliases)), named_by_folder)


def _source(stack: _Stack, image: nibabel.Nifti1Image, info: Info, options: ReadingOptions) -> NiftiSource:
    files = stack.files
    phases = [name_of(file).phase for file in files]
    if len(files) > PAIR_FRAMES and np.any(np.diff(np.array(phases)) != 1):
        raise DataError(
            f"The {len(files)} phases of {stack.name} are neither a pair nor every frame of a beat. Give all frames, "
            "or only end-diastole and end-systole."
        )
    source = NiftiSource(tuple(files), options.spacing)
    if len(files) * nifti.count_frames(image, files[0]) == PAIR_FRAMES:
        return source if CineFacts.stated_in(image) else _diastole_first(source, stack, info)
    frames: list[tuple[Phase, int]] = []
    if len(files) > 1:
        frames += [(phase, frame) for frame, phase in enumerate(phases) if phase is not None]
    elif info.extremes:
        frames += [("ED", info.extremes[0]), ("ES", info.extremes[1])]
    stills = [(phase, file) for file in stack.stills if isinstance(phase := name_of(file).phase, str)]
    return replace(source, phases=Phases(tuple(frames), tuple(stills)))


def _diastole_first(source: NiftiSource, stack: _Stack, info: Info) -> NiftiSource:
    """By the files' names, or else `Info.cfg`, or else the masks. Failing those, a beat starts at end-diastole."""
    one_file = len(source.files) == 1
    numbers = [0, 1] if one_file else [name_of(file).phase for file in source.files]
    first, second = numbers
    if not (isinstance(first, int) and isinstance(second, int)):
        return source
    if info.extremes and set(info.extremes) == {first, second}:
        backwards = info.extremes[0] == second
    elif info.extremes and one_file:
        (first, second), backwards = info.extremes, False
    elif info.extremes:
        raise DataError(
            f"Info.cfg puts end-diastole and end-systole at frames {info.extremes[0] + 1} and {info.extremes[1] + 1}, "
            f"but the files are frames {first + 1} and {second + 1}. Give those two phases, or correct Info.cfg."
        )
    else:
        backwards = _grows(best_masks(stack.masks))
    source = replace(source, phases=Phases(((first, int(backwards)), (second, int(not backwards)))))
    if backwards:
        return replace(source, backwards=True) if one_file else replace(source, files=source.files[::-1])
    return source


def _grows(masks: Sequence[File]) -> bool:
    """Whether the heart is outlined in two frames, and is larger in the later one."""
    numbered = {phase: file for file in masks if not isinstance(phase := name_of(file).phase or 0, str)}
    sizes: list[int] = []
    with suppress(DataError):
        for _, file in sorted(numbered.items()):
            sizes += np.count_nonzero(nifti.read_frames_last(nifti.open_volume(file), file), axis=(0, 1, 2)).tolist()
    return len(sizes) == PAIR_FRAMES and 0 < sizes[0] < sizes[1]
