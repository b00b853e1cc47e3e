"""Contours from DICOM SEG, placed by the images that each of their frames refers to."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import pydicom

from flwr_cardio.data.readers.dicom.derived import derived_grids, image_uid, sealing_uid
from flwr_cardio.data.readers.dicom.elements import reading
from flwr_cardio.data.readers.dicom.source import DicomSource
from flwr_cardio.data.readers.grid import PARALLEL, SAME_SLICE_MM, Grid, are_parallel, resample
from flwr_cardio.data.readers.options import LabelMap
from flwr_cardio.data.study import Masks, Source, Structure, Study, check_voxel_count
from flwr_cardio.data.tree import File, group_by
from flwr_cardio.errors import DataError

Places = dict[int, tuple[int, int]]

# The first that matches a segment's name counts.
NAMES = (
    (r"atri|aort|scar|infarct|papillar|background|(right|\brv).*(myo|epi|wall)", Structure.BACKGROUND),
    (r"myo|epicard|\bepi\b|wall", Structure.MYOCARDIUM),
    (r"right.*ventric|\brv", Structure.RV),
    (r"left.*ventric|\blv|endocard", Structure.LV),
)


def structure_named(name: str) -> Structure | None:
    text = name.casefold().replace("_", " ")
    return next((structure for pattern, structure in NAMES if re.search(pattern, text)), None)


def referenced_uids(file: File) -> set[str]:
    with reading(file, with_pydicom=True):
        dataset = pydicom.dcmread(io.BytesIO(file.read()), stop_before_pixels=True, force=True)
        return {uid for item in dataset.PerFrameFunctionalGroupsSequence for uid, _ in _references(item)}


def is_untouched_segmentation(file: File) -> bool:
    """Whether it is as `segment` wrote it."""
    with suppress(DataError), reading(file, with_pydicom=True):
        dataset = pydicom.dcmread(io.BytesIO(file.read()), force=True)
        return bool(dataset.SOPInstanceUID == sealing_uid(dataset))
    return False


@dataclass(frozen=True)
class ImageMap:
    """Which DICOM images a study is made of, or is shown as."""

    locations: Mapping[tuple[str, int], tuple[int, int]]
    """The frame and slice of each image, by its instance UID and its number in its file."""
    own_grids: Sequence[Grid]
    """Of each slice's images."""
    grids: Sequence[Grid]
    """Of each slice in the study. One that an operator turned or widened differs from its images'."""

    @classmethod
    def of(cls, source: Source, study: Study) -> Self:
        if isinstance(source, DicomSource):
            return cls(source.locations(), [own[0].grid for own in source.slices], source.grids)
        origin, grids = source.fingerprint(), derived_grids(study)
        places = product(range(len(study.images)), range(len(grids)))
        return cls({(image_uid(origin, *place), 0): place for place in places}, grids, grids)


def read_segmentations(files: Sequence[File], images: ImageMap, label_map: LabelMap) -> dict[int, Masks]:
    """Where segments overlap, the cavity lies on top of the myocardium, as an epicardial contour needs."""
    import highdicom  # It takes a second to import.

    shape = (len(images.grids), *images.grids[0].shape)
    masks: dict[int, Masks] = {}
    for file in files:
        with reading(file, with_pydicom=True):
            dataset = pydicom.dcmread(io.BytesIO(file.read()), force=True)
            check_voxel_count(dataset.Rows * dataset.Columns * int(dataset.NumberOfFrames))
            segmentation = highdicom.seg.Segmentation.from_dataset(dataset, copy=False)
            meanings = dict(label_map) or _meanings(segmentation, file)
            items = segmentation.PerFrameFunctionalGroupsSequence
            stated = [_stated_grid(segmentation, item) for item in items]
            places = _with_unreferenced(_places(items, images.locations, file), items, stated, images.grids)
            for number, (frame, index) in places.items():
                stored = segmentation.get_stored_frame(number + 1)
                grid = _grid_in_slice(stated[number], stored.shape, images.own_grids[index], images.grids[index])
                if grid is None:
                    raise DataError(f"{file.name} is not on the cine's slices. Save it on the images' own pixels.")
                mask = masks.setdefault(frame, np.zeros(shape, np.uint8))[index]
                for segment, inside in _segments(segmentation, items[number], stored):
                    placed = resample(inside, grid, images.grids[index], nearest=True).astype(np.uint8)
                    np.maximum(mask, placed * np.uint8(meanings.get(segment, 0)), out=mask)
    return masks


