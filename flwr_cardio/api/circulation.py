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
    """A healthy adult, changed by the named conditions and then by `parameters`."""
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
    """`lv` and `rv` are end-diastolic and end-systolic volumes in ml. `known` fixes parameters."""
    fit = fitting.personalise(vitals, lv, rv, known)
    if report is not None:
        write_report(report, personalised_page(fit, circulation().loops), overwrite=overwrite)
    return fit
