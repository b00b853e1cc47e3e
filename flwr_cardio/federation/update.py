"""What a site puts into a round's sum beside its trained model, and what it reads from the mean.

Every site starts a round from the same model. That model sets the range of each matrix, so the range follows the
weights as they grow, costs no round trip, and depends on no single site. A digest shows that the start was the same.
"""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.crypto.sum.packing import Arrays, is_narrow
from flwr_cardio.errors import DivergenceError, RangeError

# For each array, in the order of the names, the power of two by which it was divided.
EXPONENTS = "flwr-cardio.exponents"
DIGEST = "flwr-cardio.digest"
START = "flwr-cardio.start."

# A weight may reach at least this many times the largest that its matrix held at the start of the round.
GROWTH = 2
# A weight that would go further stops at the limit. One that is this many times beyond it shows a failed training.
RUNAWAY = 2**10


@dataclass(frozen=True)
class Mean:
    model: Arrays
    start: Arrays
    """In round 1, the mean of the sites' initial models, which takes the place of each site's own."""


def wrap_update(model: Arrays, start: Arrays, *, round_: int, value_range: float) -> Arrays:
    """`model` was trained from `start`. Powers of two scale exactly, so every scheme still gives the same bits."""
    # At half the range, rounding cannot take a site past its share of a sum, however small that is.
    limit = value_range / 2
    exponents = {name: _exponent(array, limit) for name, array in start.items()}
    arrays = dict(model)
    if round_ == 1:
        # One seed gives slightly different weights on different processors, and the server's step would magnify that.
        arrays |= {START + name: array for name, array in start.items()}
        exponents |= {START + name: exponent for name, exponent in exponents.items()}
    powers = np.array([exponents[name] for name in sorted(arrays)])
    shared = [powers] if round_ == 1 else [start[name] for name in sorted(start)]
    scaled = {name: _scale(name, array, exponents[name], limit) for name, array in arrays.items()}
    return {**scaled, EXPONENTS: powers, DIGEST: _digest(shared)}


def read_mean(mean: Arrays) -> Mean:
    arrays = dict(mean)
    digest, squares = arrays.pop(DIGEST)
    if not np.array_equal(digest**2, squares):
        raise DivergenceError(DivergenceError.public)
    powers = arrays.pop(EXPONENTS).tolist()
    arrays |= {name: np.ldexp(arrays[name], n) for name, n in zip(sorted(arrays), powers, strict=True) if n}
    start = {name.removeprefix(START): arrays.pop(name) for name in list(arrays) if name.startswith(START)}
    return Mean(arrays, start)


def _exponent(start: NDArray[Any], limit: float) -> int:
    if not is_narrow(start):
        return 0
    _, exponent = math.frexp(GROWTH * float(np.abs(start).max()) / limit)
    return max(0, exponent)


def _scale(name: str, array: NDArray[Any], exponent: int, limit: float) -> NDArray[Any]:
    if not is_narrow(array):
        return array
    scaled: NDArray[Any] = np.ldexp(array, -exponent)
    if not np.abs(scaled).max() <= RUNAWAY * limit:
        raise RangeError(f"Training diverged: `{name}` grew a thousandfold in one round. Lower the learning rate.")
    return scaled.clip(-limit, limit)


def _digest(arrays: list[NDArray[Any]]) -> NDArray[np.float64]:
    """Its bytes and their squares. The mean of squares equals the square of the mean only if all sites agree."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    values = np.frombuffer(digest.digest()[:16], np.uint8).astype(np.float64)
    return np.stack([values, values**2])