def _places(
    items: Sequence[pydicom.Dataset], locations: Mapping[tuple[str, int], tuple[int, int]], file: File
) -> Places:
    """The frame and slice that each item outlines, by the item's index."""
    in_file = group_by(locations, lambda key: key[0])
    places, ambiguous = {}, False
    for number, item in enumerate(items):
        keys = [key for uid, own in _references(item) for key in in_file.get(uid, ()) if own in (None, key[1])]
        referred = {locations[key] for key in keys}
        ambiguous |= len(referred) > 1
        if referred:
            places[number] = referred.pop()
    # A tool that takes the cine for one volume refers to all phases of each slice, or to any one of them.
    frames, slices = ({place[axis] for place in places.values()} for axis in (0, 1))
    if ambiguous or (len(frames) > 1 and len(set(places.values())) == len(slices)):
        raise DataError(
            f"{file.name} does not say which phase it outlines: it refers to several phases of the cine at once. "
            "Make it again from the images of that phase alone, or save it as NIfTI, named like ID_frame01_gt.nii.gz."
        )
    return places


def _references(item: pydicom.Dataset) -> Iterator[tuple[str, int | None]]:
    """Instance UIDs, each with a frame's number from 0, or with None for all frames of the instance."""
    for derivation in item.get("DerivationImageSequence", ()):
        for image in derivation.get("SourceImageSequence", ()):
            for number in np.atleast_1d(image.get("ReferencedFrameNumber") or 0):
                yield str(image.ReferencedSOPInstanceUID), int(number) - 1 if number else None


def _group(dataset: pydicom.Dataset, item: pydicom.Dataset, keyword: str) -> pydicom.Dataset:
    """A frame's own functional group, or else the shared one."""
    found = item.get(keyword) or dataset.SharedFunctionalGroupsSequence[0].get(keyword)
    return found[0] if found else pydicom.Dataset()


def _stated_grid(dataset: pydicom.Dataset, item: pydicom.Dataset) -> Grid | None:
    orientation = _group(dataset, item, "PlaneOrientationSequence").get("ImageOrientationPatient")
    position = _group(dataset, item, "PlanePositionSequence").get("ImagePositionPatient")
    pixel_mm = _group(dataset, item, "PixelMeasuresSequence").get("PixelSpacing")
    if not (orientation and position and pixel_mm):
        return None
    across, down = np.reshape(np.array(orientation, float), (2, 3))
    return Grid.of(position, pixel_mm[0] * down, pixel_mm[1] * across, (dataset.Rows, dataset.Columns))


def _grid_in_slice(stated: Grid | None, shape: tuple[int, ...], own: Grid, common: Grid) -> Grid | None:
    """The images' or the study's grid where the stated one is that but for rounding. Editors also crop and flip."""
    if stated is None:
        return own if shape == own.shape else None
    for grid in (own, common):
        same_steps = np.allclose(stated.steps, grid.steps, atol=2 * PARALLEL * grid.pixel_mm.max())
        if shape == grid.shape and same_steps and np.allclose(stated.corner, grid.corner, atol=grid.pixel_mm.min() / 2):
            return grid
    return stated if _in_plane(stated, common) else None


def _in_plane(grid: Grid, other: Grid) -> bool:
    apart_mm = abs(float((grid.centre - other.centre) @ other.normal))
    return are_parallel(grid.normal, other.normal) and apart_mm <= SAME_SLICE_MM


def _with_unreferenced(
    places: Places, items: Sequence[pydicom.Dataset], stated: Sequence[Grid | None], grids: Sequence[Grid]
) -> Places:
    """A slice whose image is missing in this phase is outlined without a reference, and found by its position."""
    if len(frames := {frame for frame, _ in places.values()}) != 1:
        return places
    loose = {number: grid for number, grid in enumerate(stated) if grid and not any(_references(items[number]))}
    found = {number: index for number, own in loose.items() for index, grid in enumerate(grids) if _in_plane(own, grid)}
    return places | {number: (min(frames), index) for number, index in found.items()}


def _segments(dataset: pydicom.Dataset, item: pydicom.Dataset, stored: Masks) -> list[tuple[int, Masks]]:
    if dataset.SegmentationType == "LABELMAP":
        return [(int(value), stored == value) for value in np.unique(stored) if value]
    number = _group(dataset, item, "SegmentIdentificationSequence").ReferencedSegmentNumber
    return [(int(number), (stored > dataset.get("MaximumFractionalValue", 1) / 2).view(np.uint8))]


def _meanings(dataset: pydicom.Dataset, file: File) -> dict[int, Structure]:
    meanings, unknown = {}, []
    for segment in dataset.SegmentSequence:
        names = (segment.SegmentLabel, segment.SegmentedPropertyTypeCodeSequence[0].CodeMeaning)
        matches = (structure for name in names if (structure := structure_named(str(name))) is not None)
        if (meaning := next(matches, None)) is None:
            unknown.append(segment.SegmentLabel)
        meanings[int(segment.SegmentNumber)] = meaning or Structure.BACKGROUND
    if not any(meanings.values()):
        raise DataError(f"No segment of {file.name} is named as a ventricle or myocardium. Give a label map.")
    if unknown and not {*meanings.values()} >= {Structure.RV, Structure.MYOCARDIUM, Structure.LV}:
        raise DataError(
            f"The segment `{unknown[0]}` of {file.name} may be a ventricle or the myocardium. Give a label map of the "
            "segments' numbers, such as `lv:1 myocardium:2 background:3`."
        )
    return meanings
