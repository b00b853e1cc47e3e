"""Drawing with shapes given by their depth: the distance in mm from the outline, positive inside."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

# Always float32, for speed, but NumPy's type stubs lose the width in arithmetic with Python floats.
Field = NDArray[np.floating[Any]]
Number = Field | float
Window = tuple[slice, slice]

# tanh(0.8 x) follows erf(x / sqrt(2)), the profile of an edge under a unit Gaussian blur, and is much cheaper.
EDGE_SLOPE = 0.8


@dataclass(frozen=True, eq=False)
class Plane:
    """Where the pixels of one slice lie in the body, in mm from the LV's axis.

    Fields are (row, column), or (frame, row, column) for a body that moves. Angles are in degrees: 0 is the lateral
    wall, 90 the inferior wall, 180 the septum and 270 the anterior wall.
    """

    lateral: Field
    """Away from the RV."""
    inferior: Field
    """Towards the diaphragm."""
    from_base_mm: float
    """From where the mitral valve lies at end-diastole, towards the apex."""

    def crop(self, window: Window) -> "Plane":
        return Plane(self.lateral[..., *window], self.inferior[..., *window], self.from_base_mm)

    def facing(self, degrees: float) -> tuple[Field, Field]:
        """Each pixel's distance along a direction, and across it towards greater angles."""
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return self.lateral * cos + self.inferior * sin, self.inferior * cos - self.lateral * sin

    def oval(self, degrees: float, distance: Number, radius: Number, elongation: float = 1) -> Field:
        """Depth in an ellipse whose centre lies in a direction, and which is stretched across that direction."""
        along, across = self.facing(degrees)
        depth: Field = radius - norm(along - distance, across / elongation)
        return depth


def norm(first: Field, second: Field) -> Field:
    """As `np.hypot`, which is many times slower."""
    length: Field = np.sqrt(first * first + second * second)
    return length


def ramp(value: Number, start: float, end: float) -> Field:
    """Rises smoothly from 0 at `start` to 1 at `end`, which may be the smaller."""
    share = np.clip((np.asarray(value, np.float32) - start) / (end - start), 0, 1)
    smooth: Field = share * share * (3 - 2 * share)
    return smooth


def mix(first: Number, second: Number, share: Number) -> Field:
    return np.asarray(first + share * (second - first), np.float32)


def merge(first: Field, second: Field, fillet_mm: float) -> Field:
    """The union of two shapes, with the groove between them filled in."""
    overlap = np.maximum(fillet_mm - np.abs(first - second), 0)
    depth: Field = np.maximum(first, second) + overlap * overlap / (4 * fillet_mm)
    return depth


def cover(depth: Field, blur_mm: Number) -> Field:
    """The share of each pixel that a shape fills. Blurring each outline as it is drawn spares filtering the frames."""
    share: Field = np.tanh(depth * (EDGE_SLOPE / blur_mm))
    share += 1
    share *= 0.5
    return share


def paint(image: Field, depth: Field, signal: Number, blur_mm: Number, opacity: Number | None = None) -> None:
    share = cover(depth, blur_mm)
    image += (share if opacity is None else share * opacity) * (signal - image)


def window_around(inside: NDArray[np.bool_]) -> Window:
    """The least window that holds every true pixel; empty if there is none."""
    windows: list[Window] = ndimage.find_objects(inside.astype(np.uint8))
    return windows[0] if windows else (slice(0), slice(0))
