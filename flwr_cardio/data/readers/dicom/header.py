"""What a DICOM file says of each image in it."""

import hashlib
import re
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from pydicom import uid

from flwr_cardio.data.readers.dicom.elements import Elements, parse, reading
from flwr_cardio.data.readers.dicom.sequences import other_sequence, plain_words
from flwr_cardio.data.readers.grid import Grid
from flwr_cardio.data.study import MIN_FRAMES, Covariates, check_voxel_count
from flwr_cardio.data.tree import File
from flwr_cardio.errors import DataError

SEGMENTATION_CLASSES = (uid.SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7")
MR_CLASSES = (uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage)
MAX_IMAGES_IN_A_FILE = 20_000
DEIDENTIFIER = "flwr-cardio"
YEARS_PER_UNIT = {"Y": 1, "M": 1 / 12, "W": 7 / 365, "D": 1 / 365}


class Exam(NamedTuple):
    """Whose image it is, and from which visit. Anonymisers may have blanked or regenerated any of these."""

    patient: str
    name: str
    birth_date: str
    covariates: Covariates
    date: str
    procedure: str


class Acquisition(NamedTuple):
    """What the images of a stack have in common, though a few slices may differ in the first three."""

    rows: int
    columns: int
    pixel_mm: tuple[float, ...]
    scanner: str
    tesla: float | None
    sequence: str
    echo: float | None
    derived: bool
    inverted: bool


class Series(NamedTuple):
    study_uid: str
    reference_uid: str
    uid: str
    number: float
    acquisition: float
    description: str
    sop_class: str


class ImagePlane(NamedTuple):
    orientation: tuple[float, ...]
    """Along a row and down a column; empty if the file does not say."""
    position: tuple[float, ...]
    depth_mm: float


class Encoding(NamedTuple):
    syntax: str
    images: int
    bits_allocated: int
    bits_stored: int
    signed: int


class Image(NamedTuple):
    """One frame of one slice. Equal parts are shared between images, so that millions fit in memory."""

    exam: Exam
    acquisition: Acquisition
    series: Series
    plane: ImagePlane
    encoding: Encoding
    file: File
    offset: int
    number: int
    """In its file, from 0."""
    digest: bytes
    """Of the file's pixel data, as stored."""
    uid: str
    rescale: tuple[float, float]
    trigger_ms: float | None
    temporal_position: float | None
    instance: float | None
    clock_time: str
    frames: int
    """In a beat; 0 if not stated."""
    beat_ms: float

    @property
    def grid(self) -> Grid:
        across, down = np.reshape(self.plane.orientation or (1, 0, 0, 0, 1, 0), (2, 3))
        row_mm, column_mm = (*self.acquisition.pixel_mm, 1.0, 1.0)[:2]
        down, across = row_mm * down / np.linalg.norm(down), column_mm * across / np.linalg.norm(across)
        return Grid.of(self.plane.position, down, across, self.acquisition[:2])


SHARED_PARTS = 5


class NotACineError(DataError):
    """A sound file that holds something else."""


class SegmentationError(NotACineError):
    """A file of contours."""


def read_images(file: File, content: bytes) -> list[Image]:
    with reading(file):
        elements, syntax, offset, pixels = parse(content)
        _check_kind(elements)
        if not pixels:
            raise DataError(f"{file.name} ends before its pixels. Copy or export it again.")
        encoding, (rows, columns) = read_encoding(elements, syntax)
        count = encoding.images
        exam, series, digest = read_exam(elements), _series(elements), hashlib.sha256(pixels).digest()[:16]

        images, reason = [], ""
        for index, (own, time) in enumerate(zip(_each_frame(elements, count), _times(elements, count), strict=True)):
            if reason := other_sequence(own, series.description):
                continue
            trigger = own.number("NominalCardiacTriggerDelayTime", "TriggerTime") if time is None else time
            frames = max(own.number(key) or 0 for key in ("CardiacNumberOfImages", "NumberOfTemporalPositions"))
            images.append(
                Image(
                    *(exam, _acquisition(own, rows, columns), series, _plane(own), encoding),
                    *(file, offset, index, digest, elements.text("SOPInstanceUID")),
                    rescale=(own.number("RescaleSlope") or 1.0, own.number("RescaleIntercept") or 0.0),
                    trigger_ms=trigger,
                    temporal_position=temporal_position(own),
                    instance=index + 1 if count > 1 else own.number("InstanceNumber"),
                    clock_time=own.text("ContentTime") or own.text("AcquisitionTime"),
                    frames=int(frames) if frames >= MIN_FRAMES else 0,
                    beat_ms=max(own.number("RRIntervalTimeNominal", "NominalInterval") or 0.0, 0.0),
                )
            )
    if not images:
        raise NotACineError(reason)
    return images


def read_encoding(elements: Elements, syntax: str) -> tuple[Encoding, tuple[int, int]]:
    """With the rows and columns."""
    count = int(elements.number("NumberOfFrames") or 1)
    rows, columns, bits = (int(elements.numbers(key)[0]) for key in ("Rows", "Columns", "BitsAllocated"))
    check_voxel_count(rows * columns * count)
    if not 0 < count <= MAX_IMAGES_IN_A_FILE:
        raise DataError(f"It claims {count:,} frames, over the limit of {MAX_IMAGES_IN_A_FILE:,} for one file.")
    stored, signed = int(elements.number("BitsStored") or bits), int(elements.number("PixelRepresentation") or 0)
    return Encoding(syntax, count, bits, stored, signed), (rows, columns)


def temporal_position(elements: Elements) -> float | None:
    """Philips and GE may number the cardiac phases only in an element of their own."""
    if (public := elements.number("TemporalPositionIndex", "TemporalPositionIdentifier")) is not None:
        return public
    if (philips := elements.private(b"PHILIPS IMAGING DD 001", 0x2001, 0x08).strip(b" \0")).isdigit():
        return int(philips)
    ge = elements.private(b"GEMS_ACQU_01", 0x0019, 0xD7)
    return int.from_bytes(ge, "little" if elements.order == "<" else "big") if len(ge) == 2 else None


def plain_description(elements: Elements) -> str:
    return plain_words(_series(elements).description)


def _check_kind(elements: Elements) -> None:
    kind = elements.text("SOPClassUID") or elements.text("MediaStorageSOPClassUID")
    modality = elements.text("Modality")
    if kind == uid.MediaStorageDirectoryStorage:
        raise NotACineError("It is the export's index; the images themselves are read.")
    if kind in SEGMENTATION_CLASSES:
        raise SegmentationError("It is a segmentation of images that are in no study here.")
    if modality not in ("MR", "OT", "") or not (kind in MR_CLASSES or elements.number("Rows")):
        name = uid.UID(kind, validation_mode=0).name or modality
        raise NotACineError(f"It is a report or another object that is no MR image ({name}).")
    if elements.text("PhotometricInterpretation") not in ("MONOCHROME1", "MONOCHROME2", ""):
        raise NotACineError("It is a colour picture, such as a screenshot.")


def _each_frame(elements: Elements, count: int) -> list[Elements]:
    """Positions and times are read from the functional groups. The dimension indices are known to be unreliable."""
    shared, *_ = elements.with_groups("SharedFunctionalGroupsSequence") or [elements]
    return shared.with_groups("PerFrameFunctionalGroupsSequence") or [shared] * count


def _times(elements: Elements, count: int) -> list[float] | list[None]:
    """Those of an old-style multi-frame file."""
    if count > 1 and not elements.text("FrameType"):
        if len(steps := elements.numbers("FrameTimeVector")) == count:
            return list(accumulate(steps))
        if step := elements.number("FrameTime"):
            return [index * step for index in range(count)]
    return [None] * count


def read_exam(elements: Elements) -> Exam:
    age = re.fullmatch(r"(\d+)([YMWD]?)", elements.text("PatientAge"))
    height, weight, sex = elements.number("PatientSize"), elements.number("PatientWeight"), elements.text("PatientSex")
    covariates = Covariates.plausible(
        age=int(age[1]) * YEARS_PER_UNIT[age[2] or "Y"] or None if age else None,
        sex="F" if sex == "F" else "M" if sex == "M" else None,
        height_cm=height,
        weight_kg=weight,
    )
    patient, name, birth = (elements.text(key) for key in ("PatientID", "PatientName", "PatientBirthDate"))
    # `deidentify` removes procedure IDs and may remove dates, and leaves one keyed study ID in their place.
    visit = elements.text("StudyID") if elements.text("DeidentificationMethod").startswith(DEIDENTIFIER) else ""
    date, procedure = elements.text("StudyDate") or visit, visit or elements.text("PerformedProcedureStepID")
    return Exam(patient, name, birth, covariates, date, procedure)


def _series(elements: Elements) -> Series:
    return Series(
        study_uid=elements.text("StudyInstanceUID"),
        reference_uid=elements.text("FrameOfReferenceUID"),
        uid=elements.text("SeriesInstanceUID"),
        number=elements.number("SeriesNumber") or 0,
        acquisition=elements.number("AcquisitionNumber") or 0,
        description=elements.text("SeriesDescription") or elements.text("ProtocolName"),
        sop_class=elements.text("SOPClassUID") or elements.text("MediaStorageSOPClassUID") or uid.MRImageStorage,
    )


def _acquisition(elements: Elements, rows: int, columns: int) -> Acquisition:
    pixel_mm = elements.numbers("PixelSpacing")
    if not pixel_mm and rows == columns and (view := elements.number("FieldOfViewDimensions")):
        pixel_mm = (view / rows, view / rows)
    return Acquisition(
        rows,
        columns,
        pixel_mm=tuple(round(size, 4) for size in pixel_mm if size >= 1e-4),
        scanner=f"{elements.text('Manufacturer')} {elements.text('ManufacturerModelName')}".strip(),
        tesla=elements.number("MagneticFieldStrength"),
        # Siemens appends the lines for each beat, which an operator may change between slices.
        sequence=f"{elements.text('ScanningSequence')} {elements.text('SequenceName').partition('_')[0]}".strip(),
        echo=elements.number("EchoNumbers"),
        derived=elements.text("ImageType").startswith("DERIVED"),
        inverted=elements.text("PhotometricInterpretation") == "MONOCHROME1",
    )


def _spans_a_plane(orientation: tuple[float, ...]) -> bool:
    a, b, c, x, y, z = orientation
    return bool(b * z - c * y or c * x - a * z or a * y - b * x)


def _plane(elements: Elements) -> ImagePlane:
    orientation, position = elements.numbers("ImageOrientationPatient"), elements.numbers("ImagePositionPatient")
    if len(orientation) != 6 or len(position) != 3 or not _spans_a_plane(orientation):
        location = elements.number("SliceLocation")
        if location is None and elements.text("ImagePositionPatient") and not position:
            raise DataError("Its position in the patient is not a list of numbers. Export it again.")
        orientation, position = (), (0.0, 0.0, location or 0.0)
    depth = max(abs(elements.number(key) or 0.0) for key in ("SpacingBetweenSlices", "SliceThickness"))
    return ImagePlane(orientation, position, depth)
