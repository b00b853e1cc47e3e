"""Pressure-volume loops, and the page that shows a circulation."""

from collections.abc import Mapping, Sequence

from flwr_cardio.physiology.circulation.indices import INDICES, Loop
from flwr_cardio.physiology.circulation.parameters import PARAMETERS
from flwr_cardio.physiology.circulation.personalise import FittedValue, Personalised
from flwr_cardio.report.page import render_page
from flwr_cardio.report.plots import COLOURS, DASHES, INK, Pen, Picture, draw_line, new_chart, nth_pen, svg_uri

Table = Sequence[Sequence[str]]
"""Its first row holds the headings."""

LABELS = INDICES | {name: (parameter.label, parameter.unit) for name, parameter in PARAMETERS.items()}
SHOWN_INDICES = ("cardiac_output", "lv_ejection_fraction", "lv_stroke_work", "lv_peak_pressure", "lv_edp")
NAMES = {"lv": ("Left", "Aorta"), "rv": ("Right", "Pulmonary artery")}


def loop_chart(caption: str, loop: Loop, healthy: Loop | None = None) -> Picture:
    figure, axes = new_chart("Volume, ml", "Pressure, mmHg", height_inches=3.2)
    lines = {Pen("This heart", COLOURS[1]): loop} | (
        {Pen("A healthy adult", INK, DASHES[1]): healthy} if healthy else {}
    )
    for pen, own in lines.items():
        draw_line(axes, own.volume_ml, own.pressure_mmhg, pen)
    axes.fill(loop.volume_ml, loop.pressure_mmhg, color=COLOURS[1], alpha=0.12, linewidth=0)
    axes.set(xlim=(0, 1.05 * axes.get_xlim()[1]), ylim=(0, 1.05 * axes.get_ylim()[1]))
    return Picture(caption, svg_uri(figure), list(lines) if healthy else ())


def estimates_table(heading: str, estimates: Mapping[str, FittedValue]) -> Table:
    """The identified come first. An assumption gets no interval, which would read as ruling out, say, a stenosis."""
    rows = [
        (
            _label(name),
            _number(own.value),
            "assumed" if own.identified == "no" else " to ".join(map(_number, own.interval)),
            own.identified,
        )
        for name, own in estimates.items()
    ]
    rows.sort(key=lambda row: ("yes", "partly", "no").index(row[-1]))
    return [(heading, "Estimate", "95% interval", "Identified"), *rows]


def fit_tables(fit: Personalised) -> dict[str, Table]:
    return {
        "Indices": estimates_table("Index", {name: fit.indices[name] for name in SHOWN_INDICES}),
        "Parameters": estimates_table("Parameter", fit.parameters),
    }


def values_table(heading: str, values: Mapping[str, float], healthy: Mapping[str, float]) -> Table:
    rows = ((_label(name), _number(value), _number(healthy[name])) for name, value in values.items())
    return [(heading, "Value", "Healthy adult"), *rows]


def simulated_page(loops: Mapping[str, Loop], healthy: Mapping[str, Loop], tables: Mapping[str, Table]) -> str:
    pictures = [picture for side in loops for picture in _pictures(side, loops[side], healthy[side])]
    return render_page("circulation.html", synthetic=True, fitted=False, pictures=pictures, tables=tables, warnings=())


def personalised_page(fit: Personalised, healthy: Mapping[str, Loop]) -> str:
    """Only the left heart is drawn, since no pressure on the right is measured."""
    given = ((_label(name), _number(value)) for name, value in (fit.measured | fit.fixed).items() if value)
    return render_page(
        "circulation.html",
        synthetic=False,
        fitted=True,
        pictures=_pictures("lv", fit.loops["lv"], healthy["lv"]),
        tables=fit_tables(fit) | {"What was given": [("Quantity", "Value"), *given]},
        warnings=fit.warnings,
    )


def _pictures(side: str, loop: Loop, healthy: Loop) -> list[Picture]:
    name, artery = NAMES[side]
    figure, axes = new_chart("Seconds", "Pressure, mmHg", height_inches=3.2)
    curves = {artery: loop.artery_mmhg, "Ventricle": loop.pressure_mmhg, "Atrium": loop.atrium_mmhg}
    pens = [nth_pen(n, label) for n, label in enumerate(curves)]
    for pen in pens:
        draw_line(axes, loop.seconds, curves[pen.label], pen)
    return [
        loop_chart(f"{name} ventricle's pressure-volume loop", loop, healthy),
        Picture(f"{name} heart through one beat", svg_uri(figure), pens),
    ]


def _label(name: str) -> str:
    return ", ".join(filter(None, LABELS[name]))


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
