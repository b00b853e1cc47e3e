"""Simulate a circulation, or fit one to a patient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from flwr_cardio.anonymisation.output import write_report
from flwr_cardio.files import is_replaceable
from flwr_cardio.physiology.circulation import personalise as fitting
from flwr_cardio.physiology.circulation.indices import INDICES, Loop, indices, loops
from flwr_cardio.physiology.circulation.model import simulate
from flwr_cardio.physiology.circulation.parameters import patients, with_conditions
from flwr_cardio.report.circulation import personalised_page, simulated_page, values_table

SIMULATED_MARK = "<title>Simulated circulation"


@dataclass(frozen=True)
class Circulation:
    parameters: dict[str, float]
    indices: dict[str, float]
    loops: dict[str, Loop]
    """Of `lv` and `rv`."""


def circulation(
    conditions: Sequence[str] = (),
    parameters: Mapping[str, float] | None = None,
    *,
    report: Path | None = None,
    overwrite: bool = False,
) -> Circulation:
    """Simulate the heart and circulation of a healthy adult, or of one with disease.

    Args:
        conditions: The names of diseases, which change the healthy parameters.
        parameters: Values that are set after those.
        report: Where to write a page with the pressure-volume loops.
        overwrite: Whether that may replace another file than such a page.

    Returns:
        Every parameter, the indices that a clinician would measure, and both ventricles' loops.

    Raises:
        CardioError: A name is unknown or a value out of range, or the page cannot be written.

    Examples:
        >>> circulation(parameters={"aortic_area": 0.8}).indices
    """
    values = with_conditions(conditions) | dict(parameters or {})
    beat = simulate(values)
    found = indices(beat)
    result = Circulation(
        {name: float(own[0]) for name, own in patients(values).items()},
        {name: float(found[name][0]) for name in INDICES},
        loops(beat),
    )
    if report is not None:
        healthy = circulation()
        tables = {
            "Indices": values_table("Index", result.indices, healthy.indices),
            "Parameters": values_table("Parameter", result.parameters, healthy.parameters),
        }
        # Such a page is about no patient, and trying other parameters is the command's purpose.
        overwrite = overwrite or is_replaceable(report.expanduser(), SIMULATED_MARK)
        write_report(report, simulated_page(result.loops, healthy.loops, tables), overwrite=overwrite)
    return result


def personalise(
    vitals: fitting.Vitals,
    lv: tuple[float, float],
    rv: tuple[float, float] | None = None,
    known: Mapping[str, float] | None = None,
    *,
    report: Path | None = None,
    overwrite: bool = False,
) -> fitting.Personalised:
    """Fit the circulation to one patient. The model has not been checked against catheters.

    Args:
        vitals: The cuff pressure and the heart rate.
        lv: The LV's end-diastolic and end-systolic volumes, in ml.
        rv: The RV's, if they were measured.
        known: Parameters to fix.
        report: Where to write a page with the pressure-volume loop.
        overwrite: Whether that may replace another file.

    Returns:
        The estimates, and which of them the measurements cannot identify.

    Raises:
        CardioError: A measurement is out of range, or the page cannot be written.

    Examples:
        >>> personalise(Vitals.parse("120/80", 70), lv=(150, 60))
    """
    fit = fitting.personalise(vitals, lv, rv, known)
    if report is not None:
        write_report(report, personalised_page(fit, circulation().loops), overwrite=overwrite)
    return fit
