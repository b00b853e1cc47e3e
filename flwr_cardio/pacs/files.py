"""Writing a study's DICOM files, and which earlier ones they may replace."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from flwr_cardio.data.readers.contours import without_contours
from flwr_cardio.data.readers.dicom.segmentation import is_untouched_segmentation
from flwr_cardio.data.study import Case, Skipped, Structure
from flwr_cardio.data.tree import File
from flwr_cardio.errors import DataError, writing
from flwr_cardio.files import is_replaceable, write_atomically
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.preprocess import Measured
from flwr_cardio.pacs.images import derived_images, encode, source_images, tracking_uid
from flwr_cardio.pacs.report import report_of, report_series
from flwr_cardio.pacs.segmentation import PARTS, segmentation_of

SEGMENTATIONS = "contours_frame*.dcm"
IMAGES = "images"


def foreign_segmentations(out: Path, case: Case) -> list[Path]:
    """Those under our names that were edited since, or are of another study."""
    mark = tracking_uid(case.source.fingerprint(), PARTS[Structure.LV].name)
    return [
        file
        for file in sorted((out / case.id).glob(SEGMENTATIONS))
        if not (is_replaceable(file, mark) and is_untouched_segmentation(File(file.as_posix())))
    ]


def write_segmentations(out: Path, measured: Measured) -> Path | Skipped:
    """A file for each frame in the folder `out/<id>`, with the images too where the study is not DICOM."""
    case, function, folder = measured.case, measured.analysis.function(), out / measured.case.id
    phases = {function.end_diastole: "ED", function.end_systole: "ES"}
    # pydicom's warnings quote header values.
    with warnings.catch_warnings(action="ignore"), writing(out, "--out"):
        try:
            study, masks = measured.analysis.outlined(case.source.read())
            images = source_images(case, study)
        except DataError as error:
            return Skipped(case.id, f"It has no DICOM SEG. {error}")
        for name, image in derived_images(images, study) if images.derived else ():
            write_atomically(folder / IMAGES / name, encode(image))
        # Another segmenter may have found the extremes in other frames.
        stale = set(folder.glob(SEGMENTATIONS))
        for frame, mask in enumerate(masks):
            phase = [phases[frame]] if frame in phases else []
            description = " ".join(["Heart contours", *phase, f"frame {frame + 1} of {len(masks)} (research)"])
            if made := segmentation_of(mask, frame, description, images):
                file = folder / SEGMENTATIONS.replace("*", "_".join([f"{frame + 1:02}", *phase]))
                write_atomically(file, encode(made))
                stale.discard(file)
        for file in stale:
            file.unlink()
    return folder


def write_report(out: Path, measured: Measured, heart: OutlinedHeart, notes: Sequence[str]) -> None:
    """Raises `DataError` if the study's images cannot be referred to, or another file has the report's name."""
    case, frames = measured.case, measured.analysis.frames.tolist()
    file = out / case.id / "measurements.dcm"
    if not is_replaceable(file, report_series(without_contours(case.source).fingerprint())):
        raise DataError(f"{file} is not a report of this study, and was left as it is. Give another `--dicom`.")
    with warnings.catch_warnings(action="ignore"), writing(out, "--dicom"):
        # With the hospital's own contours, a heart may be only two frames of its cine.
        whole = case.source.read() if heart.study.is_pair else heart.study
        report = report_of(heart, frames, measured.problems, notes, source_images(case, whole))
        write_atomically(file, encode(report))
