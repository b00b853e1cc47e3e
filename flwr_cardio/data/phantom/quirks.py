"""The random details of one patient's anatomy and appearance, which have nothing to do with the diagnosis."""

import math
from functools import cache

import numpy as np
import scipy  # It loads `fft` on first use, which spares the commands that draw no phantom.
from scipy import ndimage

from flwr_cardio.data.phantom.canvas import Field, Number, Plane
from flwr_cardio.data.phantom.streams import Stream

TILE_BITS = 10
TILE_GRAIN_PIXELS = 10
# How far a texture slides in the plane for each mm through it. Fine textures thus change from slice to slice.
TEXTURE_DRIFT = 0.6


class Quirks:
    """Draws each detail where the drawing needs it.

    Every slice starts the stream afresh and must make the same draws in the same order, and so gets the same details.
    `variety` narrows each range around its middle: 1 keeps it whole, with its extremes and rare events.
    """

    def __init__(self, stream: Stream, *seeds: int, variety: float) -> None:
        self._rng = stream.generator(*seeds)
        self._variety = variety

    def between(self, least: float, most: float) -> float:
        return least + (most - least) * (0.5 + self._variety * (self._rng.random() - 0.5))

    def rarely(self, chance: float, most: float = 1) -> float:
        """0, except with a `chance` that falls quickly with the variety."""
        happens, size = self._rng.random(2).tolist()
        return float(most * (0.3 + 0.7 * size) * (happens < chance * self._variety**3))

    def direction(self) -> float:
        return self._rng.uniform(0, 360)

    def wave(self, radians: Field, order: int, most: float, twist: Number = 0) -> Field:
        """A ripple around a ring, with `order` crests. Its crests turn with `twist`, which runs from 0 to about 1."""
        phase = math.radians(self.direction()) + self.between(-3, 3) * twist
        ripple: Field = self.between(0, most) * np.cos(order * radians + phase)
        return ripple

    def texture(self, plane: Plane, grain_mm: float, *, scale: Number = 1, drift_mm: Number = 0) -> Field:
        """Smooth noise of unit variance. `scale` shrinks it about the axis, and `drift_mm` moves through it."""
        side, per_mm = 1 << TILE_BITS, TILE_GRAIN_PIXELS / grain_mm
        heading = math.radians(self.direction())
        slid = (plane.from_base_mm + drift_mm) * TEXTURE_DRIFT * per_mm
        # Far from zero, so that truncation always rounds the same way.
        top, left = (self._rng.uniform(64, 65, 2) * side).tolist()
        row = (plane.inferior * (per_mm / scale) + (top + slid * math.sin(heading))).astype(np.int32)
        column = (plane.lateral * (per_mm / scale) + (left + slid * math.cos(heading))).astype(np.int32)
        return np.asarray(_tile().take((row & (side - 1)) << TILE_BITS | column & (side - 1)))


@cache
def _tile() -> Field:
    """Periodic noise, flattened. Looking it up is much cheaper than filtering new noise, and lets a texture move."""
    side = 1 << TILE_BITS
    spectrum = scipy.fft.rfft2(np.random.default_rng(0).standard_normal((side, side), dtype=np.float32))
    tile = scipy.fft.irfft2(ndimage.fourier_gaussian(spectrum, TILE_GRAIN_PIXELS, n=side)).ravel()
    return np.asarray((tile - tile.mean()) / tile.std(), np.float32)
