"""Commands for the pressure along a vessel."""

from pathlib import Path
from typing import Annotated, Any

import typer

import flwr_cardio
from flwr_cardio.cli.options import AsJson, Overrides, Overwrite
from flwr_cardio.cli.output import print_json, print_notes, print_table
from flwr_cardio.cli.serve import CaFile, ServerUrl, TokenFile, parse_server
from flwr_cardio.cli.simulate import print_outcome
from flwr_cardio.physiology.vessels.limits import ANATOMIES

Profile = Annotated[
    Path, typer.Argument(metavar="PROFILE", help="CSV or Excel file with columns such as distance_mm and radius_mm.")
]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page of pressure along the vessel.")]
Unit = Annotated[str | None, typer.Option(metavar="mm|cm|m|um", help="For headings that name no unit.")]


def _number(unit: str, meaning: str) -> Any:
    return typer.Option(metavar=unit, help=meaning)


def coronary(
    profile: Profile,
    mean_pressure: Annotated[float | None, _number("MMHG", "In the aorta. Default: 90.")] = None,
    flow: Annotated[
        float | None, _number("ML/MIN", "Hyperaemic flow at the inlet, were the artery healthy. Default: by calibre.")
    ] = None,
    radius_error: Annotated[float | None, _number("MM", "Standard deviation of the radius. Default: 0.05.")] = None,
    flow_error: Annotated[float | None, _number("PERCENT", "Standard deviation of that flow. Default: 20.")] = None,
    branches: Annotated[bool, typer.Option(help="Whether side branches take flow as the artery tapers.")] = True,
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="Take FFR and iFR from this surrogate.")] = None,
    server_url: ServerUrl = None,
    token_file: TokenFile = None,
    ca_file: CaFile = None,
    unit: Unit = None,
    report: Report = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """FFR, iFR and the hybrid decision for a coronary artery. Checked against physics only, not against patients."""
    from flwr_cardio.physiology.vessels.coronary import Conditions

    given = _given(
        pressure_mmhg=mean_pressure, flow_ml_min=flow, radius_error_mm=radius_error, flow_error_percent=flow_error
    )
    server = parse_server(server_url, token_file, ca_file)
    result = flwr_cardio.coronary(
        profile,
        Conditions(**given),
        branches=branches,
        unit=unit,
        model=model,
        server=server,
        report=report,
        overwrite=overwrite,
    )
    if as_json:
        print_json(result)
    else:
        print(f"FFR {result.ffr:.3f} and iFR {result.ifr:.3f} at the end of the profile, from the {result.source}.")
        if result.source == "surrogate":
            print(f"The physics gives {result.physics['ffr']:.3f} and {result.physics['ifr']:.3f}.")
        print(f"Hybrid rule: {result.hybrid_rule}. {result.rule_reason}\nDecision: {result.decision}. {result.reason}")
        print(f"The interval comes from {result.interval_from}. `--radius-error` and `--flow-error` set them.")
        if result.lesions:
            print_table(result.lesion_table[0], result.lesion_table[1:])
        print(result.validation)
    print_notes(result.warnings, report)


def coarctation(
    profile: Profile,
    pressure: Annotated[str | None, _number("145/80", "In the right arm, in mmHg. Default: 120/80.")] = None,
    heart_rate: Annotated[float | None, _number("BPM", "Default: 70.")] = None,
    cardiac_output: Annotated[float | None, _number("L/MIN", "Default: 5, or less for a small aorta.")] = None,
    flow: Annotated[float | None, _number("L/MIN", "Mean flow through the coarctation, if measured.")] = None,
    stent_diameter: Annotated[float | None, _number("MM", "Default: that of the aorta beside it.")] = None,
    stent_length: Annotated[float | None, _number("MM", "Default: that of the narrowing.")] = None,
    stent_at: Annotated[float | None, _number("MM", "Its place on the profile. Default: the narrowest point.")] = None,
    unit: Unit = None,
    report: Report = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """The gradient across an aortic coarctation, before and after a virtual stent. Checked against physics only."""
    from flwr_cardio.physiology.circulation.personalise import Vitals
    from flwr_cardio.physiology.vessels.coarctation import Patient

    given = _given(heart_rate=heart_rate)
    if pressure is not None:
        cuff = Vitals.parse(pressure, Patient.heart_rate)
        given |= {"systolic_mmhg": cuff.systolic, "diastolic_mmhg": cuff.diastolic}
    result = flwr_cardio.coarctation(
        profile,
        Patient(**given, cardiac_output_l_min=cardiac_output, flow_l_min=flow),
        stent_diameter_mm=stent_diameter,
        stent_length_mm=stent_length,
        stent_centre_mm=stent_at,
        unit=unit,
        report=report,
        overwrite=overwrite,
    )
    if as_json:
        print_json(result)
    else:
        print_table(result.comparison[0], result.comparison[1:])
        print(*(f"{name}: {value}" for name, value in result.premises.items()), sep="\n")
        print(result.validation)
    print_notes(result.warnings, report)


def coronary_surrogate(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the anatomies, the model and the report.")],
    overrides: Overrides = None,
    anatomies: Annotated[int, typer.Option(metavar="N", help="How many to simulate.")] = ANATOMIES,
) -> None:
    """Train a surrogate for FFR and iFR on synthetic arteries, across simulated hospitals under encryption."""
    print_outcome(flwr_cardio.coronary_surrogate(out, overrides or (), anatomies=anatomies))


def _given(**values: float | None) -> dict[str, float]:
    """The defaults stay with the model, which `--help` does not import."""
    return {name: value for name, value in values.items() if value is not None}
