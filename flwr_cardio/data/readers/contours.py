"""A hospital's own contours, as NIfTI or DICOM SEG, for any subset of a study's frames."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.readers import nifti
from flwr_cardio.data.readers.dicom.derived import image_root
from flwr_cardio.data.readers.dicom.segmentation import (
    ImageMap,
    is_untouched_segmentation,
    read_segmentations,
    referenced_uids,
)
from flwr_cardio.data.readers.dicom.source import DicomSource
from flwr_cardio.data.readers.findings import Found
from flwr_cardio.data.readers.nifti.names import Phase, best_masks, name_of, parse_name
from flwr_cardio.data.readers.nifti.sources import NiftiSource, Phases
from flwr_cardio.data.readers.options import LabelMap
from flwr_cardio.data.readers.scan import scan
from flwr_cardio.data.readers.views import named_view
from flwr_cardio.data.study import Masks, Skipped, Source, Structure, Study
from flwr_cardio.data.tree import File, digest, group_by, list_files
from flwr_cardio.errors import DataError

# As a correlation. It leaves room for rounding to 8 bits.
SAME_IMAGE = 0.999
# The septum takes up under half of the right ventricle's border.
SURROUNDED = 0.7
FOREIGN = "`segment` wrote its masks for another file of the same name. Check that they are this patient's."
_SWAPPED_VENTRICLES = np.array([Structure.BACKGROUND, Structure.LV, Structure.MYOCARDIUM, Structure.RV], np.uint8)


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
        volumes, segmentations = self._that_count()
        masks = read_segmentations(segmentations, ImageMap.of(source, study), self.label_map) if segmentations else {}
        drawn: dict[int, Masks] = {}
        for file in volumes:
            for frame, values in _frames(file, source, study):
                if values.any():
                    if frame in masks or frame in drawn:
                        raise DataError(f"{file.name} and another file both outline frame {frame + 1}. Remove one.")
                    drawn[frame] = self._translate(values, file)
        masks |= _with_ventricles_checked(drawn, volumes[0]) if drawn and not self.label_map else drawn
        return {frame: masks[frame] for frame in sorted(masks) if masks[frame].any()}

    def _that_count(self) -> tuple[Sequence[File], Sequence[File]]:
        """The volumes and the segmentations, without what `segment` wrote wherever an edited file lies beside it.

        Its other frames would count as corrections too, and one of them could take the place of a corrected extreme.
        """
        edited = [file for file in self.segmentations if not is_untouched_segmentation(file)]
        if edited:
            return [file for file in self.volumes if not nifti.is_untouched(file)], edited
        # Our own contours come back with a later export from an archive, and are no reference.
        return self.volumes, () if self.volumes or self.optional else self.segmentations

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
        return mask


@dataclass(frozen=True)
class Contoured:
    source: Source
    files: MaskFiles

    def fingerprint(self) -> str:
        files = self.files
        phases = _phases(self.source)
        read = (*files.volumes, *files.segmentations, *(file for _, file in phases.stills))
        names = [(name.phase, named_view(name.stack)) for name in map(name_of, files.volumes)]
        return digest(read, (self.source.fingerprint(), names, phases.frames, files.label_map))

    def read(self) -> Study:
        study = self.source.read()
        try:
            masks = self.files.read(self.source, study)
        except DataError as error:
            if not self.files.optional:
                raise
            return replace(study, warnings=(*study.warnings, f"Its contours were not used: {error}"))
        origin = self.source.fingerprint()
        foreign = any(nifti.was_written_for_another(file, origin) for file in self.files.volumes)
        return replace(study, masks=masks, warnings=(*study.warnings, *[FOREIGN] * foreign))


class ContourIndex:
    """Finds NIfTI masks by a study's id, and segmentations by the images that they refer to."""

    def __init__(self, volumes: Sequence[File], segmentations: Sequence[File], label_map: LabelMap) -> None:
        self._volumes = volumes
        self._label_map = label_map
        self._unused = {*volumes, *segmentations}
        self._by_image: dict[str, list[File]] = {}
        self.damaged: list[Skipped] = []
        for file in segmentations:
            try:
                for uid in referenced_uids(file):
                    self._by_image.setdefault(uid, []).append(file)
                    self._by_image.setdefault(uid.rsplit(".", 2)[0], []).append(file)
            except DataError as error:
                self._unused.remove(file)
                self.damaged.append(Skipped(str(file), str(error)))

    @classmethod
    def of(cls, folder: Path, label_map: LabelMap = ()) -> "ContourIndex":
        if not folder.exists():
            raise DataError(f"{folder} does not exist. Give the folder that holds the masks.")
        files, unlisted = list_files(folder.resolve())
        contents = scan([file for file in files if not file.name.endswith(nifti.IMAGE_ENDING)])
        index = cls(contents.volumes, contents.segmentations, label_map)
        index.damaged += [*unlisted, *contents.damaged]
        return index

    def deal(self, found: Sequence[Found]) -> list[MaskFiles]:
        """Each study's contours. A mask goes to the study that its name fits most closely."""
        others = group_by(
            ((alias.casefold(), n) for n, item in enumerate(found) for alias in _aliases(item)), lambda pair: pair[0]
        )
        owners = {alias: pairs[0][1] for alias, pairs in others.items() if alias and len(pairs) == 1}
        owners |= {item.case.id.casefold(): n for n, item in enumerate(found)}
        named = group_by(self._volumes, lambda file: next((owners[n] for n in _names(file) if n in owners), None))
        return [self._files_of(item.case.source, named.get(n, [])) for n, item in enumerate(found)]

    def _files_of(self, source: Source, named: list[File]) -> MaskFiles:
        source = without_contours(source)
        uids = _image_uids(source) if self._by_image else ()
        segmentations = sorted({file for uid in uids for file in self._by_image.get(uid, ())})
        self._unused -= {*named, *segmentations}
        images = {*source.files, *(file for _, file in source.phases.stills)} if isinstance(source, NiftiSource) else ()
        volumes = best_masks([file for file in named if file not in images])
        return MaskFiles(tuple(volumes), tuple(segmentations), self._label_map)

    def unused(self) -> Iterator[Skipped]:
        for file in sorted(self._unused):
            yield Skipped(str(file), "It holds masks that match no study, by name or by the images referred to.")


