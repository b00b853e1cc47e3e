"""How much noise a budget needs, and how much budget noise has cost.

Releases that sample nobody compose to one Gaussian mechanism, whose epsilon is known exactly. With sampling, Opacus's
PRV accountant is the tightest. All figures here are of steps that were fixed in advance; `filter` deals with the rest.
Opacus takes seconds to import, so that waits until it is needed.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np
from scipy import optimize, special

from flwr_cardio.errors import SettingsError

# Opacus's own orders stop at 63, too few for an epsilon of 0.1.
WHOLE_ORDERS = tuple(np.unique(np.geomspace(2, 512, 45).round()).tolist())
# Far slower to evaluate, and of use only for a large epsilon.
LOW_ORDERS = (1.1, 1.25, 1.5, 1.75, 2.5)
NOISE_RANGE = (0.05, 1e6)
# Calibration stops just short of the budget, so that rounding cannot carry a run's last round past it.
MARGIN = 2e-4
# The PRV accountant adds this share of epsilon for its grid. Outside the limits, the grid is too large or too coarse.
PRV_ERROR = 0.01
PRV_EPSILONS = (0.25, 30)
PRV_LEAST_DELTA = 1e-9
PRV_MOST_STEPS = 20_000
# How far under the budget a run may stay, to save evaluations of that accountant.
PRV_SLACK = 8e-4
PRV_TRIES = 6


@dataclass(frozen=True, kw_only=True, order=True)
class Mechanism:
    """Steps of the Poisson-sampled Gaussian mechanism, at one site."""

    noise: float
    """The deviation of the site's own noise, over the clipping norm."""
    rate: float
    steps: int
    sites: int = 1
    """How many sites add such noise to a sum that cannot be opened without all of them."""

    def against(self, colluders: int) -> "Mechanism":
        """As the server and that many hospitals see it, who know their own noise. 0 stands for all other sites."""
        return replace(self, noise=self.noise * math.sqrt(_honest(self.sites, colluders)), sites=1)

    def shared(self, *, sites: int, colluders: int) -> "Mechanism":
        """One site's part of this noise, such that the parts of those who do not collude make up the whole."""
        return replace(self, noise=self.noise / math.sqrt(_honest(sites, colluders)), sites=sites if colluders else 1)


def count_steps(mechanisms: Iterable[Mechanism]) -> Counter[Mechanism]:
    """How often each kind of single step is taken."""
    steps: Counter[Mechanism] = Counter()
    for mechanism in mechanisms:
        steps[replace(mechanism, steps=1)] += mechanism.steps
    return steps


def merged(steps: Counter[Mechanism]) -> tuple[Mechanism, ...]:
    """The same steps give the same tuple, however they were split into rounds."""
    return tuple(replace(step, steps=n) for step, n in sorted(steps.items()) if n)


def epsilon_of(mechanisms: Iterable[Mechanism], *, delta: float, quick: bool = False) -> float:
    """Of a site's own noise. `quick` allows a looser bound."""
    steps = merged(count_steps(replace(mechanism, sites=1) for mechanism in mechanisms))
    if all(each.rate == 1 for each in steps):
        return _gaussian_epsilon(math.sqrt(sum(each.steps / each.noise**2 for each in steps)), delta)
    return renyi_epsilon(steps, delta=delta) if quick else _prv_epsilon(steps, delta)


def renyi_epsilon(mechanisms: Sequence[Mechanism], *, delta: float) -> float:
    """At the best order. Never below `epsilon_of`, and quicker."""

    def best(orders: Sequence[float]) -> tuple[float, float]:
        return min((epsilon_at_order(mechanisms, order=order, delta=delta), order) for order in orders)

    if not any(mechanism.steps for mechanism in mechanisms):
        return 0.0
    epsilon, order = best(WHOLE_ORDERS)
    return epsilon if order > math.ceil(max(LOW_ORDERS)) else min(epsilon, best(LOW_ORDERS)[0])


def epsilon_at_order(mechanisms: Sequence[Mechanism], *, order: float, delta: float) -> float:
    return max(0.0, _renyi_cost(mechanisms, order) + _conversion(order, delta))


def roomiest_order(mechanisms: Sequence[Mechanism], *, epsilon: float, delta: float) -> float:
    """The Rényi order at which these steps can be repeated most often within `epsilon`."""
    room = {order: epsilon - _conversion(order, delta) for order in (*LOW_ORDERS, *WHOLE_ORDERS)}
    repeats = {order: left / _renyi_cost(mechanisms, order) for order, left in room.items() if left > 0}
    return max(repeats, key=repeats.__getitem__, default=max(room))


