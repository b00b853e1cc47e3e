"""Clearing the stray islands from a network's masks."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.data.study import Masks, Structure

IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


def keep_one_heart(masks: Masks) -> Masks:
    """In each frame of (frame, slice, row, column) masks, keep each ventricle's largest body and nothing else."""
    cleaned = np.zeros_like(masks)
    for frame, mask in zip(cleaned, masks, strict=True):
        for ventricle in (mask >= Structure.MYOCARDIUM, mask == Structure.RV):
            body = largest_body(ventricle)
            frame[body] = mask[body]
    return cleaned


def tidy_heart(shares: NDArray[np.float32]) -> Masks:
    """One frame's labels from the probabilities of RV, myocardium and LV: (slice, structure, row, column)."""
    rv, wall, cavity = shares.transpose(1, 0, 2, 3)
    left = wall + cavity
    heart = left + rv > 0.5
    masks = np.zeros(heart.shape, np.uint8)
    for box in ndimage.find_objects(heart.astype(np.uint8)):
        is_left = left[box] > rv[box]
        masks[box][_solid(heart[box] & ~is_left)] = Structure.RV
        disc = _solid(heart[box] & is_left)
        masks[box][disc] = Structure.MYOCARDIUM
        masks[box][_solid(disc & (cavity[box] > wall[box]))] = Structure.LV
    return masks


def _solid(region: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """One body through the stack, without holes in any slice."""
    body = largest_body(region)
    # Labelling the outside is much quicker than SciPy's filling of holes.
    outside, _ = ndimage.label(np.pad(~body, ((0, 0), (1, 1), (1, 1)), constant_values=True), IN_PLANE)
    return np.asarray(outside != outside[:, :1, :1])[:, 1:-1, 1:-1]


def largest_body(region: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Connected across one empty slice too, or a single failed slice would cost half the heart."""
    filled = np.asarray(region.any(axis=(1, 2)))
    gaps = np.zeros_like(filled)
    gaps[1:-1] = ~filled[1:-1] & filled[:-2] & filled[2:]
    labels = np.zeros(region.shape, np.int32)
    labels[~gaps], count = ndimage.label(region[~gaps])
    return np.asarray(labels == 1 + np.bincount(labels.ravel())[1:].argmax()) if count > 1 else region
