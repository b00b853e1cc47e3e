"""Scores and predictions as tables: as text for a page, and with every digit for a spreadsheet."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from flwr_cardio.anonymisation.output import as_text
from flwr_cardio.evaluation.intervals import Estimate
from flwr_cardio.evaluation.performance import Scorer
from flwr_cardio.evaluation.predictions import Predictions
from flwr_cardio.evaluation.scores import Performance, Scores
from flwr_cardio.imaging.function import FIGURES
from flwr_cardio.report.page import MISSING, same_decimals

MARK = "*"
TITLES = {
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "auc": "AUC",
    "brier": "Brier score",
    "calibration_intercept": "Calibration intercept",
    "calibration_slope": "Calibration slope",
    "mae": "Mean absolute error",
    "rmse": "Root mean square error",
    "bias": "Bias",
    "r2": "R²",
    "pearson": "Pearson's r",
    "mape": "Mean absolute error, %",
    "coverage": "Within the model's interval",
    "lower_limit": "Lower limit",
    "upper_limit": "Upper limit",
}
IN_OWN_UNIT = ("mae", "rmse", "bias", "mape", "lower_limit", "upper_limit")
OF_CLASSES = ("sensitivity", "specificity", "ppv", "npv", "auc")
OF_CALIBRATION = ("brier", "calibration_intercept", "calibration_slope")
OF_TARGETS = ("mae", "rmse", "bias", "mape", "r2", "pearson", "calibration_slope", "coverage")
OF_DIFFERENCES = ("bias", "lower_limit", "upper_limit", "mae")

Text = tuple[str, str]
"""A figure, and its interval to show beneath it."""
Rows = list[Sequence[Sequence[str]]]
"""A cell is plain text, or a `Text`."""


def text_of(estimate: Estimate | None, name: str = "") -> Text:
    if estimate is None or estimate == Estimate():
        return MISSING, ""
    form = "z.3f" if name in ("auc", "brier") else "z.2f"
    if name in IN_OWN_UNIT:
        form = same_decimals(max(map(abs, (estimate.value or 0, *(estimate.interval or ())))))

    def span(ends: Sequence[float]) -> str:
        return " to ".join(format(end, form) for end in ends)

    value = span([estimate.value]) if estimate.value is not None else span(estimate.between or ()) + MARK
    return value, span(estimate.interval or ())


def page_tables(performance: Performance) -> dict[str, Rows]:
    """Each starts with its headings. One that would be empty is left out."""
    outcome, parts = performance.outcome, performance.overall.parts
    by_part = [(outcome.title(name), own.support, own.estimates) for name, own in parts.items()]
    groups = list(_groups(performance))[1:]
    by_group_and_part = [
        (group_title(factor, group) + f", {outcome.title(name)}" * (len(parts) > 1), own.support, own.estimates)
        for factor, group, scores in groups
        for name, own in scores.parts.items()
    ]
    if outcome.targets:
        names = [name for name in OF_TARGETS if any(name in own.estimates for own in parts.values())]
        tables = {"parts": _rows("Target", by_part, names), "groups": _rows("Group", by_group_and_part, names)}
    else:
        by_group = [(group_title(factor, group), own.tested, own.estimates) for factor, group, own in groups]
        tables = {
            "parts": _rows("Class", by_part, OF_CLASSES),
            "calibration": _rows(
                "Class",
                [own for own, name in zip(by_part, parts, strict=True) if outcome.positive in ("", name)],
                OF_CALIBRATION,
            ),
            "groups": _rows("Group", by_group, ("accuracy", *OF_CLASSES)),
            "calibration by group": _rows("Group", by_group if outcome.positive else by_group_and_part, OF_CALIBRATION),
        }
    differences = [
        (f"{FIGURES[name].title}, {difference_unit(name)}", own.studies, own.estimates)
        for name, own in performance.bland_altman.items()
    ]
    tables["differences"] = _rows("Measure", differences, OF_DIFFERENCES)
    return {name: rows for name, rows in tables.items() if rows[1:]}


def csv_tables(performance: Performance) -> dict[str, bytes]:
    columns = ["n", "score", "value", "low", "high", "withheld", "at_least", "at_most"]
    scores: list[list[object]] = [["by", "group", "target" if performance.outcome.targets else "class", *columns]]
    for factor, group, own in _groups(performance):
        scores += _long([factor, group, "", own.tested], own.estimates)
        scores += [
            row
            for name, part in own.parts.items()
            for row in _long([factor, group, name, part.support], part.estimates)
        ]
    tables = {"scores": scores}
    if confusion := performance.overall.confusion:
        classes = performance.outcome.classes
        headings = ["true", *(f"predicted {name}" for name in classes)]
        tables["confusion"] = [[*headings], *([name, *row] for name, row in zip(classes, confusion, strict=True))]
    agreements = {f"{name} Dice": own for name, own in performance.dice.items()} | dict(performance.bland_altman)
    if rows := [row for name, own in agreements.items() for row in _long([name, own.studies], own.estimates)]:
        tables["agreement"] = [["measure", *columns], *rows]
    return {name: as_csv(rows) for name, rows in tables.items()}


def prediction_columns(predictions: Predictions, scorer: Scorer) -> dict[str, Sequence[object]]:
    outcome, factors = scorer.outcome, scorer.factors(predictions)
    columns: dict[str, Sequence[object]] = {
        "id": [case.id for case in predictions.cases],
        "patient": [case.patient for case in predictions.cases],
        **{name: own.name_of_each() for name, own in factors.items() if len(own.names) > 1},
    }
    for n, name in enumerate(outcome.targets):
        columns |= {
            f"true {name}": predictions.truth[:, n].tolist(),
            f"predicted {name}": predictions.answers[:, n].tolist(),
        }
        if predictions.limits is not None:
            columns |= dict(zip((f"low {name}", f"high {name}"), predictions.limits[:, n].T.tolist(), strict=True))
    if not outcome.targets:
        columns["truth"] = [
            outcome.classes[n] if n >= 0 else case.label
            for n, case in zip(predictions.truth, predictions.cases, strict=True)
        ]
        columns["predicted"] = [outcome.classes[n] for n in predictions.answers.argmax(axis=1)]
        columns |= {f"probability {name}": predictions.answers[:, n].tolist() for n, name in enumerate(outcome.classes)}
    return columns


def as_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """The byte order mark tells Excel that the text is UTF-8."""

    def cell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:z.12g}" if math.isfinite(value) else None
        return as_text(value) if isinstance(value, str) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    content = text.getvalue()
    return content.encode("ascii" if content.isascii() else "utf-8-sig", errors="replace")


def group_title(factor: str, group: str) -> str:
    if group.startswith(f"{factor} "):
        return group[0].upper() + group[1:]
    return f"{factor.capitalize()}: {group}"


def difference_unit(key: str) -> str:
    """Of a measure. A difference in % would read as a relative one."""
    return FIGURES[key].unit.replace("%", "points")


def _groups(performance: Performance) -> Iterator[tuple[str, str, Scores]]:
    yield "all", "all", performance.overall
    for factor, groups in performance.groups.items():
        yield from ((factor, name, own) for name, own in groups.items())


def _rows(heading: str, rows: Iterable[tuple[str, int | None, Mapping[str, Estimate]]], names: Sequence[str]) -> Rows:
    return [
        [heading, "n", *(TITLES[name] for name in names)],
        *(
            [title, MARK if count is None else str(count), *(text_of(estimates.get(name), name) for name in names)]
            for title, count, estimates in rows
        ),
    ]


def _long(start: Sequence[object], estimates: Mapping[str, Estimate]) -> list[list[object]]:
    unknown = None, None
    return [
        [
            *start,
            name,
            own.value,
            *(own.interval or unknown),
            "yes" if own.withheld else "no",
            *(own.between or unknown),
        ]
        for name, own in estimates.items()
    ]
