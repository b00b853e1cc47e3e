"""A run's privacy budget at one site: the noise of each release, and the charges to the site's ledger."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from flwr_cardio.crypto.sum.packing import unit_place
from flwr_cardio.errors import SettingsError
from flwr_cardio.federation.attendance import quorum_of
from flwr_cardio.privacy.accounting import Demand, Mechanism, calibrate, epsilon_of
from flwr_cardio.privacy.ledger import Ledger
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.declaration import Stage

# Of the budget, for a site's count of its patients with examples for an optional stage.
COUNT_SHARE = 0.05
# The encrypted sum adds whole parts and fractions apart. With this much noise, in whole parts, a site's fraction is
# uniform to within 0.5%, so the two totals tell no more than their sum.
LEAST_SHARED_NOISE = 0.55

Release = Literal["training", "statistics", "count", "calibration"]


class Budget:
    """Every stage of every fold is charged in full, as if each patient were trained on in all of them."""

    def __init__(self, settings: Settings, stages: Sequence[Stage], ledger: Ledger | None, *, sites: int) -> None:
        dp = self._dp = settings.dp
        self._secret_noise, self._stages, self._ledger = settings.secret_noise, stages, ledger
        if dp.colluders and not dp.colluders + 1 < sites == quorum_of(settings, sites):
            raise SettingsError(
                f"With `dp.colluders={dp.colluders}`, sharing the noise needs at least {dp.colluders + 2} sites, and "
                "all of them in every sum. Lower it, or leave it out, or leave out `quorum` and `dropout`."
            )
        demands = {(n, release): demand for n, stage in enumerate(stages) for release, demand in self._demands(stage)}
        whole = calibrate(tuple(demands.values()), epsilon=dp.epsilon, delta=dp.delta)
        self._mechanisms = {
            (n, release): self._own_part(mechanism, stages[n], release, sites)
            for (n, release), mechanism in zip(demands, whole, strict=True)
        }

    def check(self) -> None:
        if self._ledger:
            self._ledger.check(list(self._mechanisms.values()))

    def charge(self, stage: int, round_: int) -> Mechanism:
        """Pays for one round, and returns what it must run."""
        mechanism = replace(self._mechanisms[stage, "training"], steps=self._steps(self._stages[stage]))
        return self._charge(mechanism, self._purpose(stage, f"round {round_}"))

    def charge_once(self, stage: int, release: Release) -> Mechanism:
        """Pays for any other release."""
        plan, purpose = self._stages[stage], self._purpose(stage, release)
        if release != "calibration" or not plan.calibrates_beside:
            return self._charge(self._mechanisms[stage, release], purpose)
        other = [(each.name, each.fold) for each in self._stages].index((plan.calibrates_beside, plan.fold))
        return self._charge(self._mechanisms[other, "statistics"], purpose, self._purpose(other, "statistics"))

    def summary(self) -> dict[str, float | bool | None]:
        """`epsilon` holds against `colluders` hospitals and the server, and `epsilon_against_all` against everyone."""
        dp, ledger = self._dp, self._ledger

        def spent(colluders: int) -> float:
            return epsilon_of((each.against(colluders) for each in self._mechanisms.values()), delta=dp.delta)

        return {
            "epsilon": spent(dp.colluders),
            "epsilon_against_all": spent(0),
            "colluders": dp.colluders or None,
            "delta": dp.delta,
            "epsilon_all_runs": ledger.spent(dp.colluders) if ledger else None,
            "epsilon_all_runs_against_all": ledger.spent(0) if ledger else None,
            "secure": self._secret_noise,
        }

    def _demands(self, stage: Stage) -> list[tuple[Release, Demand]]:
        training = Demand(rate=self._dp.sampling_rate, steps=self._steps(stage) * stage.rounds, share=stage.share)
        shares: dict[Release, float] = {
            "statistics": 0 if stage.rounds else stage.share,
            "count": COUNT_SHARE * stage.optional,
            "calibration": 0 if stage.calibrates_beside else stage.calibration_share,
        }
        demands = [(release, Demand(rate=1, steps=1, share=share)) for release, share in shares.items() if share]
        return [("training", training), *demands] if stage.rounds else demands

    def _own_part(self, whole: Mechanism, stage: Stage, release: Release, sites: int) -> Mechanism:
        part = whole.shared(sites=sites, colluders=self._colluders(stage))
        least = 0 if release == "training" else min(whole.noise, LEAST_SHARED_NOISE * unit_place(sites))
        return replace(part, noise=max(part.noise, least))

    def _colluders(self, stage: Stage) -> int:
        """A site may sit out an optional stage, so nobody can count on its noise there."""
        return 0 if stage.optional else self._dp.colluders

    def _steps(self, stage: Stage) -> int:
        """In a round. A second step would start from a model that only this site's part of the noise protects."""
        return 1 if self._colluders(stage) else max(1, round(stage.epochs / self._dp.sampling_rate))

    def _purpose(self, stage: int, step: str) -> str:
        return f"{self._stages[stage].name}, {self._stages[stage].part}, {step}"

    def _charge(self, mechanism: Mechanism, purpose: str, beside: str = "") -> Mechanism:
        if self._ledger:
            self._ledger.charge(mechanism, purpose, beside=beside, planned=list(self._mechanisms.values()))
        return mechanism
