"""The coordinator's calls to its own SuperLink: starting, following and stopping a run, and who is connected."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import httpx

from flwr_cardio.deployment.coordinator import roll_call
from flwr_cardio.deployment.coordinator.checkpoint import INDEX
from flwr_cardio.deployment.coordinator.drafting import typed_like
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder
from flwr_cardio.deployment.coordinator.server_app import ServerRecord, recorded_runs
from flwr_cardio.deployment.plan import PLAN, RESUME, Plan
from flwr_cardio.deployment.readiness import Readiness
from flwr_cardio.errors import DeploymentError, FederationError, SettingsError, UnapprovedRunError
from flwr_cardio.progress import log
from flwr_cardio.runtime.bundle import thin_app
from flwr_cardio.runtime.flower_internals import Control
from flwr_cardio.runtime.processes import START_SECONDS
from flwr_cardio.runtime.superlink import control_at, follow
from flwr_cardio.settings import Settings, Value, parse_settings

# Time for a `consortium start` that was launched a moment ago to take its lock.
GRACE_SECONDS = 10


@dataclass(frozen=True)
class ConsortiumStatus:
    address: str
    started: bool
    plan: str | None
    sites: list[dict[str, Any]]
    runs: list[dict[str, Any]]


@contextmanager
def connected(folder: ConsortiumFolder) -> Iterator[Control]:
    """Waits for a service that is still starting."""
    began = time.monotonic()
    while not ((started := folder.is_started()) and folder.link_file.exists()):
        if time.monotonic() > began + (START_SECONDS if started else GRACE_SECONDS):
            raise DeploymentError(f"The server is not running. Start it: flwr-cardio consortium start {folder.path}")
        time.sleep(0.2)
    try:
        with control_at(folder.link().port, folder.authority_file.read_bytes()) as control:
            yield control
    except httpx.HTTPError as error:
        raise FederationError(f"The server stopped answering ({error}). Start it again.") from error


def run_study(folder: ConsortiumFolder, settings: Mapping[str, Any], *, resume: bool) -> ServerRecord | None:
    current = _current_plan(folder)
    config = _run_config(current, settings, _resumable(folder, current) if resume else None)
    with connected(folder) as control:
        _refuse_if_busy(control)
        if offline := _offline(folder, current, control):
            log.info("Not connected yet: %s.", offline)
        run_id = control.start(folder.app(current), config)
        name = str(config.get(RESUME) or run_id)
        try:
            follow(control, run_id, folder.link().nodes, every_line=current.own_app)
        except BaseException as error:
            if (folder.runs / name / INDEX).exists():
                log.info("The run is saved. To go on with it: flwr-cardio consortium run %s --resume", folder.path)
            if isinstance(error, KeyboardInterrupt):
                control.stop(run_id)
                raise FederationError("The run was stopped.") from None
            if isinstance(error, FederationError) and (offline := _offline(folder, current, control)):
                raise FederationError(f"{error} Offline: {offline}.") from None
            raise
    if current.own_app:
        return None
    record = next(record for record in recorded_runs(folder) if record.name == name)
    if missed := [member.name for member in current.members if member.name not in record.finished_at]:
        log.warning("Without the model: %s. When they are back, `--resume` brings it to them.", ", ".join(missed))
    return record


def check_sites(folder: ConsortiumFolder, timeout: float) -> dict[str, Readiness]:
    _current_plan(folder)
    timeout = parse_settings({"timeout": timeout}).timeout
    with connected(folder) as control:
        _refuse_if_busy(control)
        run_id = control.start(thin_app(roll_call.__name__), {"timeout": timeout})
        try:
            follow(control, run_id, folder.link().nodes)
        except KeyboardInterrupt:
            control.stop(run_id)
            raise
    return {site: Readiness[code] for site, code in json.loads(folder.readiness_file.read_bytes()).items()}


def status_of(folder: ConsortiumFolder) -> ConsortiumStatus:
    roster, current = folder.roster(), folder.plan() if folder.plan_file.exists() else None
    online: set[str] = set()
    active: list[int] = []
    if started := folder.is_started():
        with connected(folder) as control:
            nodes, active = control.online(), control.active_runs()
        online = {name for name, node in folder.link().nodes.items() if node in nodes}
    planned = current.members if current else ()
    sites = [
        {"name": member.name, "fingerprint": member.fingerprint, "in_plan": member in planned}
        | {"online": member.name in online}
        for member in roster.members
    ]
    runs = [
        record.model_dump(exclude={"format", "config", "flower_run"})
        | {"state": "running" if record.flower_run in active else "finished" if record.finished_at else "failed"}
        for record in recorded_runs(folder)
    ]
    return ConsortiumStatus(roster.address, started, current.fingerprint if current else None, sites, runs)


def _current_plan(folder: ConsortiumFolder) -> Plan:
    current, members = folder.plan(), folder.roster().members
    if gone := [member.name for member in current.members if member not in members]:
        raise DeploymentError(f"The plan lists {', '.join(gone)} as it no longer is. Run `consortium plan` again.")
    current.check()
    return current


def _refuse_if_busy(control: Control) -> None:
    if active := control.active_runs():
        raise DeploymentError(f"Run {active[0]} is going on. Wait for it, or end it with `consortium stop`.")


def _offline(folder: ConsortiumFolder, current: Plan, control: Control) -> str:
    nodes, online = folder.link().nodes, control.online()
    return ", ".join(member.name for member in current.members if nodes.get(member.name) not in online)


def _resumable(folder: ConsortiumFolder, current: Plan) -> ServerRecord:
    if current.own_app:
        raise DeploymentError("A run of your own app cannot be resumed. Start a new one.")
    runs = recorded_runs(folder)
    saved = next((record for record in reversed(runs) if (folder.runs / record.name / INDEX).exists()), None)
    if saved is None or saved.plan != current.fingerprint:
        raise DeploymentError("No run of this plan has come far enough to be resumed. Leave out `--resume`.")
    # The success of an earlier run must not pass for that of the one which failed.
    if saved != runs[-1] and len(saved.finished_at) == len(current.members):
        raise DeploymentError(f"Run {runs[-1].name} failed before it had anything to save. Leave out `--resume`.")
    return saved


def _run_config(current: Plan, changes: Mapping[str, Any], resumed: ServerRecord | None) -> dict[str, Value]:
    """Sites would refuse anything else, but could not say why."""
    base = resumed.config if resumed else current.settings
    if not current.own_app:
        base = {"timeout": Settings().timeout, **base}
    if resumed and set(changes) - {"timeout"}:
        raise SettingsError("A resumed run keeps its settings. Only `timeout` can change.")
    config = base | typed_like(changes, base)
    try:
        current.choices(config)
    except UnapprovedRunError as error:
        raise FederationError(f"{error} For that, write a new plan and have the sites approve it.") from error
    if current.own_app:
        return config
    parse_settings(config)
    return config | {PLAN: current.fingerprint, RESUME: resumed.name if resumed else ""}
