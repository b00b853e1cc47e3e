"""Finding the heart from its motion."""

import numpy as np
from scipy import ndimage

from flwr_cardio.data.study import Images, Study
from flwr_cardio.errors import DataError

SAMPLING_MM = 2.5
# Flow makes a vessel flicker more than any heart wall, but over a small area: motion is capped at the level that an
# area larger than a vessel reaches.
VESSEL_AREA_MM2 = 1500.0
HEART_SCALE_MM = 20.0
CENTRING_WINDOW_MM = 35.0
CENTRING_STEPS = 5


def beat_amplitude(images: Images) -> Images:
    """Amplitude of each pixel's first temporal harmonic, which does not depend on the starting phase."""
    phase = np.linspace(0, 2 * np.pi, len(images), endpoint=False, dtype=np.float32)
    cosine, sine = np.tensordot(np.stack([np.cos(phase), np.sin(phase)]), images - images[0], axes=1)
    amplitude: Images = np.hypot(cosine, sine) * (2 / len(images))
    return amplitude


def locate_heart(study: Study) -> tuple[float, float]:
    """The centre of the beating region, as (row, column) in pixels."""
    pixel_mm = np.array([study.spacing.row, study.spacing.column])
    stride = np.maximum(np.rint(SAMPLING_MM / pixel_mm), 1).astype(int)
    step_mm = stride * pixel_mm
    motion = beat_amplitude(study.images[..., :: stride[0], :: stride[1]]).astype(np.float64)
    motion = (motion - np.median(motion, axis=(1, 2), keepdims=True)).clip(min=0)
    if not motion.any():
        raise DataError("Nothing moves in the cine, so the heart cannot be found. Give a series that covers a beat.")

    moving = motion[motion > 0]
    vessel_share = min(len(motion) * VESSEL_AREA_MM2 / step_mm.prod() / moving.size, 0.5)
    energy = np.square(motion.clip(max=np.quantile(moving, 1 - vessel_share))).mean(axis=0)

    blurred = ndimage.gaussian_filter(energy, HEART_SCALE_MM / step_mm, mode="constant")
    positions = np.indices(energy.shape).reshape(2, -1).T
    centre = positions[blurred.argmax()]
    for _ in range(CENTRING_STEPS):
        window = np.exp(-0.5 * np.square((positions - centre) * step_mm / CENTRING_WINDOW_MM).sum(axis=1))
        centre = np.average(positions, axis=0, weights=window * energy.ravel())
    row, column = centre * stride
    return float(row), float(column)
