"""Finding the heart from its motion."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.data.study import Images, Study
from flwr_cardio.errors import DataError

SAMPLING_MM = 2.5
SHADING_SCALE_MM = 20.0
# Added to the local brightness, as a share of the mean, so that noise in air does not pass for motion.
SHADING_FLOOR = 0.3
# Flow makes a vessel flicker more than any heart wall, but over a small area. Motion is therefore capped at the level
# that this much of a slice reaches.
VESSEL_AREA_MM2 = 1500.0
HEART_SCALE_MM = 20.0
CENTRING_WINDOW_MM = 35.0
CENTRING_STEPS = 5
# Noise has a ratio of 1.
MIN_BEAT_TO_NOISE = 1.5
# With fewer frames, a beat's own overtones fold onto the few harmonics that there are.
FRAMES_TO_TELL_NOISE = 6
NO_BEAT = (
    "Nothing in the cine beats exactly once, so the heart cannot be found. Give a series whose frames cover one "
    "heartbeat, and no more."
)


def locate_heart(study: Study) -> tuple[float, float]:
    """The centre of the beating region, as (row, column) in pixels. It lies between the ventricles' centres."""
    pixel_mm = np.array([study.spacing.row, study.spacing.column])
    stride = np.maximum(np.rint(SAMPLING_MM / pixel_mm), 1).astype(int)
    step_mm = stride * pixel_mm
    images = study.images[..., :: stride[0], :: stride[1]]
    motion = beat_strength(images, step_mm)
    motion = (motion - np.median(motion, axis=(1, 2), keepdims=True)).clip(min=0)
    moving = motion[motion > 0]
    if not moving.size:
        raise DataError(NO_BEAT)

    vessel_share = min(len(motion) * VESSEL_AREA_MM2 / step_mm.prod() / moving.size, 0.5)
    energy = np.square(motion.clip(max=np.quantile(moving, 1 - vessel_share))).mean(axis=0)
    blurred = ndimage.gaussian_filter(energy, HEART_SCALE_MM / step_mm, mode="constant")
    positions = np.indices(energy.shape).reshape(2, -1).T
    centre = positions[blurred.argmax()]
    for _ in range(CENTRING_STEPS):
        nearness = np.exp(-0.5 * np.square((positions - centre) * step_mm / CENTRING_WINDOW_MM).sum(axis=1))
        centre = np.average(positions, axis=0, weights=nearness * energy.ravel())
    near = np.hypot(*((positions - centre) * step_mm).T) < CENTRING_WINDOW_MM
    if len(images) >= FRAMES_TO_TELL_NOISE and _is_noise(images[..., near.reshape(energy.shape)]):
        raise DataError(NO_BEAT)
    row, column = centre * stride
    return float(row), float(column)


def beat_strength(images: Images, pixel_mm: NDArray[np.float64] | float) -> NDArray[np.float64]:
    """(slice, row, column): the first temporal harmonic's amplitude, relative to the local brightness.

    It depends on neither the starting phase, nor the intensity range, nor the distance from the receiving coil.
    """
    phase = np.linspace(0, 2 * np.pi, len(images), endpoint=False, dtype=np.float32)
    # Subtracting a frame makes the amplitude of a still pixel exactly zero.
    cosine, sine = np.tensordot(np.stack([np.cos(phase), np.sin(phase)]), images - images[0], axes=1)
    amplitude = np.hypot(cosine, sine, dtype=np.float64) * (2 / len(images))
    if not amplitude.any():
        return np.zeros(amplitude.shape)
    brightness = images.mean(axis=(0, 1), dtype=np.float64) - images.min()
    shading = ndimage.gaussian_filter(brightness, SHADING_SCALE_MM / pixel_mm)
    return np.asarray(amplitude / (shading + SHADING_FLOOR * shading.mean()))


def _is_noise(samples: Images) -> bool:
    """Whether the first harmonic of (frame, ...) samples is barely stronger than the higher ones."""
    spectrum = np.fft.rfft(samples.reshape(len(samples), -1).astype(np.float64), axis=0)
    first, *higher = np.square(np.abs(spectrum[1:])).sum(axis=1)
    return bool(first < MIN_BEAT_TO_NOISE * np.mean(higher))
