"""Drawing with shapes given by their depth: the distance in mm from the outline, positive inside."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

# Always float32, for speed, but NumPy's type stubs lose the width in arithmetic with Python floats.
Field = NDArray[np.floating[Any]]
Window = tuple[slice, slice]

# tanh(0.8 x) follows erf(x / sqrt(2)), the profile of an edge under a unit Gaussian blur, and is much cheaper.
EDGE_SLOPE = 0.8
WARP_MM = 1.2
WARP_RADIANS_PER_MM = 0.11


@dataclass(frozen=True, eq=False)
class Plane:
    """Where the pixels of one slice lie in the body, in mm from the LV's axis. Fields are (row, column)."""

    lateral: Field
    """Away from the RV."""
    inferior: Field
    """Towards the diaphragm."""
    from_base_mm: float

    def crop(self, window: Window) -> "Plane":
        return Plane(self.lateral[window], self.inferior[window], self.from_base_mm)

    def warp(self, rng: np.random.Generator) -> "Plane":
        """Bend the anatomy so that nothing is a perfect circle. Two shears do it, since they preserve areas."""
        first, second = rng.uniform(0, 2 * np.pi, 2).tolist()
        lateral = self.lateral + WARP_MM * np.sin(self.inferior * WARP_RADIANS_PER_MM + first)
        inferior = self.inferior + WARP_MM * np.sin(lateral * WARP_RADIANS_PER_MM + second)
        return Plane(lateral, inferior, self.from_base_mm)

    def ellipse(self, centre: tuple[float, float], radii: tuple[float, float]) -> Field:
        """Depth in an ellipse: exact along the shorter axis, too small along the longer."""
        reach = np.sqrt(((self.lateral - centre[0]) / radii[0]) ** 2 + ((self.inferior - centre[1]) / radii[1]) ** 2)
        depth: Field = (1 - reach) * min(radii)
        return depth


def paint(image: Field, depth: Field, signal: Field | float, blur_mm: float) -> None:
    """Cover `image` with a tissue. Blurring each outline as it is drawn spares filtering every frame."""
    cover = np.tanh(depth * (EDGE_SLOPE / blur_mm))
    cover += 1
    cover *= 0.5
    image += cover * (signal - image)


def window_around(inside: NDArray[np.bool_]) -> Window:
    """The least window that holds every true pixel; empty if there is none."""
    windows: list[Window] = ndimage.find_objects(inside.astype(np.uint8))
    return windows[0] if windows else (slice(0), slice(0))


def texture(rng: np.random.Generator, shape: tuple[int, int, int], grain_pixels: float) -> Field:
    """Smooth noise of unit variance, (slice, row, column), in which neighbouring slices are alike."""
    spectrum = np.fft.rfft2(rng.standard_normal(shape, dtype=np.float32))
    spectrum = ndimage.fourier_gaussian(spectrum, (0, grain_pixels, grain_pixels), n=shape[-1])
    field = np.fft.irfft2(spectrum, shape[1:]).astype(np.float32)
    field += np.roll(field, 1, axis=0)
    field -= field.mean()
    field /= field.std()
    return field
