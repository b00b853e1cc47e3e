"""Which voxels are the face, and how much an image changes without them."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from flwr_cardio.anonymisation.faces.atlas import Fit, Floats, Volume, atlas

# In mm, in the atlas's space: right, forwards, up.
EYE = np.array([34.0, 58.0, -38.0])
EYE_REACH = 20.0
FOREHEAD_TOP, FACE_BACK = 25.0, 20.0
# Real brains stand out of the fitted one. The eyes lie too close under it for the wider margin.
MARGIN, MARGIN_AT_EYES = 12.0, 7.0
HISTOGRAM_BINS = 256


@dataclass(frozen=True)
class Similarity:
    """Between a volume and its defaced copy. Equation numbers are those of Li et al. (docs/papers.md)."""

    squared_difference: float
    """Equation 12."""
    cross_correlation: float
    """Equation 13: the sum of squared products."""
    normalised_cross_correlation: float
    """1 for equal images."""
    histogram_distance: float
    """Equation 14, with a histogram of shares for each slice."""


def find_face(head: Volume, fit: Fit) -> NDArray[np.bool_]:
    """Everything in front of the ears and below the middle of the forehead, except the brain and a margin around it."""
    distance, to_atlas = atlas()[1], np.linalg.inv(fit.to_world) @ head.affine
    face = np.zeros(head.voxels.shape, bool)
    plane = apply_affine(to_atlas, np.moveaxis(np.indices((1, *face.shape[1:])), 0, -1)[0])
    for index, row in enumerate(face):
        points = plane + index * to_atlas[:3, 0]
        ahead = (points[..., 1] > FACE_BACK) & (points[..., 2] < FOREHEAD_TOP)
        points = points[ahead]
        at_eyes = np.linalg.norm(np.column_stack([abs(points[:, 0]), points[:, 1:]]) - EYE, axis=1) < EYE_REACH
        row[ahead] = distance.at(points, np.inf) > np.where(at_eyes, MARGIN_AT_EYES, MARGIN)
    return face


def compare(before: Floats, after: Floats) -> Similarity:
    span = min(before.min(), after.min()), before.max()
    sums, distance = np.zeros(5), 0.0
    for old, new in zip(np.moveaxis(before, 2, 0), np.moveaxis(after, 2, 0), strict=True):
        old, new = old.astype(float).ravel(), new.astype(float).ravel()
        sums += ((old - new) ** 2).sum(), ((old * new) ** 2).sum(), old @ new, old @ old, new @ new
        first, second = (np.histogram(values, HISTOGRAM_BINS, span)[0] / len(values) for values in (old, new))
        distance += np.sqrt(((first - second) ** 2).sum() / before.shape[2])
    return Similarity(float(sums[0]), float(sums[1]), float(sums[2] / np.sqrt(sums[3] * sums[4])), float(distance))
