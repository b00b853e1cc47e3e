"""Whether a budget admits one more charge, when any charge may have been chosen by the results of earlier ones.

Rényi costs add up under such choices only at an order that was fixed beforehand (Feldman and Zrnic, 2021). Taking the
best order, or the tightest accountant, once the charges are known would prove nothing. The first run is planned before
the site has released anything, so it alone may settle how all are counted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from flwr_cardio.privacy.accounting import Mechanism, count_steps, epsilon_at_order, epsilon_of, merged, roomiest_order


class Limit(NamedTuple):
    epsilon: float
    delta: float
    colluders: int

    def view(self, mechanisms: Sequence[Mechanism]) -> list[Mechanism]:
        """As those see them against whom the limit holds."""
        return [mechanism.against(self.colluders) for mechanism in mechanisms]


@dataclass(frozen=True)
class PrivacyFilter:
    order: float
    reserved: tuple[Mechanism, ...] = ()
    """A first run that only the tight accountant admits. It counts in full however early it stops, because that
    accountant does not allow for a choice between finishing it and starting another."""

    @classmethod
    def for_first_run(cls, planned: Sequence[Mechanism], limit: Limit) -> Self:
        order = roomiest_order(limit.view(planned), epsilon=limit.epsilon, delta=limit.delta)
        fits = cls(order).epsilon(planned, limit) <= limit.epsilon
        return cls(order, () if fits else merged(count_steps(planned)))

    def counted(self, charges: Sequence[Mechanism]) -> tuple[Mechanism, ...]:
        """The charges, and what is left of the reserved run."""
        return merged(count_steps(charges) | count_steps(self.reserved))

    def epsilon(self, charges: Sequence[Mechanism], limit: Limit) -> float:
        """The figure that must stay within the limit."""
        counted = self.counted(charges)
        if counted == self.reserved:
            return epsilon_of(limit.view(counted), delta=limit.delta)
        return epsilon_at_order(limit.view(counted), order=self.order, delta=limit.delta)
