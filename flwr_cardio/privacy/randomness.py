"""Where sampling and noise come from."""

import os
import secrets
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

MANTISSA_BITS = 52
# Where the Mersenne Twister's 624 words, each in 8 bytes, lie in torch's CPU generator state.
TWISTER_WORDS = slice(24, 24 + 624 * 8)
TWISTER_STATE_BYTES = 5056


def scramble_global_state() -> None:
    """Make dropout and augmentation secret too.

    Their draws go to patients in order, so one more patient shifts everyone else's. That changes nothing for an
    observer only if the draws are unknown, and a seed for torch's CPU generator has just 32 bits.
    """
    torch.manual_seed(secrets.randbits(63))
    state = torch.get_rng_state()
    assert len(state) == TWISTER_STATE_BYTES
    words = np.frombuffer(os.urandom(624 * 4), np.uint32).astype(np.uint64)
    state[TWISTER_WORDS] = torch.from_numpy(words.view(np.uint8))
    torch.set_rng_state(state)


class Randomness(Protocol):
    def uniform(self, count: int) -> Tensor: ...

    def normal(self, count: int) -> Tensor: ...


class SeededRandomness:
    """Repeatable, and so no protection against anyone who knows the seed."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    def uniform(self, count: int) -> Tensor:
        return torch.rand(count, generator=self._generator, dtype=torch.float64)

    def normal(self, count: int) -> Tensor:
        return torch.randn(count, generator=self._generator)


class SystemRandomness:
    """The operating system's. Opacus's secure mode needs torchcsprng, which no current torch can load."""

    def uniform(self, count: int) -> Tensor:
        """Never 0 or 1."""
        words = np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(64 - MANTISSA_BITS)
        return torch.from_numpy((words + 0.5) / 2**MANTISSA_BITS)

    def normal(self, count: int) -> Tensor:
        """In double precision, so that its gaps are far finer than what a sum keeps."""
        noise: Tensor = torch.special.ndtri(self.uniform(count))
        return noise


def choose_randomness(*, secure: bool) -> Randomness:
    return SystemRandomness() if secure else SeededRandomness(torch.default_generator)
