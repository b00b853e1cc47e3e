"""Colour scales that survive colour blindness and a grey print."""

from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb

SUPPORTS = "#d1342b"
OPPOSES = "#0072b2"
ABSENT = "#f3f6f9"


@dataclass(frozen=True)
class ColourScale:
    least: float
    most: float
    ends: tuple[str, str]
    """Their labels."""
    diverging: bool = False

    def colour(self, value: float) -> str:
        if not np.isfinite(value):
            return ABSENT
        share = np.interp(value, (self.least, self.most), (0, 1))
        if not self.diverging:
            return to_hex(colormaps["viridis"](float(share)))
        stops = np.transpose([to_rgb(OPPOSES), (0.96, 0.96, 0.96), to_rgb(SUPPORTS)])
        red, green, blue = (float(np.interp(share, (0, 0.5, 1), channel)) for channel in stops)
        return to_hex((red, green, blue))

    @property
    def stops(self) -> list[str]:
        return [self.colour(value) for value in np.linspace(self.least, self.most, 7)]


def evidence_scale(most: float) -> ColourScale:
    return ColourScale(-most, most, ("against", "for"), diverging=True)


def ink_on(colour: str) -> str:
    return "#fff" if np.dot(to_rgb(colour), (0.3, 0.59, 0.11)) < 0.52 else "#1b2430"