@dataclass(frozen=True, kw_only=True)
class Demand:
    """A part of a run whose noise is yet to be set."""

    rate: float
    steps: int
    share: float = 1.0
    """Of the budget, relative to the other parts."""


@cache
def calibrate(demands: tuple[Demand, ...], *, epsilon: float, delta: float) -> Sequence[Mechanism]:
    """The noise for each part of a run, such that each gets about its share of the budget."""
    # A part's cost is near rate² x steps / noise².
    sizes = [demand.rate * math.sqrt(demand.steps / demand.share) for demand in demands]

    def mechanisms(log_noise: float) -> list[Mechanism]:
        return [
            Mechanism(noise=math.exp(log_noise) * size / min(sizes), rate=demand.rate, steps=demand.steps)
            for demand, size in zip(demands, sizes, strict=True)
        ]

    goal = epsilon * (1 - MARGIN)
    log_noise = _least_log_noise(lambda at: epsilon_of(mechanisms(at), delta=delta, quick=True), goal)
    return mechanisms(_tightened(lambda at: epsilon_of(mechanisms(at), delta=delta), goal, log_noise))


def _least_log_noise(cost: Callable[[float], float], goal: float) -> float:
    least, most = np.log(NOISE_RANGE).tolist()
    if cost(most) > goal:
        raise SettingsError(f"No noise reaches an epsilon of {goal:.2g}. Raise `dp.epsilon` or `dp.delta`.")
    if cost(least) <= goal:
        return float(least)
    return float(optimize.brentq(lambda at: cost(at) - goal, least, most, xtol=MARGIN / 100))


def _tightened(cost: Callable[[float], float], goal: float, start: float) -> float:
    """A few secant steps down from a logarithm of the noise that is known to suffice."""
    best, here, slope = start, start, -1.15
    for _ in range(PRV_TRIES):
        if cost(best) >= goal * (1 - PRV_SLACK) or best <= math.log(NOISE_RANGE[0]):
            break
        step = math.log(goal * (1 - PRV_SLACK / 2) / cost(here)) / slope
        slope = min(math.log(cost(here + step) / cost(here)) / step, -0.5)
        here += step
        if cost(here) <= goal:
            best = min(best, here)
    return best


def _honest(sites: int, colluders: int) -> int:
    return max(1, sites - colluders) if colluders else 1


def _gaussian_epsilon(mu: float, delta: float) -> float:
    """`mu` is the sensitivity over the noise's deviation."""

    def excess(epsilon: float) -> float:
        second = math.exp(epsilon + special.log_ndtr(-mu / 2 - epsilon / mu))
        return float(special.ndtr(mu / 2 - epsilon / mu) - second - delta)

    if not mu or excess(0) <= 0:
        return 0.0
    return float(optimize.brentq(excess, 0, mu * (mu / 2 - special.ndtri(delta))))


@lru_cache(maxsize=256)
def _prv_epsilon(mechanisms: tuple[Mechanism, ...], delta: float) -> float:
    from flwr_cardio.privacy.prv import Steps, prv_epsilon

    bound, steps = renyi_epsilon(mechanisms, delta=delta), sum(mechanism.steps for mechanism in mechanisms)
    if not PRV_EPSILONS[0] <= bound <= PRV_EPSILONS[1] or delta < PRV_LEAST_DELTA or steps > PRV_MOST_STEPS:
        return bound

    def loosely(history: Sequence[Steps], delta: float) -> float:
        return renyi_epsilon([Mechanism(noise=n, rate=rate, steps=steps) for n, rate, steps in history], delta=delta)

    history = [(each.noise, each.rate, each.steps) for each in mechanisms]
    return min(bound, prv_epsilon(history, delta=delta, error=PRV_ERROR * bound, bound=loosely))


def _conversion(order: float, delta: float) -> float:
    """What a Rényi cost grows by in becoming an epsilon, as in Opacus's `get_privacy_spent`."""
    return math.log1p(-1 / order) - math.log(delta * order) / (order - 1)


def _renyi_cost(mechanisms: Sequence[Mechanism], order: float) -> float:
    return sum(each.steps * _step_cost(each.noise, each.rate, order) for each in mechanisms)


@lru_cache(maxsize=2**15)
def _step_cost(noise: float, rate: float, order: float) -> float:
    if rate == 1:
        return order / (2 * noise**2)
    from opacus.accountants.analysis import rdp

    return float(rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=order))
