"""How much noise a budget needs, and how much budget noise has cost, by Opacus's Rényi accountant."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from opacus.accountants.analysis import rdp
from scipy import optimize

from flwr_cardio.errors import SettingsError

# Opacus's own orders stop at 63, too few for an epsilon of 0.1. Whole orders are much quicker to evaluate.
ORDERS = [1.1, 1.25, 1.5, 1.75, 2.5, *np.unique(np.geomspace(2, 512, 45).round()).tolist()]
NOISE_RANGE = (0.05, 1e6)
# Calibration stops just short of the budget, so that rounding cannot carry a run's last round past it.
MARGIN = 1e-3


@dataclass(frozen=True, kw_only=True)
class Mechanism:
    """Steps of the Poisson-sampled Gaussian mechanism."""

    noise: float
    """The noise's deviation over the clipping norm."""
    rate: float
    steps: int


def epsilon_of(mechanisms: Iterable[Mechanism], *, delta: float) -> float:
    curves = [mechanism.steps * _renyi_curve(mechanism.noise, mechanism.rate) for mechanism in mechanisms]
    if not curves:
        return 0.0
    with warnings.catch_warnings():
        # It advises more orders when the best is the first or the last. The bound holds all the same.
        warnings.simplefilter("ignore", UserWarning)
        return max(0.0, float(rdp.get_privacy_spent(orders=ORDERS, rdp=np.sum(curves, axis=0), delta=delta)[0]))


@cache
def calibrate(steps: tuple[int, ...], *, rate: float, epsilon: float, delta: float) -> Sequence[float]:
    """The noise for each stage of a run, given its steps, such that all get about equal parts of the budget."""

    def noises(log_noise: float) -> list[float]:
        return [math.exp(log_noise) * math.sqrt(count / min(steps)) for count in steps]

    def excess(log_noise: float) -> float:
        stages = (Mechanism(noise=n, rate=rate, steps=count) for n, count in zip(noises(log_noise), steps, strict=True))
        return epsilon_of(stages, delta=delta) - epsilon * (1 - MARGIN)

    least, most = np.log(NOISE_RANGE)
    if excess(most) > 0:
        raise SettingsError(f"No noise reaches an epsilon of {epsilon:g}. Raise `dp.epsilon` or `dp.delta`.")
    return noises(least if excess(least) <= 0 else optimize.brentq(excess, least, most, xtol=MARGIN / 100))


@lru_cache(maxsize=1024)
def _renyi_curve(noise: float, rate: float) -> NDArray[np.float64]:
    return np.asarray(rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=ORDERS))
