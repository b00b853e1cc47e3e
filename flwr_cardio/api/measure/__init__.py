"""Measure hearts, with no diagnostic model."""

from functools import partial
from pathlib import Path

from flwr_cardio.api.measure.table import check_table, write_table
from flwr_cardio.data.cohort import Skipped, warn_of_skipped, warn_of_studies
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.results import Results
from flwr_cardio.diagnosis.measurements import Measurement, measurement_of
from flwr_cardio.diagnosis.studies import choose_segmenter, examine_studies
from flwr_cardio.files import prepare_output
from flwr_cardio.parallel import map_on_all_cores


def measure(
    path: Path,
    out: Path | None = None,
    model: Path | None = None,
    options: ReadingOptions | None = None,
    *,
    segmenter: str = "",
    dicom: Path | None = None,
) -> Results[Measurement]:
    """Measure both ventricles, the LV's mass and its 16 AHA segments in each study, and check their quality.

    Figures are indexed to the body's surface only where height and weight are known.

    Args:
        path: A study, or a folder of studies.
        out: A CSV file to write, with a row for each study. An earlier table of other content is kept beside it.
        model: A model folder, whose segmenter is then used.
        options: How to read the studies. Contours in `options.masks` correct the segmenter's.
        segmenter: The name of another segmenter than the built-in one. `contours` takes the studies' own masks.
        dicom: Where to write `<id>/measurements.dcm`, a structured report for each study. It names the patient.

    Returns:
        The measurements of each readable study. The list's `lost` names the input that could not be used.

    Raises:
        CardioError: No study can be read, or `out` is another file or cannot be written.

    Examples:
        >>> for study in measure(Path("studies"), Path("volumes.csv")):
        ...     print(study.id, study.figures["lv_ef_percent"], study.quality)
    """
    out, dicom = out and out.expanduser(), dicom and dicom.expanduser()
    if out:
        check_table(out)
    if dicom:
        prepare_output(dicom, "--dicom")
    studies = examine_studies(path, choose_segmenter(model, segmenter), options)
    measurements = list(map_on_all_cores(partial(measurement_of, dicom=dicom), studies, "Measuring"))
    if out:
        write_table(out, measurements)
    warn_of_studies((study.case.id, [*study.case.warnings, *study.warnings]) for study in studies)
    warn_of_skipped(unreported := [Skipped(own.id, own.lost) for own in measurements if own.lost])
    return Results(measurements, [*studies.lost, *unreported])
