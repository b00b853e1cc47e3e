"""The DICOM images that a segmentation or a report refers to: a study's own, or those that we make of it."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import DSfloat

from flwr_cardio import __version__
from flwr_cardio.data.readers.contours import without_contours
from flwr_cardio.data.readers.dicom.derived import derived_grids, image_uid, uid_of
from flwr_cardio.data.readers.dicom.header import Image
from flwr_cardio.data.readers.dicom.source import DicomSource
from flwr_cardio.data.readers.grid import Grid
from flwr_cardio.data.study import Case, Study
from flwr_cardio.errors import DataError

PRODUCT = "flwr-cardio"
NOTICE = "Research software, not a medical device"
EQUIPMENT: dict[str, Any] = {
    "manufacturer": PRODUCT,
    "manufacturer_model_name": PRODUCT,
    "software_versions": __version__,
    "device_serial_number": "0",
}
# After the scanner's own series, which viewers list by number.
IMAGES_SERIES, SEGMENTATION_SERIES, REPORT_SERIES = 1, 9000, 9900
# They must be present, and may be empty.
PATIENT_AND_STUDY = (
    "PatientID PatientName PatientBirthDate PatientSex StudyID StudyDate StudyTime AccessionNumber "
    "ReferringPhysicianName"
)
ALSO_EMPTY = (
    "PositionReferenceIndicator PatientPosition ScanOptions MRAcquisitionType EchoTime EchoTrainLength RepetitionTime"
)
MOST_TEXT = 64


class Reference(NamedTuple):
    study: str
    series: str
    sop_class: str
    instance: str
    frame: int | None
    """From 1, in a file of several."""
    on_grid: bool
    """False for a slice that was turned or widened, and so resampled to the study's grid."""

    def item(self) -> Dataset:
        return dataset_of(ReferencedSOPClassUID=self.sop_class, ReferencedSOPInstanceUID=self.instance)


@dataclass(frozen=True)
class SourceImages:
    origin: str
    """The study's fingerprint."""
    header: Dataset
    """Names the patient, the study and the frame of reference."""
    grids: Sequence[Grid]
    depths_mm: Sequence[float]
    references: Mapping[tuple[int, int], Reference]
    """By frame and slice. A frame that was interpolated has no image."""
    derived: bool

    def stand_in(self, **elements: Any) -> Dataset:
        """An image's header for highdicom, which refuses the invalid dates and the gaps of many real ones."""
        blank = dict.fromkeys(PATIENT_AND_STUDY.split())
        usual = {"Modality": "MR", "SOPClassUID": uid.MRImageStorage, "StudyInstanceUID": self.header.StudyInstanceUID}
        return dataset_of(**blank | usual | elements)

    def identify(self, made: Any) -> None:
        """Gives a highdicom object the patient and the study exactly as the images spell them, as archives need."""
        made.copy_patient_and_study_information(self.header)
        if "SpecificCharacterSet" in self.header:
            made.SpecificCharacterSet = self.header.SpecificCharacterSet


def tracking_uid(origin: str, part: str) -> str:
    """The same for one part of one heart in every segmentation and report."""
    return uid_of(origin, "tracking", part)


def source_images(case: Case, study: Study) -> SourceImages:
    """`study` has all its frames."""
    source = without_contours(case.source)
    if isinstance(source, DicomSource):
        return _own_images(source)
    origin, grids = source.fingerprint(), derived_grids(study)
    header = dataset_of(**dict.fromkeys(PATIENT_AND_STUDY.split()), SpecificCharacterSet="ISO_IR 192")
    header.PatientID, header.PatientName = _plain(case.patient), _plain(case.patient)
    header.PatientSex, header.StudyDescription = case.covariates.sex, _plain(case.id)
    header.StudyInstanceUID, header.FrameOfReferenceUID = uid_of(origin, "study"), uid_of(origin, "frame of reference")
    header.SOPClassUID, header.SOPInstanceUID = uid.MRImageStorage, image_uid(origin, 0, 0)
    references = {}
    for frame, index in product(range(len(study.images)), range(len(grids))):
        # A viewer would play a pair as a cine, so each of its phases is a series.
        series, instance = uid_of(origin, "series", frame * study.is_pair), image_uid(origin, frame, index)
        references[frame, index] = Reference(header.StudyInstanceUID, series, uid.MRImageStorage, instance, None, True)
    return SourceImages(origin, header, grids, study.spacing.slices, references, derived=True)


