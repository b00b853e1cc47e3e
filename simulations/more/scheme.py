"""MORE, the matrix scheme of Puiu et al., and why it protects nothing. Never use it on real data.

A number m becomes C = S diag(m, r) S^-1, for a secret 2 x 2 matrix S and a random r. Sums, products and functions of
such matrices act on m and r apart, so a network trains on them unchanged. But m and r are the eigenvalues of C.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

IDENTITY = np.eye(2).reshape(2, 2, 1, 1)
# An ill-conditioned key would only lose digits.
MAX_CONDITION = 10
MIN_GAP = 1e-6


@dataclass(frozen=True)
class Matrices:
    """A table of ciphertexts, with as much of an array's arithmetic as a network needs. None of it takes the key."""

    entries: Values
    """(2, 2, row, column)"""

    @classmethod
    def constant(cls, values: Values | float) -> Self:
        """A public number is that multiple of the identity, under any key."""
        return cls(IDENTITY * values)

    @property
    def T(self) -> "Matrices":  # noqa: N802
        return Matrices(self.entries.swapaxes(2, 3))

    def __add__(self, other: "Matrices") -> "Matrices":
        return Matrices(self.entries + other.entries)

    def __sub__(self, other: "Matrices") -> "Matrices":
        return Matrices(self.entries - other.entries)

    def __rsub__(self, number: float) -> "Matrices":
        return Matrices.constant(number) - self

    def __rmul__(self, number: float) -> "Matrices":
        return Matrices(number * self.entries)

    def __mul__(self, other: "Matrices") -> "Matrices":
        return Matrices(np.einsum("ij...,jk...->ik...", self.entries, other.entries))

    def __matmul__(self, other: "Matrices") -> "Matrices":
        return Matrices(self.entries[:, :1] @ other.entries[:1] + self.entries[:, 1:] @ other.entries[1:])

    def sum(self, axis: int) -> "Matrices":
        return Matrices(self.entries.sum(axis + 2, keepdims=True))

    def eigenvalues(self) -> tuple[Values, Values]:
        """Their mean and half their gap."""
        (a, b), (c, d) = self.entries
        return (a + d) / 2, np.sqrt((((a - d) / 2) ** 2 + b * c).clip(min=0))

    def tanh(self) -> "Matrices":
        """Sylvester's formula. Even this honest step computes the plaintext, as one of two candidates."""
        mean, gap = self.eigenvalues()
        gap = gap.clip(min=MIN_GAP)
        upper, lower = np.tanh(mean + gap), np.tanh(mean - gap)
        slope = (upper - lower) / (2 * gap)
        return Matrices(slope * self.entries + IDENTITY * ((upper + lower) / 2 - slope * mean))


def insecure_key(random: np.random.Generator) -> Values:
    while np.linalg.cond(key := random.normal(size=(2, 2))) > MAX_CONDITION:
        pass
    return key


def encrypt(key: Values, values: Values, random: np.random.Generator) -> Matrices:
    """The random partners have the values' own mean and spread, so that size does not tell them apart."""
    diagonal = np.stack([values, random.normal(values.mean(), values.std(), values.shape)])
    return Matrices(np.einsum("ij,j...,jk->ik...", key, diagonal, np.linalg.inv(key), order="C"))


def decrypt(key: Values, ciphertexts: Matrices) -> Values:
    return np.einsum("i,ij...,j->...", np.linalg.inv(key)[0], ciphertexts.entries, key[:, 0])


def recover_key(images: Matrices) -> Values:
    """A working key, from the ciphertexts alone of any images whose rows are rows of pixels.

    All ciphertexts share their eigenvectors, the key's columns. Of the two orders, the one whose neighbouring pixels
    agree better is the image, and the other the noise.
    """
    gaps = images.eigenvalues()[1]
    _, vectors = np.linalg.eig(images.entries.reshape(2, 2, -1)[..., gaps.argmax()])
    return min(vectors, vectors[:, ::-1], key=lambda key: np.abs(np.diff(decrypt(key, images))).mean())
