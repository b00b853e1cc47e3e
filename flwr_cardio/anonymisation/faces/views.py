"""Pictures of a head, upright whichever way its file lies."""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage
from skimage.filters import threshold_otsu

from flwr_cardio.anonymisation.faces.atlas import Fit, Floats, Volume
from flwr_cardio.anonymisation.faces.face import EYE

# In mm, in the atlas's space, in the order in which they are drawn.
ACROSS, BACKWARDS, DOWN = np.arange(-120.0, 120), np.arange(110.0, -130, -1), np.arange(110.0, -130, -1)
WHITE_QUANTILE = 0.995


def views(head: Volume, fit: Fit, like: Volume) -> dict[str, Floats]:
    """From 0 to 1, with the brightness that suits `like`."""
    sample = like.voxels[::3, ::3, ::3].ravel()
    black, white = np.quantile(sample, (0, WHITE_QUANTILE))

    def grid(right: Floats | float, forwards: Floats | float, up: Floats | float) -> Floats:
        points = np.stack(np.broadcast_arrays(right, forwards, up), axis=-1)
        return head.at(apply_affine(fit.to_world, points), black)

    slices = {
        "Through the nose": grid(0, BACKWARDS, DOWN[:, None]),
        "Through an eye": grid(EYE[0], BACKWARDS, DOWN[:, None]),
        "Through both eyes": grid(ACROSS, BACKWARDS[:, None], EYE[2]),
    }
    skin = (threshold_otsu(sample) + black) / 2
    solid = np.array([grid(ACROSS, forwards, DOWN[:, None]) > skin for forwards in BACKWARDS[BACKWARDS > -20]])
    slope = np.gradient(ndimage.gaussian_filter(solid.argmax(axis=0).astype(float), 1.2))
    surface = solid.any(axis=0) / np.sqrt(1 + slope[0] ** 2 + slope[1] ** 2)
    return {
        "From the front": surface,
        **{k: ((v - black) / (white - black or 1)).clip(0, 1) for k, v in slices.items()},
    }
