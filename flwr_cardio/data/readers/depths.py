"""How much tissue each slice of a stack stands for."""

from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

UNEVEN_SHARE = 0.1
# In usual gaps: a wider one has room for another slice.
MISSING_SLICE_GAP = 1.5


class Depths(NamedTuple):
    mm: tuple[float, ...]
    warnings: list[str]
    lost: list[str]
    """The same warnings, if they mean that a slice is missing."""


def slice_depths(positions: Sequence[float], nominal: float) -> Depths:
    """For rising positions. Neighbours share a gap, so a missing slice loses little volume."""
    if len(positions) == 1:
        return Depths((nominal,), [], [])
    gaps = np.diff(positions)
    usual = median_low(gaps.tolist())
    padded = np.array([usual, *gaps, usual])
    depths = tuple(((padded[:-1] + padded[1:]) / 2).round(4).tolist())
    if np.abs(gaps - usual).max() > UNEVEN_SHARE * usual:
        warning = (
            f"Slices are missing or unevenly spaced, with gaps from {gaps.min():.1f} to {gaps.max():.1f} mm. "
            "Volumes use the true gaps."
        )
        wide = gaps.max() > MISSING_SLICE_GAP * max(usual, nominal)
        return Depths(depths, [warning], [warning] if wide else [])
    if 0 < nominal < usual / 2:
        warning = f"Slices of {nominal:g} mm lie {usual:.1f} mm apart, so some may be missing."
        return Depths(depths, [warning], [warning])
    return Depths(depths, [], [])