def without_contours(source: Source) -> Source:
    return source.source if isinstance(source, Contoured) else source


def _image_uids(source: Source) -> set[str]:
    """Of a study in another format, the root of those that `segment` gives its images."""
    if isinstance(source, DicomSource):
        return {uid for uid, _ in source.locations()}
    with suppress(DataError):
        return {image_root(source.fingerprint())}
    return set()


def _aliases(item: Found) -> set[str]:
    names = [parse_name(name) for name in (item.case.id, *item.aliases)]
    return {text for name in names for text in (name.title, name.stack) if name.subject or text == item.case.id}


def _names(file: File) -> list[str]:
    """The ids that a mask may be named after, closest first."""
    name = name_of(file)
    names = [name.title, name.stack]
    if named_view(name.stack) != "long-axis":
        names.append(name.subject or file.folder.rpartition("/")[2])
    return [text.casefold() for text in names]


def _phases(source: Source) -> Phases:
    return source.phases if isinstance(source, NiftiSource) else Phases()


def _frames(file: File, source: Source, study: Study) -> list[tuple[int, NDArray[np.float32]]]:
    values, phase, frames = nifti.read_on_grid(file, study), name_of(file).phase, len(study.images)
    if not isinstance(phase, int) and len(values) == frames:
        # A mask beside a pair is in that file's order. One that `segment` wrote is in the study's.
        backwards = isinstance(source, NiftiSource) and source.backwards and file.folder == source.files[0].folder
        return list(enumerate(values[::-1] if backwards and name_of(file).mask else values))
    if phase is not None and len(values) == 1 and 0 <= (frame := _frame_at(phase, _phases(source), study)) < frames:
        return [(frame, values[0])]
    raise DataError(
        f"{file.name} does not fit a cine of {frames} frames. Save a 4D mask with as many, or name each 3D mask "
        "like NAME_frame01_gt.nii.gz, counting from 1."
    )


def _frame_at(phase: Phase, phases: Phases, study: Study) -> int:
    """-1 if nothing tells."""
    if still := dict(phases.stills).get(phase):
        return _matching_frame(still, study)
    unstated = phase if isinstance(phase, int) else int(phase == "ES") if study.is_pair else -1
    return dict(phases.frames).get(phase, unstated)


def _matching_frame(still: File, study: Study) -> int:
    """The frame of which a still is a copy, perhaps rescaled."""
    (pixels,) = nifti.read_on_grid(still, study)
    with np.errstate(invalid="ignore", divide="ignore"):
        likeness = np.nan_to_num([np.corrcoef(pixels.ravel(), frame.ravel())[0, 1] for frame in study.images])
    if likeness.max() < SAME_IMAGE:
        raise DataError(
            f"{still.name} is no frame of the cine, so its mask has no place. Name the mask by its frame, like "
            "NAME_frame01_gt.nii.gz, counting from 1."
        )
    return int(likeness.argmax())


def _with_ventricles_checked(masks: dict[int, Masks], file: File) -> dict[int, Masks]:
    """Publishers differ in which ventricle is 1 and which 3. The left is the one that myocardium surrounds."""
    every = np.array(list(masks.values()))
    if every.max() == Structure.RV:
        raise DataError(f"{file.name} holds only the value 1, which may be any structure. Give a label map, as `lv:1`.")
    if _enclosure(every, Structure.RV) < max(SURROUNDED, _enclosure(every, Structure.LV)):
        return masks
    # M&Ms and UK Biobank, which name the view in each file, give the left ventricle 1.
    if named_view(name_of(file).stack):
        return {frame: _SWAPPED_VENTRICLES[mask] for frame, mask in masks.items()}
    raise DataError(
        f"In {file.name} the myocardium surrounds value 1, which would be the right ventricle. "
        "Give a label map, such as `lv:1 myocardium:2 rv:3`."
    )


def _enclosure(mask: Masks, structure: Structure) -> float:
    """The share of a structure's border, along rows, that lies against myocardium."""
    left, right = mask[..., :-1], mask[..., 1:]
    border = np.concatenate(
        [right[(left == structure) & (right != left)], left[(right == structure) & (right != left)]]
    )
    return float(np.mean(border == Structure.MYOCARDIUM)) if border.size else 0.0
