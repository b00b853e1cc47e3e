"""The page, tables and figures that sum up a training run or an evaluation."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flwr_cardio.evaluation.scores import Performance
from flwr_cardio.files import write_files
from flwr_cardio.report.content import ModelFacts, Report, Training
from flwr_cardio.report.overlays import overlay_legend, overlay_picture
from flwr_cardio.report.page import render_page
from flwr_cardio.report.plots import Picture, chart_by_round, nth_pen
from flwr_cardio.report.study.charts import charts, svg_file
from flwr_cardio.report.study.reliability import referral_chart
from flwr_cardio.report.study.tables import OF_CLASSES, TITLES, csv_tables, page_tables, text_of

PAGE_NAME = "report.html"
METRICS_NAME = "metrics.json"
METRICS_FORMAT = 1
PREDICTIONS_NAME = "predictions.csv"
LOCAL_FOLDER = "local"
"""For what is about one deployed site's own patients."""


def result_files(report: Report) -> dict[str, bytes]:
    """By their paths in a run's folder. The page needs no other file, no network and no script."""
    pictures = charts(report.performance, report.predictions)
    return {
        PAGE_NAME: _render(report, pictures).encode(),
        **{f"tables/{name}.csv": content for name, content in csv_tables(report.performance).items()},
        **{f"figures/{name}.svg": svg_file(picture) for name, picture in pictures.items()},
    }


def write_metrics(folder: Path, metrics: Mapping[str, Any]) -> None:
    write_files(folder, {METRICS_NAME: json.dumps({"format": METRICS_FORMAT, **metrics}, indent=1).encode()})


def prediction_files(by_site: Mapping[str, bytes], *, deployed: bool) -> dict[str, bytes]:
    """A simulated site's name is its user's text, so it is made fit to name a file."""
    if deployed:
        return {f"{LOCAL_FOLDER}/{PREDICTIONS_NAME}": content for content in by_site.values()}
    stems = [re.sub(r"[^\w-]+", "-", name)[:50].strip("-") for name in by_site]
    if not all(stems) or len({stem.casefold() for stem in stems}) < len(stems):
        stems = [f"{n + 1}-{stem}" for n, stem in enumerate(stems)]
    return {f"predictions/{stem}.csv": content for stem, content in zip(stems, by_site.values(), strict=True)}


def render_model_card(model: ModelFacts) -> bytes:
    scores = _scores(model.performance) if model.performance else {}
    titles = list(map(model.outcome.title, model.outcome.classes))
    return render_page(
        "model_card.html", synthetic=model.synthetic, model=model, class_titles=titles, **scores
    ).encode()


def _render(report: Report, pictures: Mapping[str, Picture]) -> str:
    by_title: dict[str, list[Training]] = {}
    for training in report.trainings:
        by_title.setdefault(training.title, []).append(training)
    return render_page(
        "results.html",
        synthetic=report.synthetic,
        report=report,
        pictures=pictures,
        class_titles=list(map(report.performance.outcome.title, report.performance.outcome.classes)),
        referral=referral_chart(report.reliability) if report.reliability else None,
        learning={title: _learning(trainings) for title, trainings in by_title.items()},
        overlays=[overlay_picture(overlay) for overlay in report.overlays],
        overlay_legend=overlay_legend(report.overlays),
        **_scores(report.performance),
    )


def _scores(performance: Performance) -> dict[str, Any]:
    """What the macros of `scores.html` take."""
    estimates = performance.overall.estimates
    headline = ("mae", "rmse", "r2", "pearson") if performance.outcome.targets else ("accuracy", *OF_CLASSES)
    return {
        "performance": performance,
        "tiles": {TITLES[name]: text_of(estimates[name], name) for name in headline if name in estimates},
        "dice": {f"{name} Dice": text_of(own.estimates["mean"]) for name, own in performance.dice.items()},
        "tables": page_tables(performance),
    }


def _learning(trainings: Sequence[Training]) -> list[Picture]:
    """A chart for each kind of curve. A training keeps its pen from chart to chart."""
    pictures = []
    for title in dict.fromkeys(title for training in trainings for title in training.curves):
        lines = [
            (nth_pen(index, training.name), training.curves[title])
            for index, training in enumerate(trainings)
            if np.isfinite(training.curves.get(title, ())).any()
        ]
        if lines:
            pictures.append(chart_by_round(title, lines))
    return pictures
