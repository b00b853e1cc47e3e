"""How much tissue each slice of a stack stands for."""

from collections.abc import Sequence
from statistics import median_low

import numpy as np

UNEVEN_SHARE = 0.1


def slice_depths(positions: Sequence[float], nominal: float) -> tuple[tuple[float, ...], list[str]]:
    """Depths in mm for rising positions, and warnings. Neighbours share a gap, so a missing slice loses no volume."""
    if len(positions) == 1:
        return (nominal,), []
    gaps = np.diff(positions)
    usual = median_low(gaps.tolist())
    padded = np.array([usual, *gaps, usual])
    depths = tuple(((padded[:-1] + padded[1:]) / 2).round(4).tolist())
    if np.abs(gaps - usual).max() > UNEVEN_SHARE * usual:
        return depths, [
            f"Slices are missing or unevenly spaced, with gaps from {gaps.min():.1f} to {gaps.max():.1f} mm. "
            "Volumes use the true gaps."
        ]
    if 0 < nominal < usual / 2:
        return depths, [f"Slices of {nominal:g} mm lie {usual:.1f} mm apart, so some may be missing."]
    return depths, []
