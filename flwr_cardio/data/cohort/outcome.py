"""What a cine run takes from the labels sheet: its outcome, and covariates beyond age, sex and body size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from flwr_cardio.data.cohort import Cohort
from flwr_cardio.data.study import PERSONAL, Case, Unlabelled
from flwr_cardio.data.tables.completion import infer_column, infer_target
from flwr_cardio.data.tables.identifiers import suspect
from flwr_cardio.data.tables.reader import BLANKS
from flwr_cardio.data.tables.rows import Cells, Encoded, as_numbers, encode, is_blank, read_cells, refuse
from flwr_cardio.data.tables.schema import Column, NumberRange, Schema, declared_schema, fold, listed_names
from flwr_cardio.data.tables.sheet import find_columns, same_heading
from flwr_cardio.errors import DataError, SettingsError
from flwr_cardio.settings import Settings

SHEET = "the labels sheet"
TARGET_BANDS = 5
NEEDS_RANGES = (
    "Give a `data.schema` that declares each target's `range` under `targets`, and the `range` or `categories` of each "
    "covariate under `columns`."
)


def declared_sheet(settings: Settings) -> tuple[Schema, list[str]]:
    """What the settings and `data.schema` say, and the covariates that have no range or categories yet."""
    declared, data = declared_schema(settings), settings.data
    if (declared.targets and not data.target) or (declared.columns and not data.covariates):
        raise SettingsError("`data.schema` only describes columns. Name them in `data.target` and `data.covariates`.")
    if declared.threshold is not None or declared.weights or len(declared.targets) > 1:
        raise SettingsError("A cine model predicts a class or one number, with no `threshold` and no class `weights`.")
    # Age, sex, height and weight are inputs anyway.
    names = [name for name in listed_names(data.covariates) if find_columns([name]).keys().isdisjoint(PERSONAL)]
    if both := [name for name in names if any(same_heading(name, role) for role in declared.roles)]:
        raise SettingsError(f"`{both[0]}` is a covariate, and also the outcome or the site. Leave it out of one.")
    columns = {name: own for name in names for key, own in declared.columns.items() if same_heading(key, name)}
    sheet = Schema(**declared.model_dump(include={"label", "classes", "positive", "targets"}), columns=columns)
    return sheet, [name for name in names if name not in columns]


def complete_sheet(sheet: Schema, undeclared: Sequence[str], cases: Sequence[Case]) -> Schema:
    """With the ranges and categories that the cases show, which only a simulation without DP may look at."""
    cells = _cells(cases, [*sheet.targets, *undeclared])
    # The inference takes each file's numbers apart, and here there is one.
    cells.index = pd.MultiIndex.from_product([[SHEET], cells.index])
    patients = len({case.patient for case in cases})
    targets = {name: own if own.range else infer_target(cells[name], log=False) for name, own in sheet.targets.items()}
    columns = {name: _inferred_covariate(cells[name], patients) for name in undeclared}
    return sheet.model_copy(update={"targets": targets, "columns": sheet.columns | columns})


def with_targets(cohort: Cohort, sheet: Schema, *, alone: bool) -> Cohort:
    """A band of the number stands in for the label when patients are dealt to folds and sites."""
    ((name, scale),) = sheet.targets.items()
    cells = _cells(cohort.cases, [name])[name]
    values = as_numbers(cells, scale.range, alone=alone)
    refuse(cells, np.isnan(values) & ~is_blank(cells), SHEET, "a number")
    cases = [
        replace(case, target=value, label=_band(name, value, scale))
        for case, value in zip(cohort.cases, values.tolist(), strict=True)
        if not np.isnan(value)
    ]
    blank = [Unlabelled(case_id, f"It has no `{name}`.") for case_id in cells.index[np.isnan(values)]]
    warnings = []
    if scale.range and (outside := int(((values < scale.range[0]) | (values > scale.range[1])).sum())):
        warnings.append(f"Values of `{name}` beyond its range, to which every prediction keeps: {outside}.")
    return replace(cohort, cases=cases, skipped=[*cohort.skipped, *blank], warnings=[*cohort.warnings, *warnings])


def with_covariates(cases: Sequence[Case], sheet: Schema, *, strict: bool, alone: bool = False) -> list[Case]:
    """Encodes the sheet's covariates as `Covariates.extra`. `read_cells` explains the options."""
    # A model that predicts age must not be told it.
    hidden: dict[str, Any] = dict.fromkeys(find_columns([sheet.label, *sheet.targets]).keys() & set(PERSONAL))
    cases = [replace(case, covariates=replace(case.covariates, **hidden)) for case in cases]
    if not sheet.columns:
        return cases
    cells, outside = covariate_cells(cases, sheet, strict=strict, alone=alone)
    return [
        replace(case, covariates=replace(case.covariates, extra=tuple(row.tolist())), doubts=_doubts(sheet, row, odd))
        for case, row, odd in zip(cases, encode(cells, sheet), outside.to_numpy().tolist(), strict=True)
    ]


def covariate_cells(cases: Sequence[Case], sheet: Schema, *, strict: bool, alone: bool) -> tuple[Cells, pd.DataFrame]:
    return read_cells(_cells(cases, list(sheet.columns)), sheet, SHEET, strict=strict, alone=alone)


def _cells(cases: Sequence[Case], names: Sequence[str]) -> pd.DataFrame:
    rows = [[case.cell(name).removesuffix("%").strip() for name in names] for case in cases]
    return pd.DataFrame(rows, pd.Index([case.id for case in cases], name="study"), list(names), dtype=str)


def _inferred_covariate(cells: "pd.Series[str]", patients: int) -> Column:
    known = cells[[fold(cell) not in BLANKS for cell in cells]]
    if known.empty:
        raise DataError(f"No study has a value of `{cells.name}`. Fill the column in, or leave the covariate out.")
    if found := suspect(known, patients):
        raise DataError(f"`{cells.name}` looks like {found.reason}. Leave it out, or declare it in a `data.schema`.")
    return infer_column(cells, banded=True, log=False)


def _band(name: str, value: float, scale: NumberRange) -> str:
    if not scale.range:
        return name
    edges = scale.from_unit(np.linspace(-1, 1, TARGET_BANDS + 1))
    band = int(edges[1:-1].searchsorted(value, side="right"))
    return f"{name} {edges[band]:.3g} to {edges[band + 1]:.3g}"


def _doubts(sheet: Schema, row: Encoded, outside: Sequence[bool]) -> tuple[str, ...]:
    doubts = []
    for (name, column), span, odd in zip(sheet.columns.items(), sheet.spans.values(), outside, strict=True):
        if odd:
            doubts.append(
                f"Its `{name}` is {'beyond the range' if column.range else 'no category'} that the model knows."
            )
        elif np.isnan(row[span.start]):
            doubts.append(f"The model takes `{name}`, which is not known for this study.")
    return tuple(doubts)
