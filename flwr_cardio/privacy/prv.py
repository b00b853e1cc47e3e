"""Opacus's PRV accountant (Gopi, Lee and Wutschitz, 2021), put together from its parts.

Its own class follows the privacy loss for a removed patient only, and spends seconds on sizing its grid. Here the loss
for an added patient counts too, and the caller bounds the grid.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from opacus.accountants.analysis import prv
from scipy import special

Steps = tuple[float, float, int]
"""The noise, the sampling rate, and how many steps have them."""

# The share of delta that is set aside for the grid's errors.
DELTA_ERROR = 1e-3


@dataclass(frozen=True)
class _AddedPatient:
    """The mirror of `prv.PoissonSubsampledGaussianPRV`: the log-likelihood ratio where the patient is absent."""

    sample_rate: float
    noise_multiplier: float

    def cdf(self, loss: NDArray[np.float64]) -> NDArray[np.float64]:
        ratio = np.maximum(np.exp(-loss) + self.sample_rate - 1, 0) / self.sample_rate
        return np.asarray(special.ndtr(-self.noise_multiplier * np.log(ratio) - 0.5 / self.noise_multiplier))


def prv_epsilon(
    history: Sequence[Steps], *, delta: float, error: float, bound: Callable[[Sequence[Steps], float], float]
) -> float:
    """An upper bound that exceeds the truth by about `error`, or infinity if Opacus finds the grid unfit.

    `bound` gives any valid epsilon for some steps at a delta.
    """
    counts, delta_error = [steps for _, _, steps in history], DELTA_ERROR * delta
    # The grid's reach and mesh, as in Opacus's `compute_safe_domain_size` and `PRVAccountant`.
    single = (bound([(noise, rate, 1)], delta_error / (8 * sum(counts))) for noise, rate, _ in history)
    reach = 3 + max(error, bound(history, delta_error / 4), *single)
    domain = prv.Domain.create_aligned(-reach, reach, error / math.sqrt(sum(counts) * math.log(12 / delta_error) / 2))

    def one_way(loss: type) -> float:
        losses = (loss(rate, noise) for noise, rate, _ in history)
        cut = (prv.TruncatedPrivacyRandomVariable(each, domain.t_min, domain.t_max) for each in losses)
        composed = prv.compose_heterogeneous([prv.discretize(each, domain) for each in cut], counts)
        _, _, upper = composed.compute_epsilon(delta, delta_error, error)
        return float(upper)

    # The logarithm of 0 gives the right limit.
    with np.errstate(divide="ignore"):
        try:
            return max(one_way(prv.PoissonSubsampledGaussianPRV), one_way(_AddedPatient))
        except (RuntimeError, ValueError):
            return math.inf
