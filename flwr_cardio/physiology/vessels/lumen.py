"""A vessel's lumen, brought from however it was sampled to an even, denoised grid."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.integrate import cumulative_trapezoid
from scipy.signal import savgol_coeffs, savgol_filter

Floats = NDArray[np.float64]

STEPS_PER_RADIUS = 10
POINTS = (200, 4000)
# With fewer rows, or rows more than a diameter apart, noise cannot be told from shape.
LEAST_ROWS_FOR_NOISE = 20
# Of the median radius.
NEGLIGIBLE_NOISE = 1e-3
WINDOWS_IN_RADII = np.geomspace(1, 16, 9)
# A parabola would flatten the throat, and so understate every lesion.
DEGREE = 4
# How many standard errors a wider window's estimate may stray before it counts as blurring the shape.
STRAY = 2.0
CURVE_POINTS = 200


@dataclass(frozen=True)
class Lumen:
    """Circular sections, joined by straight walls."""

    distance: Floats
    radius: Floats

    @property
    def length(self) -> float:
        return float(self.distance[-1] - self.distance[0])

    @property
    def area(self) -> Floats:
        return np.pi * self.radius**2

    def radius_at(self, distance: Floats) -> Floats:
        return np.asarray(np.interp(distance, self.distance, self.radius))

    def widened(self, by_mm: float) -> "Lumen":
        """No error of measurement closes a lumen in which contrast was seen."""
        return Lumen(self.distance, np.maximum(self.radius + by_mm, self.radius / 4))


def noise_mm(rows: Lumen) -> float:
    """The scatter of the radii from row to row, as a standard deviation; 0 for a smooth or a sparse profile."""
    typical = np.median(rows.radius)
    if len(rows.radius) < LEAST_ROWS_FOR_NOISE or np.median(np.diff(rows.distance)) > 2 * typical:
        return 0.0
    # Divided differences over five rows cancel any cubic, however the rows are spaced.
    places = sliding_window_view(rows.distance, 5)
    weights = 1 / (places[:, :, None] - places[:, None, :] + np.eye(5)).prod(axis=2)
    scatter = (weights * sliding_window_view(rows.radius, 5)).sum(axis=1) / np.linalg.norm(weights, axis=1)
    noise = float(1.4826 * np.median(np.abs(scatter)))
    return noise if noise > NEGLIGIBLE_NOISE * typical else 0.0


def resample(rows: Lumen) -> Lumen:
    """A clean profile keeps its shape exactly, and a noisy one is smoothed as far as its noise calls for."""
    typical = float(np.median(rows.radius))
    points = int(np.clip(STEPS_PER_RADIUS * rows.length / typical, *POINTS))
    grid, step = np.linspace(rows.distance[0], rows.distance[-1], points, retstep=True)
    noise = noise_mm(rows)
    if not noise and len(rows.radius) <= POINTS[1]:
        grid = np.union1d(grid, rows.distance)
        return Lumen(grid, rows.radius_at(grid))
    # Each point takes the mean of its cell, so that no row is skipped.
    edges = np.append(np.maximum(grid - step / 2, grid[0]), grid[-1])
    knots = np.union1d(edges, rows.distance)
    integral = cumulative_trapezoid(rows.radius_at(knots), knots, initial=0)
    radius = np.diff(np.interp(edges, knots, integral)) / np.diff(edges)
    if noise:
        rows_per_step = step * (len(rows.radius) - 1) / rows.length
        radius = _denoise(radius, noise, rows_per_step, WINDOWS_IN_RADII * typical / step)
    return Lumen(grid, radius)


def _denoise(radius: Floats, noise: float, rows_per_step: float, windows: Floats) -> Floats:
    """Fits polynomials over ever wider windows, and keeps at each point the widest that agrees with all narrower ones.

    One width for the whole vessel would either leave noise in the throat, or blur a short lesion away.
    """
    error = noise / np.sqrt(max(rows_per_step, 1))
    low, high, best = radius - STRAY * error, radius + STRAY * error, radius
    for window in np.unique(2 * (windows // 2).astype(int) + 1):
        if DEGREE + 1 < window <= len(radius):
            smooth = savgol_filter(radius, window, DEGREE)
            error = min(error, noise * np.linalg.norm(savgol_coeffs(window, DEGREE)) / np.sqrt(rows_per_step))
            low, high = np.maximum(low, smooth - STRAY * error), np.minimum(high, smooth + STRAY * error)
            best = np.where(low <= high, np.clip(smooth, low, high), best)
    return np.asarray(np.maximum(best, radius.min()))


def sampling_warnings(rows: Lumen) -> list[str]:
    """Doubts that the rows themselves raise, and that no smoothing can settle."""
    warnings = []
    throat = int(rows.radius.argmin())
    beside = rows.radius[[n for n in (throat - 1, throat + 1) if 0 <= n < len(rows.radius)]]
    if len(beside) == 2 and beside.min() - rows.radius[throat] > max(0.25 * rows.radius[throat], 5 * noise_mm(rows)):
        warnings.append(
            f"One row alone shows the narrowest point, at {rows.distance[throat]:g} mm. Check it, and sample more "
            "finely there: the result hangs on it."
        )
    return warnings


def along(lumen: Lumen, **curves: Floats) -> dict[str, list[float]]:
    """Curves over the lumen's points, thinned for JSON. The narrowest point stays."""
    spaced = np.searchsorted(lumen.distance, np.linspace(lumen.distance[0], lumen.distance[-1], CURVE_POINTS))
    kept = np.union1d(spaced, [lumen.radius.argmin()])
    curves = {"distance_mm": lumen.distance, "diameter_mm": 2 * lumen.radius, **curves}
    return {name: curve[kept].round(4).tolist() for name, curve in curves.items()}
