"""What a partly outlined frame does and does not say."""

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Masks, Structure

MIN_SLICES_OF_WHOLE_HEART = 3


def outlines_everything(mask: Masks) -> bool:
    return all(structure in mask for structure in Structure)


def outlines_whole_heart(mask: Masks) -> bool:
    return outlines_everything(mask) and bool(trusted_slices(mask).all())


def trusted_slices(mask: Masks) -> NDArray[np.bool_]:
    """Empty slices show where the heart ends, unless few or scattered outlines suggest that some were skipped."""
    outlined = np.asarray(mask.any(axis=(1, 2)))
    indices = np.flatnonzero(outlined)
    whole_heart = len(indices) >= MIN_SLICES_OF_WHOLE_HEART and np.ptp(indices) + 1 == len(indices)
    return outlined | whole_heart
