"""A hospital's own contours, as NIfTI or DICOM SEG, for any subset of a study's frames."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data import nifti
from flwr_cardio.data.dicom.segmentation import read_segmentations, referenced_uids
from flwr_cardio.data.dicom.source import DicomSource
from flwr_cardio.data.options import LabelMap
from flwr_cardio.data.scan import scan
from flwr_cardio.data.study import Case, Masks, Skipped, Source, Structure, Study
from flwr_cardio.data.tree import File, digest, group_by, list_files
from flwr_cardio.errors import DataError

_MASK_NAME = re.compile(r"(.+?)(?:_4d)?(?:_frame(\d+))?(_gt|_seg|_masks?|_labels?)?")


def mask_name(file: File) -> tuple[str, int | None, bool]:
    """The study that a NIfTI file is named after, its frame from 0 if it has one, and whether it is named a mask."""
    match = _MASK_NAME.fullmatch(nifti.stem(file).casefold())
    return (match[1], int(match[2]) - 1 if match[2] else None, bool(match[3])) if match else ("", None, False)


@dataclass(frozen=True)
class MaskFiles:
    """One study's contours."""

    volumes: tuple[File, ...] = ()
    segmentations: tuple[File, ...] = ()
    label_map: LabelMap = ()
    optional: bool = False
    """For files that merely came with an export: if they cannot be used, the study still can."""

    def attach(self, source: Source) -> Source:
        return (
            Contoured(without_contours(source), self)
            if self.volumes or self.segmentations
            else without_contours(source)
        )

    def read(self, source: Source, study: Study) -> dict[int, Masks]:
        """A frame with no contour in any slice counts as not annotated."""
        masks = {}
        if self.segmentations and isinstance(source, DicomSource):
            masks = read_segmentations(self.segmentations, source, self.label_map)
        for file in self.volumes:
            for frame, values in _frames(file, study):
                if values.any():
                    if frame in masks:
                        raise DataError(f"{file.name} and another file both outline frame {frame + 1}. Remove one.")
                    masks[frame] = self._translate(values, file)
        return {frame: masks[frame] for frame in sorted(masks) if masks[frame].any()}

    def _translate(self, values: NDArray[np.float32], file: File) -> Masks:
        meanings = {0: Structure.BACKGROUND, **dict(self.label_map or [(int(s), s) for s in Structure])}
        mask, known = np.zeros(values.shape, np.uint8), np.zeros(values.shape, bool)
        for value, structure in meanings.items():
            mask[inside := values == value] = structure
            known |= inside
        if not known.all():
            raise DataError(
                f"{file.name} holds the value {values[~known][0]:g}, which has no meaning. Give a label map that "
                "names every value, such as `lv:1 myocardium:2 rv:3 background:4`."
            )
        if not self.label_map and _enclosure(mask, Structure.RV) > 0.8 > 2 * _enclosure(mask, Structure.LV):
            raise DataError(
                f"In {file.name} the myocardium surrounds value 1, which would be the right ventricle. "
                "Give a label map, such as `lv:1 myocardium:2 rv:3`."
            )
        return mask


@dataclass(frozen=True)
class Contoured:
    source: Source
    files: MaskFiles

    def fingerprint(self) -> str:
        files = self.files
        frames = [mask_name(file)[1] for file in files.volumes]
        return digest((*files.volumes, *files.segmentations), (self.source.fingerprint(), frames, files.label_map))

    def read(self) -> Study:
        study = self.source.read()
        try:
            return replace(study, masks=self.files.read(self.source, study))
        except DataError as error:
            if not self.files.optional:
                raise
            return replace(study, warnings=(*study.warnings, f"Its contours were not used: {error}"))


class ContourIndex:
    """Finds NIfTI masks by a study's id, and segmentations by the images that they refer to."""

    def __init__(self, volumes: Sequence[File], segmentations: Sequence[File], label_map: LabelMap) -> None:
        self._volumes = group_by(volumes, lambda file: mask_name(file)[0])
        self._label_map = label_map
        self._unused = {*volumes, *segmentations}
        self._by_image: dict[str, list[File]] = {}
        self.damaged: list[Skipped] = []
        for file in segmentations:
            try:
                for uid in referenced_uids(file):
                    self._by_image.setdefault(uid, []).append(file)
            except DataError as error:
                self._unused.remove(file)
                self.damaged.append(Skipped(str(file), str(error)))

    @classmethod
    def of(cls, folder: Path, label_map: LabelMap = ()) -> "ContourIndex":
        if not folder.exists():
            raise DataError(f"{folder} does not exist. Give the folder that holds the masks.")
        files, unlisted = list_files(folder.resolve())
        contents = scan(files)
        index = cls(contents.volumes, contents.segmentations, label_map)
        index.damaged += [*unlisted, *contents.damaged]
        return index

    def files_of(self, case: Case) -> MaskFiles:
        named = self._volumes.get(case.id.casefold().removesuffix("_4d"), [])
        # Beside files that are named masks, the others are the images.
        volumes = [file for file in named if mask_name(file)[2]] or named
        source = without_contours(case.source)
        uids = {uid for uid, _ in source.locations()} if self._by_image and isinstance(source, DicomSource) else ()
        segmentations = sorted({file for uid in uids for file in self._by_image.get(uid, ())})
        self._unused -= {*named, *segmentations}
        return MaskFiles(tuple(volumes), tuple(segmentations), self._label_map)

    def unused(self) -> Iterator[Skipped]:
        for file in sorted(self._unused):
            yield Skipped(str(file), "These contours belong to no study, by their name or the images they refer to.")


def without_contours(source: Source) -> Source:
    return source.source if isinstance(source, Contoured) else source


def _frames(file: File, study: Study) -> list[tuple[int, NDArray[np.float32]]]:
    values, frame, frames = nifti.read_mask_values(file, study), mask_name(file)[1], len(study.images)
    if frame is None and len(values) == frames:
        return list(enumerate(values))
    if frame is not None and len(values) == 1 and 0 <= frame < frames:
        return [(frame, values[0])]
    raise DataError(
        f"{file.name} does not fit a cine of {frames} frames. Save a 4D mask with as many, or name each 3D mask "
        "like NAME_frame01_gt.nii.gz, counting from 1."
    )


def _enclosure(mask: Masks, structure: Structure) -> float:
    """The share of a structure's border, along rows, that lies against myocardium."""
    left, right = mask[..., :-1], mask[..., 1:]
    border = np.concatenate(
        [right[(left == structure) & (right != left)], left[(right == structure) & (right != left)]]
    )
    return float(np.mean(border == Structure.MYOCARDIUM)) if border.size else 0.0
