"""A linear head on public traits, learnt from one noisy sum.

The sum holds the normal equations of least squares: the products of the traits with each other, and with what the prior
head gets wrong. Whatever follows is post-processing. It trusts each part of the sum as far as it stands out from the
noise, and otherwise keeps what the public sample and the prior say.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The variance of a target that no head explains.
UNEXPLAINED = 0.1
# How far a cohort's products may lie from the public sample's, as a correlation.
COHORT_SHIFT = 0.3


@dataclass(frozen=True, kw_only=True, eq=False)
class PrivateHead:
    """Everything here is public. A head is a (trait, output) matrix, and one trait should be a constant."""

    prior: Floats
    freedom: float
    """The deviation of the weights around the prior, for traits times their emphasis."""
    emphasis: Floats
    """For each trait. The greater it is, the more of the budget goes to learning that trait's weight."""
    sample: Floats
    """(study, trait) of a public population."""
    error_limit: float
    """A patient's error counts up to this, over the length of their emphasised traits."""
    products_share: float
    """The share of the budget for the products of the traits with each other."""

    def rows(self, traits: Floats, targets: Floats) -> Floats:
        """Each study's part of the sum, as (study, value). No row's norm exceeds 1."""
        directions, lengths = self._directions(traits)
        errors = (targets - traits @ self.prior) / (lengths * self.error_limit)
        errors /= np.linalg.norm(errors, axis=1, keepdims=True).clip(min=1)
        right = np.hstack([directions * self._weights[0], errors * self._weights[1]])
        return (directions[:, :, None] * right[:, None]).reshape(len(traits), len(self.prior) * right.shape[1])

    def fit(self, total: Floats, noise_variance: float) -> Floats:
        """The posterior mean, from the sum of all patients' rows with noise of that variance on every value."""
        size, (products_weight, errors_weight) = len(self.prior), self._weights
        products, errors = np.hsplit(total.reshape(size, -1), [size])
        products = self._denoised(products / products_weight, noise_variance / products_weight**2)
        errors_scale = self.error_limit / errors_weight
        strengths, axes = np.linalg.eigh(products)
        strengths = strengths.clip(min=0)
        doubt = (UNEXPLAINED * strengths + noise_variance * errors_scale**2) / self.freedom**2
        gains = np.divide(strengths, strengths**2 + doubt, out=np.zeros(size), where=strengths > 0)
        correction = (axes * gains) @ axes.T @ errors * errors_scale
        return np.asarray(self.prior + self.emphasis[:, None] * correction)

    def _denoised(self, products: Floats, noise_variance: float) -> Floats:
        """Drawn towards those of as many public studies as the sum seems to hold."""
        typical = self._typical_products
        size = np.linalg.norm(typical)
        patients = max((products * typical).sum() / size**2, math.sqrt(noise_variance) / size, 1)
        shift_variance = (patients * COHORT_SHIFT) ** 2 * np.outer(typical.diagonal(), typical.diagonal())
        # Every product off the diagonal is in the sum twice, with independent noise.
        trust = shift_variance / (shift_variance + noise_variance / 2)
        return np.asarray(patients * typical + trust * ((products + products.T) / 2 - patients * typical))

    def _directions(self, traits: Floats) -> tuple[Floats, Floats]:
        """Dividing both sides of a patient's equation by one number leaves its solution as it was."""
        emphasised = traits * self.emphasis
        lengths = np.linalg.norm(emphasised, axis=1, keepdims=True)
        return emphasised / lengths, lengths

    @cached_property
    def _typical_products(self) -> Floats:
        directions, _ = self._directions(self.sample)
        return directions.T @ directions / len(directions)

    @property
    def _weights(self) -> tuple[float, float]:
        return math.sqrt(self.products_share), math.sqrt(1 - self.products_share)
