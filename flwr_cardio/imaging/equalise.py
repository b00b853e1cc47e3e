"""Generalised histogram equalisation (GHE)."""

import numpy as np
from scipy import ndimage

from flwr_cardio.data.study import Images

GREY_LEVELS = 4096


def equalise(images: Images, *, mask_size: int = 3) -> Images:
    """Map (..., row, column) intensities to 0..1 by one rising function, so that frames stay comparable.

    A square mask of `mask_size` pixels scans each image, and at each position spreads one count evenly over the grey
    levels between the darkest and the brightest pixel under it. Levels that lie across edges thus gain contrast. With a
    mask of one pixel this is ordinary histogram equalisation.
    """
    if mask_size < 1:
        raise ValueError("The mask must be at least one pixel wide.")
    darkest, span = images.min(), np.ptp(images)
    if span == 0:
        return np.zeros(images.shape, np.float32)
    levels = np.rint((images - darkest) / span * (GREY_LEVELS - 1)).astype(np.int16)
    first = ndimage.minimum_filter(levels, mask_size, axes=(-2, -1)).ravel()
    beyond = ndimage.maximum_filter(levels, mask_size, axes=(-2, -1)).ravel() + 1
    share = 1 / (beyond - first)
    steps = np.bincount(first, share, GREY_LEVELS + 1) - np.bincount(beyond, share, GREY_LEVELS + 1)
    histogram = np.cumsum(steps[:-1]).clip(min=0)
    cumulative = np.cumsum(histogram)
    transfer: Images = (cumulative / cumulative[-1]).astype(np.float32)
    return np.asarray(transfer[levels])
