"""The ServerApp: it walks through the plan and adds ciphertexts. It imports no torch and reads no data."""

import json
from collections.abc import Callable
from dataclasses import asdict

from flwr.app import ArrayRecord, ConfigRecord, Context, RecordDict
from flwr.serverapp import Grid, ServerApp

from flwr_cardio.errors import FederationError, SettingsError
from flwr_cardio.federation.attendance import quorum_of
from flwr_cardio.federation.history import History
from flwr_cardio.federation.run_config import run_settings
from flwr_cardio.federation.steps import DECIDE, DESCRIBE, EVALUATE, FINISH, RunProgress, StepLabel
from flwr_cardio.plugin.coordinator import Coordinator, EncryptedSum
from flwr_cardio.plugin.handshake import Membership
from flwr_cardio.plugin.strategy import EncryptedFedAvg
from flwr_cardio.progress import log, progress
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.declaration import Stage
from flwr_cardio.tasks.registry import declare
from flwr_cardio.tasks.relevance import refuse_idle

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    settings = run_settings(context.run_id, context.run_config)
    refuse_idle(settings)
    members = Membership(grid, settings.encryption, settings.paillier_bits, settings.timeout)
    members.found(1, everyone=True)
    sites = len(members.positions)
    if settings.quorum > sites:
        raise SettingsError(f"`quorum` is {settings.quorum}, but there are only {sites} sites. Lower it.")
    if settings.sites not in (0, sites):
        raise SettingsError(
            f"`sites` is {settings.sites}, but Flower runs {sites} nodes, and an app cannot change that. "
            f'Add --federation-config "num-supernodes={settings.sites}" to `flwr run`.'
        )
    # Only now is it known whether `dropout` can take a site away.
    refuse_idle(settings := settings.for_sites(sites))
    log.info("%d sites agreed on a key; encryption: %s", sites, settings.encryption)

    finished = Conductor(settings, members, RunProgress()).run().nodes
    members.end()
    if not members.keepers <= finished:
        raise FederationError("The site that keeps the results failed to write them. Check it, and run again.")
    log.info("The first site wrote the results to %s", settings.out)


class Conductor:
    """Asks the sites for each step of each stage, from wherever `progress` stands."""

    def __init__(
        self,
        settings: Settings,
        members: Membership,
        progress: RunProgress,
        checkpoint: Callable[[Coordinator], None] | None = None,
    ) -> None:
        self._stages, self._progress = declare(settings).stages(), progress
        self._strategy = EncryptedFedAvg(
            min_train_nodes=1,
            min_available_nodes=1,
            quorum=quorum_of(settings, len(members.positions)),
            value_range=settings.value_range,
            replay_missed=True,
        )
        self.coordinator = self._strategy.attach(members, checkpoint)

    def run(self) -> EncryptedSum:
        """Returns the last sum, whose sites have finished."""
        for index, stage in enumerate(self._stages):
            self._run_stage(index, stage)
        self._progress.enter(len(self._stages) - 1, FINISH)
        costs = [[asdict(cost) for cost in self._progress.costs.get(index, ())] for index in range(len(self._stages))]
        return self._collect("query.finish", costs=json.dumps(costs))

    def _run_stage(self, index: int, stage: Stage) -> None:
        if self._progress.enter(index, DESCRIBE):
            self.coordinator.next_model()
            self._collect("query.describe")
        if stage.optional and self._progress.enter(index, DECIDE):
            label = self._collect("query.decide").manifest.label
            if StepLabel.from_bytes(label.encode()).skips_stage:
                log.info("Too few sites have examples for %s, so it is skipped.", stage.name)
                return
        if index == self._progress.stage:
            self.coordinator.take_cost()
            # No rounds of evaluation: those counts ride in the training sum, which saves a round trip.
            title = (stage.title or stage.name).capitalize()
            with progress(f"{title}, {stage.part}: round", stage.rounds) as advance:
                for number in range(1, stage.rounds + 1):
                    advance(self._train(index, number) if self._progress.enter(index, number) else "")
        if self._progress.enter(index, EVALUATE):
            self._collect("evaluate")

    def _train(self, stage: int, number: int) -> str:
        """Returns what to log. Simulated sites release a sum's totals once they have opened it, a round late."""
        coordinator, config = self.coordinator, ConfigRecord({"stage": stage})
        messages = self._strategy.configure_train(number, ArrayRecord(), config, coordinator.membership.grid)
        self._strategy.aggregate_train(number, coordinator.send(messages))
        self._progress.costs.setdefault(stage, []).append(cost := coordinator.take_cost())
        if releases := coordinator.releases:
            return History(releases[max(releases)].totals).summarise(stage)
        return f"{len(coordinator.membership.positions) - cost.absent_sites} sites, {cost.seconds:.1f} s"

    def _collect(self, message_type: str, **config: str) -> EncryptedSum:
        records = RecordDict({"config": ConfigRecord({"stage": self._progress.stage, **config})})
        return self.coordinator.collect(message_type, records)
