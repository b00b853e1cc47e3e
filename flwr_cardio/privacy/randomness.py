"""Where sampling and noise come from."""

import os
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

MANTISSA_BITS = 52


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
        noise: Tensor = torch.special.ndtri(self.uniform(count))
        return noise.float()
