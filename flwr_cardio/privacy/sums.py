"""Sums over patients under the Gaussian mechanism."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.privacy.accounting import Mechanism
from flwr_cardio.privacy.randomness import Randomness

# A noisy sum is rounded to this many bits below the noise's deviation. Floating-point noise has gaps, through which
# finer bits would confirm a guess at the true sum.
KEPT_BITS = 20


def noisy_sums(
    rows: Mapping[str, NDArray[Any]], mechanism: Mechanism, randomness: Randomness
) -> tuple[dict[str, NDArray[np.float64]], float]:
    """The sums of (patient, ...) arrays, each row cut to a norm of 1, and the variance of the noise on every value."""
    deviation = mechanism.noise * math.sqrt(len(rows))
    step = 2.0 ** (math.floor(math.log2(deviation)) - KEPT_BITS)
    sums = {}
    for name, array in rows.items():
        size = math.prod(array.shape[1:])
        flat = np.nan_to_num(array.reshape(len(array), size).astype(np.float64), posinf=0, neginf=0)
        clipped = flat / np.linalg.norm(flat, axis=1, keepdims=True).clip(min=1)
        noisy = clipped.sum(axis=0) + deviation * randomness.normal(size).numpy()
        sums[name] = (np.rint(noisy / step) * step).reshape(array.shape[1:])
    return sums, deviation**2
