"""Assess an aortic coarctation."""

from pathlib import Path

from flwr_cardio.anonymisation.output import write_report
from flwr_cardio.physiology.vessels.coarctation import AORTA, Patient
from flwr_cardio.physiology.vessels.profile import read_profile
from flwr_cardio.physiology.vessels.stenting import CoarctationResult, try_stent


def coarctation(
    path: Path,
    patient: Patient | None = None,
    *,
    stent_diameter_mm: float | None = None,
    stent_length_mm: float | None = None,
    stent_centre_mm: float | None = None,
    unit: str | None = None,
    report: Path | None = None,
    overwrite: bool = False,
) -> CoarctationResult:
    """Compute the gradient across a coarctation, before and after a virtual stent. Checked against physics only.

    The stent changes the lumen alone: the heart and both vascular beds stay as they were fitted before it.

    Args:
        path: A CSV or Excel file of the aorta's radius along its length.
        patient: The pressure in the right arm, the heart rate, and any measured flow.
        stent_diameter_mm: By default, that of the aorta beside the narrowing.
        stent_length_mm: By default, that of the narrowing.
        stent_centre_mm: By default, the narrowest point.
        unit: For headings that name none.
        report: Where to write a page of pressure along the vessel.
        overwrite: Whether that may replace another file.

    Returns:
        The gradients, pressures and flows before and after.

    Raises:
        CardioError: The profile or a value is not that of an aorta, or the page cannot be written.

    Examples:
        >>> coarctation(Path("aorta.csv"), Patient(systolic_mmhg=145)).before.peak_to_peak_mmhg
    """
    rows = read_profile(path.expanduser(), AORTA, unit)
    result, beats = try_stent(rows, patient or Patient(), stent_diameter_mm, stent_length_mm, stent_centre_mm)
    if report is not None:
        from flwr_cardio.report.vessels import coarctation_page

        write_report(report, coarctation_page(path.name, result, *beats), overwrite=overwrite)
    return result
