"""Making the outliner's probabilities agree within a slice and from frame to frame.

They are (frame, slice, structure, row, column), for the RV, the myocardium and the LV's cavity.
"""

import torch
from torch import Tensor

# A slice belongs to a ventricle if the outliner is at least this sure of it.
LEAST_CONFIDENCE = 0.4
FULL_CONFIDENCE = 0.95
# In a cine of this many frames, a valve does not pass a slice and return within one frame.
FRAMES_TO_FILTER = 16
VENTRICLES = slice(0, 1), slice(1, 3)


def smooth_over_time(shares: Tensor) -> Tensor:
    """The last frame does not borrow from the first, since many cines stop short of a whole beat."""
    padded = torch.cat([shares[1:2], shares, shares[-2:-1]])
    return (padded[:-2] + padded[2:]).mul_(0.25).add_(shares, alpha=0.5)


def settle_slices(shares: Tensor) -> Tensor:
    """Outline a ventricle in a slice wholly or not at all. Changes `shares`.

    At a valve the outliner knows the chamber's shape, but doubts whether it is still the ventricle. Cutting such
    probabilities at a half would leave scraps.
    """
    for structures in VENTRICLES:
        ventricle = shares[:, :, structures].sum(dim=2)
        # The height of the plateau: a mean in which the more probable pixels count much more.
        weights = ventricle * ventricle * ventricle
        confidence = (weights * ventricle).sum(dim=(-2, -1)) / weights.sum(dim=(-2, -1)).clamp(min=1e-6)
        if len(confidence) >= FRAMES_TO_FILTER:
            confidence = torch.stack([confidence.roll(shift, 0) for shift in (-1, 0, 1)]).median(dim=0).values
        gain = (confidence > LEAST_CONFIDENCE) * FULL_CONFIDENCE / confidence.clamp(LEAST_CONFIDENCE, FULL_CONFIDENCE)
        shares[:, :, structures] *= gain[..., None, None, None]
    return shares
