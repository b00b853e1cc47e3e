"""The one-shot mode's parameters and layout, and the client's side of its cipher.

A ciphertext's slots are a matrix with a row for each unit of a layer. Along a row run the phases, and within a phase
the studies of a batch. So a rotation by whole rows serves a matrix product, and one by whole phases a recurrence.

Each multiplication in a row uses up one prime. The four affine layers and the square take five, and a recurrence over
n steps takes ceil(log2 n). The last prime holds the logits: its 54 bits, less a scale of at most 33 and the sign, leave
room for a mean size of 2^20 over the slots. At most half of them hold a logit, and none exceeds `LOGIT_LIMIT`.

A model fits if ceil(log2 steps) + ceil(log2 segments) is at most 6, its hidden size is at most 256, and its phases
times that size, rounded up to a power of two, are at most 8192.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.crypto import seal
from flwr_cardio.errors import ModelError, RangeError
from flwr_cardio.inference.protocol import OneShotTerms
from flwr_cardio.inference.secret import SecretKey
from flwr_cardio.models.scan_limits import LOGIT_LIMIT, RADIUS, Floats, into_ball

DEGREE = 16384
SLOTS = DEGREE // 2
# The most that this degree allows at 128-bit security.
MODULUS_BITS = 438
OUTER_PRIME_BITS = 54
MOST_SCALE_BITS = 33
# Deeper circuits leave under 30 bits for the scale, and noise would then reach the probabilities' second digit.
MOST_DEPTH = 11
FEWEST_ROWS = 16
MOST_ROWS = 256
# What should decrypt to 0 may be off by this much, and by this share of a study's largest logit.
NOISE_MARGIN = 1e-2
RELATIVE_NOISE_MARGIN = 1e-3
# Logits are rounded to this. Many results with their noise, beside their ciphertexts, would tell of the key.
LOGIT_STEP = 2.0**-11


class LaneLayout:
    def __init__(self, terms: OneShotTerms) -> None:
        self.terms = terms
        self.phases = terms.segments * terms.steps
        self.depth = 5 + len(doublings(terms.steps)) + len(doublings(terms.segments))
        self.rows = 1 << (max(terms.hidden, terms.classes, FEWEST_ROWS) - 1).bit_length()
        self.lanes = SLOTS // self.rows
        self.batch = self.lanes // self.phases
        if self.depth > MOST_DEPTH:
            raise ModelError(
                f"{terms.segments} segments of {terms.steps} phases need {self.depth} multiplications in a row, and "
                f"encryption allows {MOST_DEPTH}. Train with fewer `imaging.phases`, such as 20, 32 or 64."
            )
        if self.rows > MOST_ROWS or not self.batch:
            raise ModelError(
                f"A study of {self.phases} phases and {terms.hidden} hidden units does not fit one ciphertext. Train "
                f"with `lstm.hidden` of at most {min(MOST_ROWS, 1 << (SLOTS // self.phases).bit_length() - 1)}."
            )
        # A matrix product takes `stride` small rotations, and `leaps` of `stride` rows each.
        self.leaps = 1 << (self.rows.bit_length() - 1) // 2
        self.stride = self.rows // self.leaps
        # The client spares the first product its small rotations, which would be the dearest.
        self.sent = math.ceil(terms.features / self.leaps)
        self.held = np.arange(self.rows) // self.stride * self.sent + np.arange(self.sent)[:, None]
        """The feature in each (ciphertext sent, row); one past the last is padding."""

    @cached_property
    def rotations(self) -> dict[int, int]:
        """The Galois element of each rotation that has a key, by its slots to the left."""
        scans = (self.terms.steps, self.batch), (self.terms.segments, self.terms.steps * self.batch)
        shifts = self.lanes, self.stride * self.lanes, *(-spacing for length, spacing in scans if length > 1)
        return {shift: pow(3, shift % SLOTS, 2 * DEGREE) for shift in shifts}

    @property
    def context(self) -> Any:
        bits = min(MOST_SCALE_BITS, (MODULUS_BITS - 2 * OUTER_PRIME_BITS) // self.depth)
        return seal.context(DEGREE, (OUTER_PRIME_BITS, *[bits] * self.depth, OUTER_PRIME_BITS))

    @cached_property
    def levels(self) -> list[tuple[Any, float]]:
        """The `parms_id` and the scale after each number of multiplications.

        Rescaling turns a scale s into s^2 / prime, which doubles any error in s, so the first is found from the last.
        """
        data = self.context.first_context_data()
        primes = [prime.value() for prime in data.parms().coeff_modulus()[1:]]
        scale = 2.0 ** primes[0].bit_length()
        for prime in primes:
            scale = math.sqrt(scale * prime)
        levels = [(data.parms_id(), scale)]
        for prime in reversed(primes):
            data, scale = data.next_context_data(), scale * scale / prime
            levels.append((data.parms_id(), scale))
        return levels

    def spread(self, values: Floats) -> Floats:
        """From (row, phase, study), or (row, phase, 1) for the same in every study, to (row, lane)."""
        slots = np.zeros((self.rows, self.lanes))
        block = np.broadcast_to(values, (self.rows, self.phases, self.batch))
        slots[:, : self.phases * self.batch] = block.reshape(self.rows, -1)
        return slots


def doublings(length: int) -> list[int]:
    """The distances 1, 2, 4, ... over which a scan of `length` steps combines its values."""
    return [1 << power for power in range((length - 1).bit_length())]


def evaluate_remotely(key: SecretKey, layout: LaneLayout, cycles: Floats, exchange: Callable[[bytes], bytes]) -> Floats:
    """From at most a batch of (study, phase, feature) to logits, by one exchange with the service.

    A study that is out of range is replaced by zeros, which the service cannot tell, and its logits are NaN.
    """
    with np.errstate(all="ignore"):
        inputs = into_ball(cycles)
        in_range = ((np.linalg.norm(inputs, axis=2) <= RADIUS) & np.isfinite((cycles**2).sum(axis=2))).all(axis=1)
    padded = np.zeros((layout.leaps * layout.sent, layout.phases, layout.batch))
    padded[: layout.terms.features, :, np.flatnonzero(in_range)] = inputs[in_range].T
    request = key.encrypt((layout.spread(padded[features]) for features in layout.held), layout.levels[0][1])
    level, scale = layout.levels[-1]
    logits = _checked_logits(layout, key.decrypt(exchange(request), 1, scale, level))
    return np.where(in_range[:, None], logits[: len(cycles)], np.nan)


def _checked_logits(layout: LaneLayout, slots: NDArray[np.complex128]) -> Floats:
    """An overflow or a wrong key fills every slot with garbage, and a logit's imaginary part shows its noise."""
    matrix = slots.reshape(layout.rows, layout.lanes)
    last_phase = np.s_[: layout.terms.classes, (layout.phases - 1) * layout.batch : layout.phases * layout.batch]
    logits, noise = matrix[last_phase].real.copy(), np.abs(matrix[last_phase].imag)
    matrix[last_phase] = 0
    largest = np.abs(logits).max(axis=0)
    noisy = noise > NOISE_MARGIN + RELATIVE_NOISE_MARGIN * largest
    if np.abs(matrix).max() > NOISE_MARGIN or largest.max() > LOGIT_LIMIT or noisy.any():
        raise RangeError(
            "The service's reply overflowed, or was made under another key, so it holds no answer. Nothing was "
            "resent, since that would tell the service how it decrypted. Check the service before you try again."
        )
    return np.asarray(np.round(logits.T / LOGIT_STEP) * LOGIT_STEP)
