"""One phase's contours as DICOM SEG.

It lies on the study's one grid, whatever series, files and matrices its images came in. highdicom takes the images of
one series only, so it is given a stand-in for each slice, and the references are then made true.
"""

import hashlib
from collections.abc import Collection
from copy import deepcopy
from statistics import median
from typing import NamedTuple

import highdicom
from highdicom.color import CIELabColor
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import UID

from flwr_cardio import __version__
from flwr_cardio.data.readers.dicom.derived import sealing_uid, uid_of
from flwr_cardio.data.study import Masks, Structure
from flwr_cardio.data.tree import group_by
from flwr_cardio.pacs.images import (
    EQUIPMENT,
    NOTICE,
    PRODUCT,
    SEGMENTATION_SERIES,
    Reference,
    SourceImages,
    dataset_of,
    geometry,
    tracking_uid,
)


class SegmentStyle(NamedTuple):
    name: str
    code: Code
    colour: tuple[int, int, int]
    """That of the case report, in RGB."""


PARTS = {
    Structure.RV: SegmentStyle("Right ventricle", codes.SCT.RightVentricle, (86, 180, 233)),
    Structure.MYOCARDIUM: SegmentStyle("Left ventricle myocardium", codes.SCT.LeftVentricleMyocardium, (240, 228, 66)),
    Structure.LV: SegmentStyle("Left ventricle", codes.SCT.LeftVentricle, (213, 94, 0)),
}
"""A segment's number is its value in a NIfTI mask."""


def segmentation_of(mask: Masks, frame: int, description: str, images: SourceImages) -> Dataset | None:
    """None if no outlined slice has an image in this frame, since nothing would then tell which phase it is."""
    references = {index: own for (when, index), own in images.references.items() if when == frame}
    if not any(mask[index].any() for index in references):
        return None
    series = uid_of(images.origin, frame, hashlib.sha256(mask.tobytes()).hexdigest())
    shared = {"SeriesInstanceUID": series, "FrameOfReferenceUID": images.header.FrameOfReferenceUID}
    # Slices that were planned apart may differ a little in direction, and a segmentation has one.
    middle = geometry(images.grids[len(mask) // 2], median(images.depths_mm))
    stand_ins = [
        images.stand_in(
            **shared,
            **middle | {"ImagePositionPatient": geometry(grid, 0)["ImagePositionPatient"]},
            SOPInstanceUID=f"{series}.{index}",
        )
        for index, grid in enumerate(images.grids)
    ]
    made = highdicom.seg.Segmentation(
        source_images=stand_ins,
        pixel_array=mask,
        segmentation_type="BINARY",
        segment_descriptions=[_segment(structure, images) for structure in PARTS],
        series_instance_uid=series,
        series_number=SEGMENTATION_SERIES + frame + 1,
        sop_instance_uid=series,
        instance_number=1,
        series_description=description,
        content_label="HEART",
        content_description=NOTICE,
        content_qualification="RESEARCH",
        **EQUIPMENT,
    )
    images.identify(made)
    made.SOPInstanceUID = made.file_meta.MediaStorageSOPInstanceUID = UID(sealing_uid(made))
    _refer(made, references)
    return made


def _segment(structure: Structure, images: SourceImages) -> highdicom.seg.SegmentDescription:
    part = PARTS[structure]
    return highdicom.seg.SegmentDescription(
        segment_number=int(structure),
        segment_label=part.name,
        segmented_property_category=codes.SCT.AnatomicalStructure,
        segmented_property_type=part.code,
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            PRODUCT, codes.DCM.ArtificialIntelligence, __version__
        ),
        tracking_id=part.name,
        tracking_uid=tracking_uid(images.origin, part.name),
        display_color=CIELabColor.from_rgb(*part.colour),
    )


def _refer(made: Dataset, references: dict[int, Reference]) -> None:
    """Puts each slice's image in the place of its stand-in."""
    for item in made.PerFrameFunctionalGroupsSequence:
        # The segments of one slice share these items.
        item.DerivationImageSequence = deepcopy(item.DerivationImageSequence)
        (source,) = item.DerivationImageSequence[0].SourceImageSequence
        reference = references.get(int(source.ReferencedSOPInstanceUID.rpartition(".")[2]))
        if reference is None:
            item.DerivationImageSequence = []
            continue
        source.update(reference.item())
        source.SpatialLocationsPreserved = "YES" if reference.on_grid else "NO"
        if reference.frame:
            source.ReferencedFrameNumber = reference.frame
    del made.SourceImageSequence
    studies = group_by(references.values(), lambda reference: reference.study)
    if own := studies.pop(made.StudyInstanceUID, None):
        made.ReferencedSeriesSequence = _series_items(own)
    else:
        del made.ReferencedSeriesSequence
    if studies:
        # An anonymiser may have given each image a study of its own.
        made.StudiesContainingOtherReferencedInstancesSequence = [
            dataset_of(StudyInstanceUID=study, ReferencedSeriesSequence=_series_items(own))
            for study, own in studies.items()
        ]


def _series_items(references: Collection[Reference]) -> list[Dataset]:
    files = {reference.instance: reference for reference in references}.values()
    return [
        dataset_of(SeriesInstanceUID=series, ReferencedInstanceSequence=[reference.item() for reference in own])
        for series, own in group_by(files, lambda reference: reference.series).items()
    ]
