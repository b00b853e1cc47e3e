"""Predict the class or the numbers of each of a table's rows with a trained model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Literal, cast

import numpy as np
import torch
from numpy.typing import NDArray

from flwr_cardio.anonymisation.rows import banded
from flwr_cardio.data.cohort import warn_of_studies
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.results import Results
from flwr_cardio.data.study import Case, Skipped
from flwr_cardio.data.tables.reader import Table
from flwr_cardio.data.tables.rows import Cells, Encoded, EncodedRow, encode, outside_schema, read_cells, read_rows
from flwr_cardio.errors import DataError, SettingsError
from flwr_cardio.evaluation.predictions import Answers, Outcome, Predictions
from flwr_cardio.inference.network import open_network
from flwr_cardio.inference.options import Server
from flwr_cardio.models.table import TableCard, TableModel
from flwr_cardio.progress import log
from flwr_cardio.settings import Settings


@dataclass(frozen=True, kw_only=True)
class RowAnswer:
    row: int
    """As a spreadsheet numbers it."""
    sheet: str | None
    """Given where several sheets of a workbook were read."""
    patient: str | None
    decision: Literal["accept", "refer"]
    """A row is referred if the model has no ground for its answer. Accepting does not say that the answer is sure."""
    reason: str
    """Why it is referred: its `warnings`, as one text."""
    warnings: list[str]
    cut_short: bool
    """Whether part of its line was lost."""


@dataclass(frozen=True, kw_only=True)
class RowPrediction(RowAnswer):
    label: str
    probabilities: dict[str, float]
    outcome: str
    """The name of the label's column."""


@dataclass(frozen=True, kw_only=True)
class RowEstimate(RowAnswer):
    values: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    """Each holds the truth for at least 95% of rows like those tested. A target that is not calibrated has none."""


def predict_rows(
    path: Path,
    model: Path,
    options: ReadingOptions | None = None,
    reports: object = None,
    *,
    server: Server | None = None,
) -> Results[RowPrediction | RowEstimate]:
    if reports:
        raise SettingsError("Case reports are about cine studies, and this model is for tables. Leave out `--report`.")
    if options not in (None, ReadingOptions()):
        raise SettingsError(
            "`--labels`, `--masks`, `--label-map` and `--spacing` are for cine studies, and this model is for tables. "
            "Leave them out."
        )
    path = path.expanduser()
    trained = TableModel.load(model, layers=server is None)
    schema = trained.card.table
    if trained.card.synthetic:
        log.warning("This model was trained on synthetic rows; its answers say nothing about real patients.")
    if not path.is_file():
        raise DataError(f"This model takes a table, and {path} is no file. Give a CSV or Excel file.")
    book = read_rows(path, schema)
    for warning in book.warnings:
        log.warning("%s", warning)
    parts = [_examine(table, trained.card) for table in book.tables if len(table.cells)]
    if not parts:
        raise DataError(f"{path.name} has no rows. Add one for each patient.")
    rows, answers = np.concatenate([rows for rows, _ in parts]), [answer for _, own in parts for answer in own]
    inputs = trained.standardise(torch.from_numpy(banded(rows, schema) if trained.card.banded else rows))
    with open_network(server or trained.network_outputs, model) as network:
        logits = torch.from_numpy(network(inputs.numpy()))
    warn_of_studies((f"row {a.row}" + (f" of `{a.sheet}`" if a.sheet else ""), a.warnings) for a in answers)
    lost = [Skipped(f"row {answer.row}", answer.reason) for answer in answers if answer.cut_short]
    if schema.targets:
        estimates = zip(answers, *_estimates(trained, logits), strict=True)
        return Results((RowEstimate(**vars(a), values=own, intervals=ends) for a, own, ends in estimates), lost)
    probabilities = [dict(zip(schema.classes, own, strict=True)) for own in logits.softmax(1).tolist()]
    predictions = [
        RowPrediction(**vars(answer), label=max(own, key=own.__getitem__), probabilities=own, outcome=schema.outcome)
        for answer, own in zip(answers, probabilities, strict=True)
    ]
    return Results(predictions, lost)


