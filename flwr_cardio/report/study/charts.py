"""The figures of a paper's results."""

import base64
import re
from collections.abc import Iterator

import numpy as np
from matplotlib.ticker import MaxNLocator

from flwr_cardio.evaluation import agreement
from flwr_cardio.evaluation.predictions import Predictions
from flwr_cardio.evaluation.scores import Agreement, Part, Performance
from flwr_cardio.imaging.function import FIGURES
from flwr_cardio.imaging.masks.agreement import COMPARED
from flwr_cardio.report.page import render_text
from flwr_cardio.report.plots import COLOURS, INK, Pen, Picture, draw_line, new_chart, nth_pen, roc_chart, svg_uri
from flwr_cardio.report.study.tables import TITLES, difference_unit, group_title, text_of

# More would only make the file large.
MOST_POINTS = 2000
MOST_TARGETS_DRAWN = 6


def charts(performance: Performance, predictions: Predictions | None) -> dict[str, Picture]:
    """By the name of each one's file. Those with a point for each patient need the `predictions`."""
    positive, parts = performance.outcome.positive, performance.overall.parts
    drawn = {performance.outcome.title(name): own for name, own in parts.items() if own.roc and positive in ("", name)}
    pictures = {"roc": _roc(drawn), "calibration": _calibration(drawn)} if drawn else {}
    if forest := _forest(performance):
        pictures["groups"] = forest
    if predictions:
        for n, name in enumerate(list(performance.outcome.targets)[:MOST_TARGETS_DRAWN]):
            pictures[f"predicted-{n + 1}"] = _scatter(name, predictions.truth[:, n], predictions.answers[:, n])
        for name, own in performance.bland_altman.items():
            pictures[f"bland-altman-{name.replace('_', '-')}"] = _bland_altman(name, own, predictions)
    return pictures


def svg_file(picture: Picture) -> bytes:
    """The picture with the caption and the legend that a page would put around it."""
    svg = base64.b64decode(picture.uri.partition(",")[2]).decode()
    found = re.search(r'<svg [^>]*viewBox="0 0 (\S+) (\S+)"[^>]*>(.*)</svg>', svg, re.DOTALL)
    assert found
    width, height, drawing = found.groups()
    return render_text(
        "figure.svg", picture=picture, width=float(width), height=float(height), drawing=drawing
    ).encode()


def _roc(parts: dict[str, Part]) -> Picture:
    curves = [
        (nth_pen(n, f"{name} (AUC {text_of(own.estimates['auc'], 'auc')[0]})"), *own.roc)
        for n, (name, own) in enumerate(parts.items())
        if own.roc
    ]
    return roc_chart("ROC curve" if len(parts) == 1 else "ROC curves, each class against the rest", curves)


def _calibration(parts: dict[str, Part]) -> Picture:
    figure, axes = new_chart("Predicted probability", "Observed share", height_inches=3.6)
    axes.plot((0, 1), (0, 1), color=INK, linewidth=0.6, alpha=0.5)
    pens = [nth_pen(n, name) for n, name in enumerate(parts)]
    for pen, part in zip(pens, parts.values(), strict=True):
        points = [(expected, seen.value, *seen.interval) for expected, seen in part.calibration if seen.interval]
        expected, seen, low, high = np.array(points, float).T
        draw_line(axes, expected, seen, pen)
        axes.scatter(expected, seen, 12, pen.colour, zorder=3)
        axes.vlines(expected, low, high, color=pen.colour, linewidth=0.8, alpha=0.7 if len(parts) == 1 else 0.3)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return Picture("Calibration, with 95% intervals", svg_uri(figure), pens)


def _forest(performance: Performance) -> Picture | None:
    """Drawn from a template, since its labels are users' text."""
    name = "r2" if len(performance.outcome.targets) > 1 else "mae" if performance.outcome.targets else "auc"

    def rows() -> Iterator[tuple[str, int | None, float, float, float, tuple[str, str]]]:
        groups = [
            (group_title(by, group), own) for by, all_ in performance.groups.items() for group, own in all_.items()
        ]
        for title, scores in [("All", performance.overall), *groups]:
            if (own := scores.estimates.get(name)) and own.value is not None and own.interval:
                yield title, scores.tested, own.value, *own.interval, text_of(own, name)

    if len(drawn := list(rows())) < 2:
        return None
    least, most = min(row[3] for row in drawn), max(row[4] for row in drawn)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(least, most if name == "mae" else 1)
    svg = render_text("forest.svg", rows=drawn, ticks=np.round(ticks, 12).tolist(), colour=COLOURS[0])
    uri = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
    return Picture(f"{TITLES[name]} by group, with 95% intervals", uri)


def _scatter(name: str, truth: np.ndarray, answers: np.ndarray) -> Picture:
    figure, axes = new_chart("Predicted", "True", height_inches=3.6)
    step = 1 + len(truth) // MOST_POINTS
    axes.scatter(answers[::step], truth[::step], 9, COLOURS[0], alpha=0.5, linewidths=0, zorder=2)
    axes.axline((truth[0], truth[0]), slope=1, color=INK, linewidth=0.6, alpha=0.5)
    return Picture(name, svg_uri(figure))


def _bland_altman(name: str, own: Agreement, predictions: Predictions) -> Picture:
    assert predictions.contours is not None
    rows = predictions.contours[:: 1 + len(predictions) // MOST_POINTS]
    found, reference = (rows[:, side][:, COMPARED.index(name)] for side in (agreement.FOUND, agreement.REFERENCE))
    title, unit = FIGURES[name].title, FIGURES[name].unit
    figure, axes = new_chart(f"Mean of the two, {unit}", f"Automatic \N{MINUS SIGN} reference, {difference_unit(name)}")
    axes.scatter((found + reference) / 2, found - reference, 12, COLOURS[0], alpha=0.6, linewidths=0, zorder=2)
    bias, limits = Pen("Bias", COLOURS[1]), Pen("95% limits of agreement", COLOURS[1], (4.0, 1.5))
    for line, pen in (("bias", bias), ("lower_limit", limits), ("upper_limit", limits)):
        if (level := own.estimates[line].value) is not None:
            axes.axhline(level, color=pen.colour, linestyle=pen.linestyle, linewidth=1.2)
    return Picture(title, svg_uri(figure), [bias, limits])
