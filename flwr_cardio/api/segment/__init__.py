"""Outline the heart in every frame."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from flwr_cardio.api.segment.files import ContourFolder
from flwr_cardio.data.cohort import Skipped, open_cohort, warn_of_cohort, warn_of_skipped, warn_of_studies
from flwr_cardio.data.readers.contours import without_contours
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.results import Results
from flwr_cardio.diagnosis.studies import account_for, choose_segmenter
from flwr_cardio.errors import SettingsError
from flwr_cardio.imaging.preprocess import Measured, Preprocessor
from flwr_cardio.imaging.segmenters import DRAWS_NOTHING, OwnContours


def segment(
    path: Path,
    out: Path,
    model: Path | None = None,
    options: ReadingOptions | None = None,
    *,
    segmenter: str = "",
    dicom: bool = False,
    image: bool = False,
) -> Results[Path]:
    """Outline both ventricles and the myocardium in every frame.

    Args:
        path: A study, or a folder of studies.
        out: Where to write `<id>.nii.gz` for each study: 1 is the RV, 2 the myocardium and 3 the LV cavity.
        model: A model folder, whose segmenter is then used.
        options: How to read the studies.
        segmenter: The name of another segmenter than the built-in one.
        dicom: Whether to write DICOM SEG too, a file for each frame, in the folder `<id>`. It names the patient.
        image: Whether to write the images too, on the masks' grid, as `<id>_image.nii.gz`.

    Returns:
        The files and folders written. The list's `lost` names the input that could not be used.

    Raises:
        CardioError: No study can be outlined, or `out` holds masks that were edited or are another study's.

    Examples:
        >>> segment(Path("studies"), Path("masks"), dicom=True)
    """
    preprocessor = Preprocessor(choose_segmenter(model, segmenter))
    if isinstance(preprocessor.segmenter, OwnContours):
        raise SettingsError(DRAWS_NOTHING)
    cohort = open_cohort(path, options)
    cases = [replace(case, source=without_contours(case.source)) for case in cohort.cases]
    folder = ContourFolder(out.expanduser(), image=image, dicom=dicom)
    folder.check(path, cases)
    warn_of_cohort(cohort)
    results = preprocessor.map(partial(folder.segment, preprocessor), cases)
    written = account_for(path, cohort, results, [result for result in results if isinstance(result, Measured)])
    warn_of_studies((study.case.id, [*study.warnings, *(own.reason for own in study.problems)]) for study in written)
    files = [file for study in written for file in folder.nifti_files(study.case)]
    exported = folder.write_dicom(written) if dicom else []
    warn_of_skipped(failed := [item for item in exported if isinstance(item, Skipped)])
    return Results([*files, *(item for item in exported if isinstance(item, Path))], [*written.lost, *failed])
