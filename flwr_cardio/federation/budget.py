"""A run's privacy budget at one site: the noise of each stage, and the charges to the site's ledger."""

from collections.abc import Sequence
from dataclasses import replace

from flwr_cardio.privacy.accounting import Demand, Mechanism, calibrate, epsilon_of
from flwr_cardio.privacy.ledger import Ledger
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.declaration import Stage

# Of the budget, for a site's count of its patients with examples for an optional stage.
COUNT_SHARE = 0.05


class Budget:
    """Every stage of every fold is charged in full, as if each patient were trained on in all of them."""

    def __init__(self, settings: Settings, stages: Sequence[Stage], ledger: Ledger | None = None) -> None:
        dp = self._dp = settings.dp
        self._secret_noise = settings.secret_noise
        self._stages = stages
        self._steps = [max(1, round(stage.epochs / dp.sampling_rate)) for stage in stages]
        demands = {
            (n, "training"): Demand(rate=dp.sampling_rate, steps=self._steps[n] * stage.rounds, share=stage.share)
            for n, stage in enumerate(stages)
            if stage.rounds
        }
        shares = {
            **{(n, "count"): COUNT_SHARE for n, stage in enumerate(stages) if stage.optional},
            **{(n, "calibration"): stage.calibration_share for n, stage in enumerate(stages)},
            **{(n, "statistics"): stage.share for n, stage in enumerate(stages) if not stage.rounds},
        }
        demands |= {release: Demand(rate=1, steps=1, share=share) for release, share in shares.items() if share}
        self._whole_run = calibrate(tuple(demands.values()), epsilon=dp.epsilon, delta=dp.delta)
        self._mechanisms = dict(zip(demands, self._whole_run, strict=True))
        self._ledger = ledger

    def check(self) -> None:
        if self._ledger:
            self._ledger.check(self._whole_run)

    def charge(self, stage: int, round_: int) -> Mechanism:
        """Pays for one round, and returns what it must run."""
        mechanism = replace(self._mechanisms[stage, "training"], steps=self._steps[stage])
        return self._charge(mechanism, stage, f"round {round_}")

    def charge_once(self, stage: int, release: str) -> Mechanism:
        """Pays for a stage's `count`, `calibration` or `statistics`."""
        return self._charge(self._mechanisms[stage, release], stage, release)

    def summary(self) -> dict[str, float | bool | None]:
        return {
            "epsilon": epsilon_of(self._whole_run, delta=self._dp.delta),
            "delta": self._dp.delta,
            "epsilon_all_runs": self._ledger.spent() if self._ledger else None,
            "secure": self._secret_noise,
        }

    def _charge(self, mechanism: Mechanism, stage: int, step: str) -> Mechanism:
        if self._ledger:
            plan = self._stages[stage]
            self._ledger.charge(mechanism, f"{plan.name}, {plan.part}, {step}")
        return mechanism
