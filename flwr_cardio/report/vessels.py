"""Pages that show the pressure along a coronary artery or a coarctation."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from flwr_cardio.physiology.vessels.coarctation import AorticBeat
from flwr_cardio.physiology.vessels.coronary import FFR_THRESHOLD, IFR_NOT_SIGNIFICANT_ABOVE, IFR_SIGNIFICANT_BELOW
from flwr_cardio.report.page import render_page
from flwr_cardio.report.plots import COLOURS, DASHES, INK, Pen, Picture, draw_line, new_chart, svg_uri

DISTANCE = "Distance along the vessel, mm"
BLUE, RED = COLOURS[:2]
DASHED, DOTTED = DASHES[1:3]

Line = tuple[Pen, ArrayLike, ArrayLike]


def coronary_page(name: str, result: object, along: Mapping[str, Sequence[float]]) -> str:
    distance = along["distance_mm"]
    ends = (distance[0], distance[-1])
    pressures = [
        (Pen("Hyperaemia", RED), distance, along["hyperaemic_pressure_mmhg"]),
        (Pen("Rest, wave-free period", BLUE), distance, along["wave_free_pressure_mmhg"]),
    ]
    ratios = [
        (Pen("FFR", RED), distance, along["ffr"]),
        (Pen("iFR", BLUE), distance, along["ifr"]),
        (Pen(f"FFR {FFR_THRESHOLD:.2f}", RED, DOTTED), ends, [FFR_THRESHOLD] * 2),
        *(
            (Pen(f"iFR {IFR_SIGNIFICANT_BELOW} and {IFR_NOT_SIGNIFICANT_ABOVE}", BLUE, DOTTED), ends, [level] * 2)
            for level in (IFR_SIGNIFICANT_BELOW, IFR_NOT_SIGNIFICANT_ABOVE)
        ),
    ]
    lumens = [
        (Pen("Lumen", INK), distance, along["diameter_mm"]),
        (Pen("If healthy", COLOURS[2], DASHED), distance, along["healthy_diameter_mm"]),
    ]
    pictures = [
        _chart("Pressure along the vessel", "mmHg", pressures),
        _chart("Pullback", "Distal over aortic pressure", ratios),
        _chart("Diameter", "mm", lumens, reach=[0]),
    ]
    return render_page("coronary.html", synthetic=False, name=name, result=result, pictures=pictures)


def coarctation_page(name: str, result: object, before: AorticBeat, after: AorticBeat) -> str:
    pressures: list[Line] = []
    lumens: list[Line] = []
    waves = []
    both = np.concatenate([before.pressure[:, [0, -1]], after.pressure[:, [0, -1]]])
    for when, colour, beat in (("before", RED, before), ("after", BLUE, after)):
        distance = beat.lumen.distance
        pressures += [
            (Pen(f"Systolic, {when}", colour), distance, beat.pressure.max(axis=0)),
            (Pen(f"Mean, {when}", colour, DASHED), distance, beat.pressure.mean(axis=0)),
        ]
        lumens.append((Pen(when.title(), colour, DASHED if lumens else ()), distance, 2 * beat.lumen.radius))
        ends = [
            (Pen("Proximal", colour), beat.seconds, beat.pressure[:, 0]),
            (Pen("Distal", colour, DASHED), beat.seconds, beat.pressure[:, -1]),
        ]
        waves.append(
            _chart(f"One beat {when} the stent", "mmHg", ends, x_label="Seconds", reach=[both.min(), both.max()])
        )
    pictures = [_chart("Pressure along the vessel", "mmHg", pressures), _chart("Diameter", "mm", lumens, reach=[0])]
    return render_page("coarctation.html", synthetic=False, name=name, result=result, pictures=pictures + waves)


def _chart(
    caption: str, y_label: str, lines: Sequence[Line], *, x_label: str = DISTANCE, reach: Sequence[float] = ()
) -> Picture:
    """The vertical axis takes in each value of `reach`."""
    figure, axes = new_chart(x_label, y_label)
    for pen, x, y in lines:
        draw_line(axes, x, y, pen)
    axes.update_datalim([(0, value) for value in reach], updatex=False)
    return Picture(caption, svg_uri(figure), list(dict.fromkeys(pen for pen, _, _ in lines)))