def answer_rows(model: Path, cases: Sequence[Case], settings: Settings) -> Answers:
    """For labelled rows, the answers that `predict_rows` gives."""
    trained = TableModel.load(model)
    card, schema, rows = trained.card, trained.card.table, [cast(EncodedRow, case.source) for case in cases]
    cells = np.reshape([row.cells for row in rows], (len(rows), len(schema.columns)))
    encoded = encode(cells, schema)
    with torch.inference_mode():
        outputs = trained(torch.from_numpy(banded(encoded, schema) if card.banded else encoded))
    if schema.targets:
        outcome, units = (
            Outcome.of(schema, private=bool(card.privacy)),
            trained.to_units(outputs).clip(-1, 1),
        )
        truth = np.reshape([row.targets for row in rows], units.shape)
        margins = np.array([card.margins.get(name, np.nan) for name in schema.targets])
        baseline = trained.target_baseline.double().numpy()
        predictions = Predictions.of_units(cases, truth, units, baseline, list(schema.targets.values()), margins)
    else:
        outcome = Outcome.of(schema)
        predictions = Predictions(cases, outcome.truth_of(cases), outputs.double().softmax(1).numpy())
    referrals = np.array([" ".join(own) for own in _doubts(cells, card, cut=np.zeros(len(rows), bool))], object)
    return Answers(outcome, replace(predictions, referrals=referrals), [], card.synthetic)


def _examine(table: Table, card: TableCard) -> tuple[Encoded, list[RowAnswer]]:
    """The encoded rows, and the decision on each."""
    cells, schema = table.cells, card.table
    if absent := [name for name in schema.columns if name not in cells]:
        raise DataError(f"{table.name} lacks {', '.join(absent)}. Add each column, with `?` where it is not known.")
    # If no line reaches the last columns, and none is an input, the header merely names more than was filled in.
    all_short = len(table.cut_short) == len(cells)
    cut = {row for row, lacking in table.cut_short.items() if not all_short or schema.columns.keys() & lacking}
    values = read_cells(cells, schema, table.name, strict=False)[0]
    warnings = _doubts(values, card, cut=cells.index.isin(cut))
    patients = cells[schema.patient].tolist() if schema.patient in cells else [None] * len(cells)
    return encode(values, schema), [
        RowAnswer(
            row=row,
            sheet=table.sheet or None,
            patient=patient,
            decision="refer" if own else "accept",
            reason=" ".join(own),
            warnings=own,
            cut_short=row in cut,
        )
        for row, patient, own in zip(cells.index.tolist(), patients, warnings, strict=True)
    ]


def _doubts(cells: Cells, card: TableCard, cut: NDArray[np.bool_]) -> list[list[str]]:
    """For each row, why it is referred."""
    doubts, outside = (
        {"Its line has fewer cells than the header, and may be cut short.": cut},
        outside_schema(cells, card.table),
    )
    for (name, column), blank, odd in zip(card.table.columns.items(), np.isnan(cells).T, outside.T, strict=True):
        doubts[f"`{name}` is beyond the model's range." if column.range else f"`{name}` is a new category."] = odd
        if name not in card.learnt_blanks:
            doubts[f"`{name}` is blank, and the model is not known to have learnt from such rows."] = blank
    new_categories = outside & [bool(column.categories) for column in card.table.columns.values()]
    doubts["Most of its inputs are not known."] = (np.isnan(cells) | new_categories).mean(axis=1) > 0.5
    return [list(compress(doubts, marks)) for marks in np.column_stack(list(doubts.values())).tolist()]


def _estimates(
    model: TableModel, outputs: torch.Tensor
) -> tuple[list[dict[str, float]], list[dict[str, tuple[float, float]]]]:
    values, intervals = {}, {}
    for units, (name, scale) in zip(
        model.to_units(outputs).clip(-1, 1).T, model.card.table.targets.items(), strict=True
    ):
        values[name] = scale.from_unit(units).tolist()
        if margin := model.card.margins.get(name):
            intervals[name] = scale.from_unit(units[:, None] + [-margin, margin]).tolist()
    rows = range(len(outputs))
    return (
        [{name: own[row] for name, own in values.items()} for row in rows],
        [{name: tuple(own[row]) for name, own in intervals.items()} for row in rows],
    )
