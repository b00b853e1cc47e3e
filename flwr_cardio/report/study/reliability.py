"""The chart of what referring the least certain studies gains."""

import numpy as np

from flwr_cardio.report.content import Reliability
from flwr_cardio.report.plots import Picture, draw_line, new_chart, nth_pen, svg_uri


def referral_chart(reliability: Reliability) -> Picture:
    kept = np.cumsum(reliability.studies[::-1])
    right = np.cumsum(np.multiply(reliability.studies, reliability.accuracy)[::-1])
    figure, axes = new_chart("Share referred, least confident first", "Accuracy on the rest", height_inches=3.2)
    draw_line(axes, 1 - kept / kept[-1], right / kept, nth_pen(0, ""))
    axes.set(xlim=(-0.02, 1.02), ylim=(min(0.8, (right / kept).min() - 0.02), 1.01))
    return Picture("Accuracy against share referred", svg_uri(figure))
