"""The ServerApp: it walks through the plan and adds ciphertexts. It imports no torch and reads no data."""

import json
from collections.abc import Callable
from dataclasses import asdict

from flwr.app import ArrayRecord, ConfigRecord, Context, MessageType
from flwr.serverapp import Grid, ServerApp

from flwr_cardio.errors import FederationError, SettingsError
from flwr_cardio.federation.dropout import quorum_of
from flwr_cardio.federation.history import History
from flwr_cardio.federation.stages import SKIP, run_settings
from flwr_cardio.plugin.coordinator import Coordinator, Total
from flwr_cardio.plugin.protocol import DECIDE, DESCRIBE, EVALUATE, FINISH
from flwr_cardio.plugin.strategy import EncryptedFedAvg
from flwr_cardio.progress import log, progress
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.declaration import Stage
from flwr_cardio.tasks.registry import declare
from flwr_cardio.tasks.relevance import refuse_idle

Note = Callable[[Coordinator], str]
"""What to log beside a finished round."""

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    settings = run_settings(context.run_id, context.run_config)
    refuse_idle(settings)
    strategy = strategy_for(settings)
    coordinator = strategy.connect(grid, settings.timeout, everyone=True)
    sites = len(coordinator.membership.positions)
    if settings.quorum > sites:
        raise SettingsError(f"`quorum` is {settings.quorum}, but there are only {sites} sites. Lower it.")
    coordinator.wanted_quorum = quorum_of(settings, sites)
    if settings.sites not in (0, sites):
        raise SettingsError(
            f"`sites` is {settings.sites}, but Flower runs {sites} nodes, and an app cannot change that. "
            f'Add --federation-config "num-supernodes={settings.sites}" to `flwr run`.'
        )
    # Only now is it known whether `dropout` can take a site away.
    refuse_idle(settings.replace({"sites": sites}))
    log.info("%d sites agreed on a key; encryption: %s", sites, settings.encryption)

    if not coordinator.membership.keepers <= follow_plan(strategy, grid, settings, _latest_totals).nodes:
        raise FederationError("The site that keeps the results failed to write them. Check it, and run again.")
    log.info("The first site wrote the model, report.html and metrics.json to %s", settings.out)


def strategy_for(settings: Settings) -> EncryptedFedAvg:
    return EncryptedFedAvg(
        min_train_nodes=1,
        min_evaluate_nodes=1,
        min_available_nodes=1,
        encryption=settings.encryption,
        paillier_bits=settings.paillier_bits,
        value_range=settings.value_range,
        replay_missed=True,
    )


def follow_plan(strategy: EncryptedFedAvg, grid: Grid, settings: Settings, note: Note) -> Total:
    """From wherever the coordinator's course stands. Returns the last sum, whose sites have finished."""
    course, stages = strategy.connect(grid).course, declare(settings).stages()
    for index, stage in enumerate(stages):
        if index >= course.stage:
            _train(strategy, grid, index, stage, note)
    course.enter(len(stages) - 1, FINISH)
    costs = json.dumps([[asdict(cost) for cost in course.costs.get(index, ())] for index in range(len(stages))])
    return strategy.collect(grid, f"{MessageType.QUERY}.finish", ConfigRecord({"stage": course.stage, "costs": costs}))


def _train(strategy: EncryptedFedAvg, grid: Grid, index: int, stage: Stage, note: Note) -> None:
    coordinator, config = strategy.connect(grid), ConfigRecord({"stage": index})
    course = coordinator.course
    if course.enter(index, DESCRIBE):
        coordinator.census, coordinator.earlier_models, course.idle = None, [], set()
        strategy.collect(grid, f"{MessageType.QUERY}.describe", config)
    if stage.optional and course.enter(index, DECIDE):
        verdict = strategy.collect(grid, f"{MessageType.QUERY}.decide", config)
        if any(entry.name.endswith(SKIP) for entry in verdict.layout.entries):
            log.info("Too few sites have examples for %s, so it is skipped.", stage.name)
            return
    coordinator.take_cost()
    costs = course.costs.setdefault(index, [])
    with progress(f"{stage.name.capitalize()}, {stage.part}: round", stage.rounds) as advance:
        # No rounds of evaluation: those counts ride in the training sum, which saves a round trip.
        for number in range(1, stage.rounds + 1):
            if not course.enter(index, number):
                advance("")
                continue
            messages = strategy.configure_train(number, ArrayRecord(), config, grid)
            strategy.aggregate_train(number, coordinator.send(messages))
            costs.append(coordinator.take_cost())
            if number == stage.rounds and coordinator.model:
                # A site that is away now needs this stage's model whenever it returns.
                coordinator.kept.append(coordinator.model)
            advance(note(coordinator))
    if course.enter(index, EVALUATE):
        strategy.collect(grid, MessageType.EVALUATE, config)


def _latest_totals(coordinator: Coordinator) -> str:
    """Simulated sites release each sum's pooled totals once they have opened it, so these lag the round."""
    releases = coordinator.releases
    return History(releases[max(releases)].totals).summarise(coordinator.course.stage) if releases else ""
