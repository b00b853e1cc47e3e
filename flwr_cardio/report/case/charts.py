"""Curves over the heartbeat."""

from collections.abc import Sequence

import numpy as np

from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.measures import MEASURES, Floats
from flwr_cardio.report.case.content import Explanations
from flwr_cardio.report.case.findings import cycle_of, readings
from flwr_cardio.report.plots import COLOURS, INK, LINE_POINTS, Pen, Picture, draw_line, new_chart, nth_pen, svg_uri

VENTRICLES = {"lv_volume_ml": Pen("Left ventricle", COLOURS[1]), "rv_volume_ml": Pen("Right ventricle", COLOURS[0])}
THIS_HEART = Pen("This heart", "#000000")
TYPICAL_CURVES = {
    "LV volume index": "LV volume",
    "RV volume index": "RV volume",
    "thickest wall": "Thickest wall",
    "least wall thickening": "Least thickening",
}
SPARK_PHASES = 20


def volume_chart(heart: OutlinedHeart) -> Picture:
    if heart.study.is_pair:
        return _interpolated_chart(heart)
    frames, function, beat_ms = len(heart.curves), heart.function, heart.study.beat_ms
    times = np.linspace(0, beat_ms or 100, frames + 1)
    unit = "ms" if beat_ms else "% of the beat"
    figure, axes = new_chart(f"Time from end-diastole, {unit}", "ml", height_inches=3.3, width_inches=3.6)
    curves = _closed(np.roll(heart.curves, -function.end_diastole, axis=0))
    for name, pen in VENTRICLES.items():
        draw_line(axes, times, curves[:, MEASURES.index(name)], pen)
    systole = times[(function.end_systole - function.end_diastole) % frames]
    axes.axvline(systole, color=INK, linewidth=0.7, linestyle=":")
    axes.text(systole, 0.02, " end-systole", color=INK, fontsize=9, transform=axes.get_xaxis_transform())
    axes.set(xlim=(0, 1.03 * times[-1]), ylim=(0, 1.05 * axes.get_ylim()[1]))
    return Picture("Volumes", svg_uri(figure), list(VENTRICLES.values()))


def _interpolated_chart(heart: OutlinedHeart) -> Picture:
    """Only the dots were measured."""
    figure, axes = new_chart("Dots are measured, lines are typical", "ml", height_inches=3.3, width_inches=3.6)
    cycle, times = _closed(cycle_of(heart.curves, SPARK_PHASES)), np.linspace(0, 1, SPARK_PHASES + 1)
    for name, pen in VENTRICLES.items():
        volumes = cycle[:, MEASURES.index(name)]
        axes.plot(times, volumes, ":o", color=pen.colour, linewidth=LINE_POINTS, markevery=SPARK_PHASES // 2)
    axes.set_xticks((0, 0.5, 1), ("ED", "ES", "ED"))
    axes.set(xlim=(-0.03, 1.03), ylim=(0, 1.05 * axes.get_ylim()[1]))
    return Picture("Volumes, interpolated", svg_uri(figure), list(VENTRICLES.values()))


def typical_charts(heart: OutlinedHeart, explanations: Explanations) -> tuple[list[Picture], list[Pen]]:
    """Each class's most typical heart beside this one, and the legend that the charts share."""
    phases = len(explanations.average)
    lines = [(nth_pen(n, name), readings(cycle)) for n, (name, cycle) in enumerate(explanations.typical.items())]
    own = readings(cycle_of(heart.curves, phases), heart.body_surface_m2)
    pictures = []
    for feature, name in TYPICAL_CURVES.items():
        figure, axes = new_chart("", height_inches=2.2, width_inches=2.7)
        for pen, values in [*lines, (THIS_HEART, own)]:
            draw_line(axes, np.linspace(0, 1, phases + 1), _closed(values[feature].values), pen)
        for line, name_of_line in zip(axes.lines, [*explanations.typical, explanations.label], strict=True):
            line.set_linewidth(LINE_POINTS * (1.5 if name_of_line == explanations.label else 0.8))
        axes.set_position((0.13, 0.12, 0.82, 0.84))
        axes.set_xticks((0, 0.5, 1), ("ED", "ES", "ED"))
        axes.set_xlim(0, 1)
        pictures.append(Picture(f"{name}, {own[feature].unit}", svg_uri(figure)))
    return pictures, [THIS_HEART, *(pen for pen, _ in lines)]


def sparklines(curves: Sequence[Floats]) -> list[str]:
    """SVG points of each (frame, measure)'s LV volume, on one scale in a square of side 100."""
    volumes = np.array([_closed(cycle_of(own, SPARK_PHASES))[:, MEASURES.index("lv_volume_ml")] for own in curves])
    heights = 100 * (volumes.max() - volumes) / (np.ptp(volumes) or 1)
    return [" ".join(f"{100 * n / SPARK_PHASES:.0f},{y:.0f}" for n, y in enumerate(row)) for row in heights]


def _closed(cycle: Floats) -> Floats:
    return np.concatenate([cycle, cycle[:1]])