def _own_images(source: DicomSource) -> SourceImages:
    images = [image for own in source.slices for image in own]
    uses = Counter((image.uid, image.number) for image in images)
    if max(uses.values()) > 1 or not all(image.uid and image.series.uid and image.series.study_uid for image in images):
        raise DataError("Its images have no UIDs of their own, so nothing can refer to them. Export it again.")
    references = {}
    for index, (own, places) in enumerate(zip(source.slices, source.places, strict=True)):
        # Where a slice has more images than the study has frames, the nearest comes last.
        for place, image in sorted(zip(places, own, strict=True), key=lambda pair: -abs(pair[0] - round(pair[0]))):
            references[round(place) % source.frames, index] = _reference(image, source.grids[index])
    header = pydicom.dcmread(io.BytesIO(images[0].file.read()), stop_before_pixels=True, force=True)
    # It tells highdicom which elements are of the patient and the study.
    header.SOPClassUID = uid.MRImageStorage
    header.FrameOfReferenceUID = images[0].series.reference_uid or uid_of(source.fingerprint(), "frame of reference")
    return SourceImages(source.fingerprint(), header, source.grids, source.spacing.slices, references, derived=False)


def _reference(image: Image, grid: Grid) -> Reference:
    frame = image.number + 1 if image.encoding.images > 1 else None
    series = image.series
    return Reference(series.study_uid, series.uid, series.sop_class, image.uid, frame, image.grid == grid)


def derived_images(images: SourceImages, study: Study) -> Iterator[tuple[str, Dataset]]:
    """A study of another format as MR images, each with a name for its file."""
    stored = study.images
    if not np.array_equal(stored.clip(0, 2**16 - 1).round(), stored):
        # MR intensities have no unit.
        stored = np.interp(stored, (stored.min(), stored.max()), (0, 2**12 - 1)).round().astype(np.float32)
    low, high = np.quantile(stored[0], (0, 0.995)).round().tolist()
    frames = len(stored)
    for (frame, index), reference in images.references.items():
        image = dataset_of(
            **{element.keyword: element.value for element in images.header},
            **dict.fromkeys(ALSO_EMPTY.split()),
            **geometry(images.grids[index], images.depths_mm[index]),
            SeriesInstanceUID=reference.series,
            SeriesNumber=IMAGES_SERIES + frame * study.is_pair,
            SeriesDescription=f"Short axis {('end-diastole', 'end-systole')[frame] if study.is_pair else 'cine'}",
            InstanceNumber=index + 1 if study.is_pair else index * frames + frame + 1,
            Modality="MR",
            BodyPartExamined="HEART",
            ImageType=["DERIVED", "SECONDARY", "OTHER"],
            Manufacturer=PRODUCT,
            ScanningSequence="RM",
            SequenceVariant="NONE",
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=0,
            WindowCenter=(low + high) / 2,
            WindowWidth=max(high - low, 1),
        )
        image.SOPInstanceUID = reference.instance
        if not study.is_pair:
            image.TemporalPositionIdentifier, image.NumberOfTemporalPositions = frame + 1, frames
        image.add_new("PixelData", "OW", stored[frame, index].astype("<u2").tobytes())
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        yield f"frame{frame + 1:02}_slice{index + 1:02}.dcm", image


def geometry(grid: Grid, depth_mm: float) -> dict[str, object]:
    def decimals(values: Iterable[float]) -> list[DSfloat]:
        return [DSfloat(round(value, 8), auto_format=True) for value in values]

    down, across = grid.steps / grid.pixel_mm[:, None]
    return {
        "Rows": grid.shape[0],
        "Columns": grid.shape[1],
        "ImagePositionPatient": decimals(grid.corner),
        "ImageOrientationPatient": decimals([*across, *down]),
        "PixelSpacing": decimals(grid.pixel_mm),
        "SliceThickness": decimals([depth_mm]),
        "SpacingBetweenSlices": decimals([depth_mm]),
    }


def dataset_of(**elements: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    return dataset


def encode(dataset: Dataset) -> bytes:
    content = io.BytesIO()
    dataset.save_as(content, enforce_file_format=True)
    return content.getvalue()


def _plain(text: str) -> str:
    """Without the characters that part a DICOM value or a name."""
    return text.translate(dict.fromkeys([*range(32), *b"\\^="], "_"))[:MOST_TEXT]
