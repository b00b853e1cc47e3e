"""Predict the class or the numbers of each of a table's rows with a trained model."""

from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from flwr_cardio.anonymisation.rows import banded
from flwr_cardio.data.cohort import warn_of_studies
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.results import Results
from flwr_cardio.data.study import Skipped
from flwr_cardio.data.tables.reader import Table
from flwr_cardio.data.tables.rows import Encoded, encode, read_rows
from flwr_cardio.errors import DataError, SettingsError
from flwr_cardio.inference.network import open_network
from flwr_cardio.inference.options import Server
from flwr_cardio.models.table import TableCard, TableModel
from flwr_cardio.progress import log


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
        RowPrediction(**vars(answer), label=max(own, key=own.__getitem__), probabilities=own)
        for answer, own in zip(answers, probabilities, strict=True)
    ]
    return Results(predictions, lost)


def _examine(table: Table, card: TableCard) -> tuple[Encoded, list[RowAnswer]]:
    """The encoded rows, and the decision on each."""
    cells, schema = table.cells, card.table
    if absent := [name for name in schema.columns if name not in cells]:
        raise DataError(f"{table.name} lacks {', '.join(absent)}. Add each column, with `?` where it is not known.")
    # If no line reaches the last columns, and none is an input, the header merely names more than was filled in.
    all_short = len(table.cut_short) == len(cells)
    cut = {row for row, lacking in table.cut_short.items() if not all_short or schema.columns.keys() & lacking}
    rows, outside = encode(cells, schema, table.name, strict=False)
    unknown = np.isnan(rows[:, [span.start for span in schema.spans.values()]])
    doubts = {"Its line has fewer cells than the header, and may be cut short.": cells.index.isin(cut)}
    for (name, column), blank in zip(schema.columns.items(), unknown.T, strict=True):
        odd = outside[name].to_numpy()
        doubts[f"`{name}` is beyond the model's range." if column.range else f"`{name}` is a new category."] = odd
        if name not in card.learnt_blanks:
            doubts[f"`{name}` is blank, and the model is not known to have learnt from such rows."] = blank & ~odd
    doubts["Most of its inputs are not known."] = unknown.mean(axis=1) > 0.5
    warnings = [list(compress(doubts, marks)) for marks in np.column_stack(list(doubts.values())).tolist()]
    patients = cells[schema.patient].tolist() if schema.patient in cells else [None] * len(cells)
    return rows, [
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
