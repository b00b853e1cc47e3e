"""Real numbers as integers small enough to be summed exactly.

Every scheme promises to add vectors whose sums stay within `sum_limit`. The limit depends on the number of sites and
not on the scheme, which is why all schemes give the same result bit for bit.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.crypto.framing import chunks
from flwr_cardio.errors import PolicyError, RangeError
from flwr_cardio.parallel import in_threads

Integers = NDArray[np.int64]
Summands = NDArray[np.int32]
"""What is encrypted and added: within `sum_limit`, which takes at most 23 bits."""
Reals = NDArray[np.float64]

# Most sites, and the bits of a signed sum. CKKS sets these: 16 times the sites is 4 times the noise, which costs the
# two values that share a coordinate one bit each.
SUM_BITS = {8: 23, 128: 22, 2048: 21}
MAX_SITES = max(SUM_BITS)

# Values converted at a time, which stay in a core's cache from one step to the next.
BLOCK = 2**15

WIDE_FRACTION_BITS = 40
WIDE_WHOLE_BITS = 56
WIDE_STEP = 2.0**-WIDE_FRACTION_BITS
WIDE_LIMIT = 2.0**WIDE_WHOLE_BITS


def sum_bits(sites: int) -> int:
    if not 1 <= sites <= MAX_SITES:
        raise PolicyError(f"A run takes 1 to {MAX_SITES} sites, not {sites}.")
    return next(bits for most, bits in SUM_BITS.items() if sites <= most)


def sum_limit(sites: int) -> int:
    return (1 << (sum_bits(sites) - 1)) - 1


def narrow_step(bound: float, sites: int) -> float:
    return bound / (sum_limit(sites) + 1)


def to_narrow(
    values: NDArray[Any], out: Summands, *, weight: float, step: float, allowance: int, dither: float
) -> None:
    """One integer for each weighted value. `allowance` is this site's part of `sum_limit`."""

    def convert(part: slice) -> None:
        for block, integers in zip(chunks(values[part], BLOCK), chunks(out[part], BLOCK), strict=True):
            steps = block.astype(np.float64)
            steps *= weight
            steps /= step
            steps += dither
            np.rint(steps, out=steps)
            _check(steps, allowance)
            integers[:] = steps

    in_threads(convert, out)


def from_narrow(integers: Summands, step: float, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Multiplies in double precision, with no array of that size."""
    values = np.empty(len(integers), dtype)
    in_threads(lambda part: np.multiply(integers[part], step, out=values[part], dtype=np.float64), integers)
    return values


def wide_digits(sites: int) -> int:
    return math.ceil((WIDE_WHOLE_BITS + WIDE_FRACTION_BITS + 1) / _digit_bits(sites))


def to_wide(values: Reals, sites: int) -> Summands:
    """Signed digits, (digit, value) flattened, most significant first; they add without carrying."""
    _check(values, WIDE_LIMIT)
    digits = []
    rest = values
    for place in wide_places(sites):
        digits.append(np.rint(rest / place))
        rest = rest - digits[-1] * place  # exact, since places are powers of two
    return np.concatenate(digits).astype(np.int32)


def from_wide(digits: Summands, sites: int) -> Reals:
    places = wide_places(sites)
    values = np.zeros(len(digits) // len(places))
    for place, row in zip(places, digits.reshape(len(places), -1), strict=True):
        values += place * row
    return values


def _digit_bits(sites: int) -> int:
    """A digit reaches 2^(bits - 1), and `sites` of them must fit `sum_limit`."""
    return (sum_limit(sites) // sites).bit_length()


def wide_places(sites: int) -> list[float]:
    return [2.0 ** (digit * _digit_bits(sites) - WIDE_FRACTION_BITS) for digit in reversed(range(wide_digits(sites)))]


def _check(values: Reals, limit: float) -> None:
    # Written so that NaN fails too.
    if values.size and not (-limit <= values.min() and values.max() <= limit):
        raise RangeError("A value is not finite, or too large to be summed without overflow.")
