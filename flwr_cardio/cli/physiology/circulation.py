"""Commands for the model of the heart and circulation."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

import flwr_cardio
from flwr_cardio.cli.options import AsJson, Overrides, Overwrite
from flwr_cardio.cli.output import print_json, print_notes, print_table
from flwr_cardio.cli.simulate import print_outcome
from flwr_cardio.errors import DataError, SettingsError
from flwr_cardio.physiology.circulation.parameters import CONDITIONS, PARAMETERS, SURROGATE_PATIENTS

PARAMETERS_HELP = "\n".join(
    [
        "\b",
        "Parameters, with a healthy adult's values:",
        *(
            f"  {f'{name}={own.healthy}':33} {own.label} {own.unit and f'({own.unit})'}"
            for name, own in PARAMETERS.items()
        ),
    ]
)

Parameters = Annotated[list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="Parameters to fix.")]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page with the pressure-volume loop.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")]
Patients = Annotated[int, typer.Option(metavar="N", help="How many to simulate.")]


def circulation(
    parameters: Parameters = None,
    condition: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"One or more of: {', '.join(CONDITIONS)}.")
    ] = None,
    report: Report = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Simulate the heart and circulation of a healthy adult, or with disease."""
    from flwr_cardio.report.circulation import values_table

    result = flwr_cardio.circulation(condition or (), _parse(parameters or ()), report=report, overwrite=overwrite)
    if as_json:
        print_json(result)
    else:
        headings, *rows = values_table("Index", result.indices, flwr_cardio.circulation().indices)
        print_table(headings, rows)
    print_notes((), report)


def personalise(
    pressure: Annotated[str, typer.Option(metavar="120/80", help="Cuff pressure in mmHg.")],
    heart_rate: Annotated[str, typer.Option(metavar="BPM", help="Beats a minute.")],
    edv: Annotated[float, typer.Option(metavar="ML", help="The LV's end-diastolic volume.")],
    esv: Annotated[float, typer.Option(metavar="ML", help="The LV's end-systolic volume.")],
    parameters: Parameters = None,
    rv_edv: Annotated[float | None, typer.Option(metavar="ML", help="The RV's, if measured.")] = None,
    rv_esv: Annotated[float | None, typer.Option(metavar="ML", help="The RV's, if measured.")] = None,
    report: Report = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Fit the circulation to one patient, and say which parameters the measurements cannot identify."""
    from flwr_cardio.physiology.circulation.personalise import Vitals
    from flwr_cardio.report.circulation import fit_tables

    if (rv_edv is None) != (rv_esv is None):
        raise DataError("Only one of the RV's volumes is given. Give both `--rv-edv` and `--rv-esv`, or neither.")
    rv = None if rv_edv is None or rv_esv is None else (rv_edv, rv_esv)
    fit = flwr_cardio.personalise(
        Vitals.parse(pressure, heart_rate), (edv, esv), rv, _parse(parameters or ()), report=report, overwrite=overwrite
    )
    if as_json:
        print_json(fit)
    else:
        for headings, *rows in fit_tables(fit).values():
            print_table(headings, rows)
        print("These are estimates, not measurements, from a model that has not been checked against catheters.")
    print_notes(fit.warnings, report)


def population(
    out: Out, patients: Patients = 1000, seed: Annotated[int, typer.Option(metavar="N", help="Fixes the draw.")] = 1
) -> None:
    """Write a table of synthetic circulations: each patient's parameters and measurements."""
    rows, schema = flwr_cardio.population(out, patients, seed)
    print(f"Table:  {rows}\nSchema: {schema}")


def circulation_surrogate(out: Out, overrides: Overrides = None, patients: Patients = SURROGATE_PATIENTS) -> None:
    """Train a surrogate for ten parameters of the circulation, across simulated hospitals under encryption."""
    print_outcome(flwr_cardio.circulation_surrogate(out, overrides or (), patients=patients))


def _parse(assignments: Iterable[str]) -> dict[str, float]:
    values = {}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        try:
            values[name] = float(value)
        except ValueError as error:
            raise SettingsError(f"`{assignment}` sets no parameter. Write it as `aortic_area=0.8`.") from error
    return values
