"""A run's privacy budget at one site: the noise of each stage, and the charges to the site's ledger."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from flwr_cardio.federation.plan import Stage
from flwr_cardio.privacy.accounting import Mechanism, calibrate, epsilon_of
from flwr_cardio.privacy.ledger import Ledger
from flwr_cardio.settings import Settings


class Budget:
    """Every stage of every fold is charged in full, as if each patient were trained on in all of them."""

    def __init__(self, settings: Settings, stages: Sequence[Stage], site: int) -> None:
        dp = self._dp = settings.dp
        self._stages = stages
        epochs = [(settings.unet if stage.task == "segmentation" else settings.train).epochs for stage in stages]
        steps = [max(1, round(passes / dp.sampling_rate)) for passes in epochs]
        totals = tuple(count * stage.rounds for count, stage in zip(steps, stages, strict=True))
        noises = calibrate(totals, rate=dp.sampling_rate, epsilon=dp.epsilon, delta=dp.delta)
        self._rounds = [Mechanism(noise=n, rate=dp.sampling_rate, steps=s) for n, s in zip(noises, steps, strict=True)]
        self._whole_run = [replace(each, steps=total) for each, total in zip(self._rounds, totals, strict=True)]
        path = Path(dp.ledger, f"site-{site + 1}.sqlite")
        self._ledger = Ledger(path=path, epsilon=dp.budget or dp.epsilon, delta=dp.delta) if dp.ledger else None

    def check(self) -> None:
        if self._ledger:
            self._ledger.check(self._whole_run)

    def charge(self, stage: int, round_: int) -> Mechanism:
        """Pays for one round, and returns what it must run."""
        if self._ledger:
            plan = self._stages[stage]
            self._ledger.charge(self._rounds[stage], f"{plan.task}, {plan.name}, round {round_}")
        return self._rounds[stage]

    def summary(self) -> dict[str, float | bool | None]:
        return {
            "epsilon": epsilon_of(self._whole_run, delta=self._dp.delta),
            "delta": self._dp.delta,
            "epsilon_all_runs": self._ledger.spent() if self._ledger else None,
            "secure": self._dp.secure,
        }
