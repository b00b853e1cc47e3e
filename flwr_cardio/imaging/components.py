"""Clearing the stray islands from a network's masks."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.data.study import Masks, Structure


def keep_one_heart(masks: Masks) -> Masks:
    """In each frame of (frame, slice, row, column) masks, keep each ventricle's largest body and nothing else."""
    cleaned = np.zeros_like(masks)
    for frame, mask in zip(cleaned, masks, strict=True):
        for ventricle in (mask >= Structure.MYOCARDIUM, mask == Structure.RV):
            body = _largest(ventricle)
            frame[body] = mask[body]
    return cleaned


def _largest(region: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Connected across one empty slice too, or a single failed slice would cost half the heart."""
    filled = np.asarray(region.any(axis=(1, 2)))
    gaps = np.zeros_like(filled)
    gaps[1:-1] = ~filled[1:-1] & filled[:-2] & filled[2:]
    labels = np.zeros(region.shape, np.int32)
    labels[~gaps], count = ndimage.label(region[~gaps])
    return np.asarray(labels == 1 + np.bincount(labels.ravel())[1:].argmax()) if count > 1 else region
