"""A run's privacy budget at one site: the noise of each stage, and the charges to the site's ledger."""

from collections.abc import Sequence
from dataclasses import replace

from flwr_cardio.federation.stages import Stage
from flwr_cardio.privacy.accounting import Demand, Mechanism, calibrate, epsilon_of
from flwr_cardio.privacy.ledger import Ledger
from flwr_cardio.settings import Settings

# Of the budget, beside 1 for a diagnostic model or a segmenter.
SHARES = {"distribution": 0.05}
CALIBRATION_SHARE = 0.15
# For a site's count of its patients with examples for an optional stage.
COUNT_SHARE = 0.05


class Budget:
    """Every stage of every fold is charged in full, as if each patient were trained on in all of them."""

    def __init__(self, settings: Settings, stages: Sequence[Stage], ledger: Ledger | None = None) -> None:
        dp = self._dp = settings.dp
        self._secret_noise = settings.secret_noise
        self._stages = stages
        steps = [max(1, round(_epochs(settings, stage) / dp.sampling_rate)) for stage in stages]
        trainings = [
            Demand(rate=dp.sampling_rate, steps=count * stage.rounds, share=SHARES.get(stage.task, 1))
            for count, stage in zip(steps, stages, strict=True)
        ]
        calibrations = [Demand(rate=1, steps=1, share=CALIBRATION_SHARE) for stage in stages if stage.calibrates]
        counts = [Demand(rate=1, steps=1, share=COUNT_SHARE) for stage in stages if stage.optional]
        self._whole_run = calibrate((*trainings, *counts, *calibrations), epsilon=dp.epsilon, delta=dp.delta)
        self._rounds = [replace(each, steps=count) for each, count in zip(self._whole_run, steps, strict=False)]
        self._ledger = ledger

    def check(self) -> None:
        if self._ledger:
            self._ledger.check(self._whole_run)

    def charge(self, stage: int, round_: int) -> Mechanism:
        """Pays for one round, and returns what it must run."""
        return self._charge(self._rounds[stage], stage, f"round {round_}")

    def charge_count(self, stage: int) -> Mechanism:
        """All folds' counts get the same noise."""
        assert self._stages[stage].optional
        return self._charge(self._whole_run[len(self._stages)], stage, "count")

    def charge_calibration(self, stage: int) -> Mechanism:
        """All folds' calibrations get the same noise."""
        assert self._stages[stage].calibrates
        return self._charge(self._whole_run[-1], stage, "calibration")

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
            self._ledger.charge(mechanism, f"{plan.task}, {plan.name}, {step}")
        return mechanism


def _epochs(settings: Settings, stage: Stage) -> int:
    return {"segmentation": settings.unet.epochs, "distribution": 1}.get(stage.task, settings.train.epochs)
