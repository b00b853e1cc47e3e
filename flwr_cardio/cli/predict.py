"""The `predict` command."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import flwr_cardio
from flwr_cardio.cli.options import AsJson, LabelMapText, Labels, MasksFolder, SpacingText, Studies
from flwr_cardio.cli.output import exit_if_lost, print_json, print_table
from flwr_cardio.cli.serve import CaFile, ServerUrl, TokenFile, parse_server
from flwr_cardio.errors import SettingsError

if TYPE_CHECKING:
    from flwr_cardio.diagnosis.prediction import Prediction
    from flwr_cardio.tasks.table.prediction import RowEstimate, RowPrediction

UNRELIABLE = "?"

ReportFolder = Annotated[
    Path | None, typer.Option("--report", metavar="DIR", help="Write a page about each study, as DIR/<id>.html.")
]
CohortFolder = Annotated[
    Path | None, typer.Option("--cohort", metavar="DIR", help="Your site's studies; a report lists the most similar.")
]
ShowIds = Annotated[bool, typer.Option("--show-ids", help="In a report, name the study and the similar patients.")]
Pressure = Annotated[
    str, typer.Option("--pressure", metavar="120/80", help="One study's cuff pressure, for a pressure-volume loop.")
]
HeartRate = Annotated[str, typer.Option("--heart-rate", metavar="BPM", help="For that loop. Default: the study's own.")]


def predict(
    path: Studies,
    model: Annotated[Path, typer.Option(metavar="DIR", help="A run's model folder; with `--server`, or its export.")],
    as_json: AsJson = False,
    report: ReportFolder = None,
    cohort: CohortFolder = None,
    show_ids: ShowIds = False,
    pressure: Pressure = "",
    heart_rate: HeartRate = "",
    masks: MasksFolder = None,
    label_map: LabelMapText = "",
    labels: Labels = None,
    spacing: SpacingText = "",
    server_url: ServerUrl = None,
    token_file: TokenFile = None,
    ca_file: CaFile = None,
) -> None:
    """Diagnose each study under PATH, and report its volumes and ejection fraction. Or classify a table's rows."""
    from flwr_cardio.data.study import Cuff
    from flwr_cardio.diagnosis.prediction import Prediction
    from flwr_cardio.models.files import is_table_model

    server = parse_server(server_url, token_file, ca_file)
    options = flwr_cardio.ReadingOptions.parse(labels, masks, label_map, spacing)
    if heart_rate and not pressure:
        raise SettingsError("A pressure-volume loop needs the cuff pressure too. Add it, as `--pressure 120/80`.")
    if report is None and (cohort or show_ids or pressure):
        raise SettingsError("`--cohort`, `--show-ids` and `--pressure` shape the case reports. Add `--report DIR`.")
    cuff = Cuff(pressure, heart_rate) if pressure else None
    reports = None
    if report is not None:
        reports = flwr_cardio.CaseReports(report, cohort=cohort, options=options, show_ids=show_ids, cuff=cuff)
    answers = flwr_cardio.predict(path, model, options, reports, server=server)
    if as_json:
        print_json(answers)
    elif isinstance(answers[0], Prediction):
        _print_predictions(answers)
    elif is_table_model(model):
        _print_rows(answers)
    else:
        print_table(list(vars(answers[0])), ([_plain(cell) for cell in vars(own).values()] for own in answers))
    exit_if_lost(answers.lost)


def _plain(cell: object) -> str:
    if isinstance(cell, dict):
        return ", ".join(f"{key} {_plain(value)}" for key, value in cell.items())
    return f"{cell:.3g}" if isinstance(cell, float) else str(cell)


def _print_predictions(predictions: Sequence["Prediction"]) -> None:
    rows = [_cells(prediction) for prediction in predictions]
    outcome, classes = predictions[0].outcome, predictions[0].probabilities
    answers = ["Diagnosis" if outcome == "diagnosis" else outcome, *(_title(outcome, name) for name in classes)]
    print_table(["Study", "Decision", *answers, "EDV ml", "ESV ml", "EF %"], rows)
    if any(prediction.decision == "accept" for prediction in predictions):
        print("These are a research model's suggestions. `accept` means only that it found no reason to refer.")
    if any(row[-2].endswith(UNRELIABLE) for row in rows):
        print(f"Figures marked {UNRELIABLE} are unreliable.")
    for prediction in predictions:
        if prediction.decision == "refer":
            print(f"{prediction.id} is referred. {prediction.reason}")
    if pairs := sum(prediction.interpolated for prediction in predictions):
        print(f"Measured at end-diastole and end-systole only, with the cycle interpolated: {pairs} of {len(rows)}.")


def _cells(prediction: "Prediction") -> list[str]:
    """An unfamiliar or misleading study shows no diagnosis, and a doubtful one all that remain."""
    from flwr_cardio.diagnosis.prediction import NumberPrediction

    diagnosis = [
        " or ".join(prediction.prediction_set) if prediction.prediction_set[1:] else str(prediction.label),
        *(f"{value:.2f}" for value in prediction.probabilities.values()),
    ]
    if not prediction.has_diagnosis:
        diagnosis = ["-"] * len(diagnosis)
    elif isinstance(prediction, NumberPrediction):
        diagnosis = [_with_interval(value, prediction.intervals.get(name)) for name, value in prediction.values.items()]
    elif len(prediction.prediction_set) == len(prediction.probabilities) > 2:
        diagnosis[0] = "any"
    figures = ["-"] * 3
    if function := prediction.function:
        lv, mark = function.lv, UNRELIABLE * ("lv" in function.unreliable)
        figures = [
            "-" if value is None else f"{value:.0f}{mark}" for value in (lv.edv_ml, lv.esv_ml, lv.ejection_fraction)
        ]
    return [prediction.id, prediction.decision, *diagnosis, *figures]


def _print_rows(rows: Sequence["RowPrediction | RowEstimate"]) -> None:
    from flwr_cardio.tasks.table.prediction import RowEstimate

    lines = [{"Sheet": row.sheet, "Row": row.row, "Patient": row.patient, "Decision": row.decision} for row in rows]
    keys = [key for key in lines[0] if any(line[key] is not None for line in lines)]
    answers = [
        {name: _with_interval(value, row.intervals.get(name)) for name, value in row.values.items()}
        if isinstance(row, RowEstimate)
        else {"Prediction": row.label}
        | {_title(row.outcome, name): f"{p:.2f}" for name, p in row.probabilities.items()}
        for row in rows
    ]
    print_table(
        [*keys, *answers[0]],
        ([*(line[key] or "" for key in keys), *own.values()] for line, own in zip(lines, answers, strict=True)),
    )
    for row in rows:
        if row.decision == "refer":
            print(f"Row {row.row}{f' of `{row.sheet}`' if row.sheet else ''} is referred. {row.reason}")


def _title(outcome: str, name: str) -> str:
    from flwr_cardio.data.tables.schema import class_title

    return class_title(outcome, name)


def _with_interval(value: float, interval: tuple[float, float] | None) -> str:
    return f"{value:.4g}" + (f" ({interval[0]:.4g} to {interval[1]:.4g})" if interval else "")
