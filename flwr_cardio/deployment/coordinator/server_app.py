"""The ServerApp of a consortium: the same course as in simulation, with a roster, checkpoints and resumption."""

import os
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal, cast

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.deployment import documents
from flwr_cardio.deployment.coordinator.checkpoint import INDEX, read_checkpoint, write_checkpoint
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder
from flwr_cardio.deployment.plan import PLAN, RESUME
from flwr_cardio.errors import DeploymentError
from flwr_cardio.federation.server_app import Conductor
from flwr_cardio.federation.steps import RunProgress
from flwr_cardio.plugin.handshake import Membership
from flwr_cardio.progress import log
from flwr_cardio.runtime.flower_internals import EagerGrid
from flwr_cardio.settings import Value, parse_settings

RECORD = "run.json"

app = ServerApp()


class ServerRecord(WireModel):
    """What the coordinator keeps of a run, beside its checkpoint."""

    format: Literal[1] = 1
    name: str
    started: str
    plan: str
    config: dict[str, Value]
    flower_run: int = 0
    """The id under which it last ran, which is new each time it is resumed."""
    finished_at: tuple[str, ...] = ()
    """The sites that hold the model."""
    scores: dict[str, float] | None = None
    """Pooled, if every site's policy releases them."""


def recorded_runs(folder: ConsortiumFolder) -> list[ServerRecord]:
    """Oldest first."""
    records = (documents.read(path, ServerRecord, "the record of a run") for path in folder.runs.glob(f"*/{RECORD}"))
    return sorted(records, key=lambda record: record.started)


@app.main()
def main(grid: Grid, context: Context) -> None:
    if ConsortiumFolder.VARIABLE not in os.environ:
        raise DeploymentError("This app runs only on a SuperLink that `flwr-cardio consortium start` started.")
    folder = ConsortiumFolder.open(Path(os.environ[ConsortiumFolder.VARIABLE]))
    conduct(folder, cast(Grid, EagerGrid(grid)), context)


def conduct(folder: ConsortiumFolder, grid: Grid, context: Context) -> None:
    plan, nodes, config = folder.plan(), folder.link().nodes, dict(context.run_config)
    name = str(int(config.pop(RESUME) or context.run_id))
    config.pop(PLAN, None)
    settings, run = parse_settings(config), folder.runs / name
    record = _record_start(run, plan.fingerprint, config, context.run_id)
    members = Membership(grid, settings.encryption, settings.paillier_bits, settings.timeout)
    saved, sums = read_checkpoint(run) if (run / INDEX).exists() else (None, [])
    if saved:
        node_of = {member.identity: nodes[member.name] for member in plan.members}
        members.restore(saved.agreement, [node_of[card.identity] for card in saved.agreement.terms.members])
        log.info("Resuming run %s at sum %d, once the sites are back.", name, saved.coordinator.number)
        members.present(len(plan.members))
    else:
        log.info("Run %s is waiting for %d sites.", name, len(plan.members))
        members.found(max(1, settings.quorum), roster=len(plan.members))
        log.info("%d sites agreed on a key; encryption: %s", len(members.positions), settings.encryption)

    if len(record.finished_at) == len(plan.members):
        members.end()
        return
    progress = saved.progress if saved else RunProgress()
    conductor = Conductor(settings, members, progress, partial(write_checkpoint, run, progress))
    if saved:
        conductor.coordinator.restore(saved.coordinator, sums)
    last = conductor.run()
    if plan.releases_totals and record.scores is None:
        conductor.coordinator.conclude()
    release = conductor.coordinator.releases.get(last.number)
    finished = {*record.finished_at, *(site for site, node in nodes.items() if node in last.nodes)}
    outcome = {"finished_at": tuple(sorted(finished)), "scores": release.metrics if release else record.scores}
    documents.write(run / RECORD, record.model_copy(update=outcome))
    # Until every site has the model, the keys must stay, or `--resume` could not bring it to the rest.
    if len(finished) == len(plan.members):
        members.end()


def _record_start(run: Path, plan: str, config: dict[str, Value], flower_run: int) -> ServerRecord:
    """Before any site is asked, so that a run which fails at once is on record too."""
    if (run / RECORD).exists():
        record = documents.read(run / RECORD, ServerRecord, "the record of a run")
    else:
        record = ServerRecord(name=run.name, started=datetime.now(UTC).isoformat(), plan=plan, config=config)
    record = record.model_copy(update={"flower_run": flower_run})
    documents.write(run / RECORD, record)
    return record
