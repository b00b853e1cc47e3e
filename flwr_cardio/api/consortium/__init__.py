"""What a coordinator does: keep the roster, write the plan, serve the sites and run the study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError

from flwr_cardio.deployment import documents, systemd
from flwr_cardio.deployment.apps import bundle, hash_of, thin_app
from flwr_cardio.deployment.certificates import new_authority
from flwr_cardio.deployment.coordinator.control import connected
from flwr_cardio.deployment.coordinator.drafting import Ranges, draft_own_app, draft_study, typed_like
from flwr_cardio.deployment.coordinator.hub import issue_certificate, run_hub
from flwr_cardio.deployment.coordinator.proxy import find_caddy, listening_point
from flwr_cardio.deployment.coordinator.server_app import ServerRecord, recorded_runs
from flwr_cardio.deployment.folders import Charter, ConsortiumFolder
from flwr_cardio.deployment.plan import RESUME, RETIRED_UNET, Plan, plannable
from flwr_cardio.deployment.roster import NAME_RULE, Member, check_roster, is_member
from flwr_cardio.errors import DeploymentError, FederationError, SettingsError, UnapprovedRunError
from flwr_cardio.plugin.checkpoint import INDEX
from flwr_cardio.progress import log
from flwr_cardio.settings import Settings, Value, parse_settings

STUDY_FIELDS = ("own_app", "classes", "table", "settings", "ranges")


@dataclass(frozen=True)
class Status:
    address: str
    started: bool
    plan: str | None
    sites: list[dict[str, Any]]
    runs: list[dict[str, Any]]


def init(path: Path, name: str, address: str) -> None:
    """`name` is the organisation that runs the server, and `address` the HOST:PORT at which sites reach it."""
    try:
        charter = Charter(coordinator=name.strip(), address=address.strip().removeprefix("https://").rstrip("/"))
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("coordinator",):
            raise DeploymentError(NAME_RULE) from error
        charter = None
    if charter is None or charter.port >= 2**16 or charter.host in ("0.0.0.0", "::"):
        raise DeploymentError(f"Sites cannot dial `{address}`. Give HOST:PORT, such as fl.example.org:8443.")
    folder, (authority, key) = ConsortiumFolder.create(path), new_authority()
    documents.save(folder.authority_key_file, key)
    documents.save(folder.authority_file, authority)
    issue_certificate(folder, charter.host)
    documents.write(folder.charter_file, charter)


def add(path: Path, requests: Sequence[Path], *, replace: bool = False, coordinator: bool = False) -> list[Member]:
    """`replace` takes a member's new keys or policy. `coordinator` says that the site also runs the server."""
    folder = ConsortiumFolder.open(path)
    charter = folder.charter()
    if coordinator and len(requests) != 1:
        raise DeploymentError("Only one site can be the coordinator. Add it by itself.")
    members = {member.name.casefold(): member for member in charter.members}
    added = [documents.read(file, Member, "the request.json that `site init` wrote") for file in requests]
    for member in added:
        if members.setdefault(member.name.casefold(), member) != member and not replace:
            raise DeploymentError(
                f"{member.name} is on the roster with other keys or demands. Confirm, and `--replace`."
            )
        members[member.name.casefold()] = member
    _amend(folder, added[0].name if coordinator else charter.coordinator, list(members.values()))
    return added


def remove(path: Path, name: str) -> None:
    """A running server shuts the site out at once."""
    folder = ConsortiumFolder.open(path)
    charter = folder.charter()
    if not is_member(name, charter.members):
        raise DeploymentError(f"No member is called {name}. There are: {', '.join(m.name for m in charter.members)}.")
    _amend(folder, charter.coordinator, [m for m in charter.members if m.name.casefold() != name.casefold()])


def plan(
    path: Path,
    settings: Mapping[str, Any] | None = None,
    classes: Sequence[str] = (),
    ranges: Ranges | None = None,
    app: Path | None = None,
) -> Plan:
    """Writes plan.json for the sites to approve. With no study given, it is the last one, for today's roster."""
    folder, settings, ranges = ConsortiumFolder.open(path), settings or {}, dict(ranges or {})
    charter = folder.charter()
    sites = len(charter.members)
    if sites < 2:
        raise DeploymentError("A plan needs its sites. Add their requests with `flwr-cardio consortium add` first.")
    if app and classes:
        raise SettingsError("`--classes` is for the built-in tasks. Leave it out with `--app`.")
    if settings or classes or ranges or app or not folder.plan_file.exists():
        fab = bundle(app) if app else thin_app()
        study = draft_own_app(fab, settings, sites) if app else draft_study(settings, classes, ranges, sites)
        study |= {
            "app": hash_of(fab),
            "ranges": {key: (float(low), float(high)) for key, (low, high) in ranges.items()},
        }
    else:
        last = folder.plan()
        fab = _app_of(folder, last) if last.own_app else thin_app()
        quorum = sites if last.quorum == len(last.members) else min(last.quorum, sites)
        study = {name: getattr(last, name) for name in STUDY_FIELDS} | {"app": hash_of(fab), "quorum": quorum}
        if not last.own_app:
            if last.format == 1 and last.settings["segmenter"] == "unet":
                raise DeploymentError(RETIRED_UNET)
            study["settings"] = plannable(parse_settings(last.study_settings | {"quorum": quorum}))
    shared = {name: getattr(charter, name) for name in ("coordinator", "address", "members")}
    drafted = Plan(**shared, **study, authority=folder.authority_file.read_text("ascii"))
    drafted.check()
    documents.save(folder.app_file, fab)
    documents.write(folder.plan_file, drafted)
    return folder.plan()


def start(path: Path, listen: str = "") -> NoReturn:
    """Serves until it is interrupted. `listen` is HOST:PORT, where that differs from what the sites dial."""
    run_hub(ConsortiumFolder.open(path), listen)


def run(path: Path, settings: Mapping[str, Any] | None = None, *, resume: bool = False) -> ServerRecord | None:
    """Raises if the run fails. There is no record of a run of the consortium's own app."""
    folder = ConsortiumFolder.open(path)
    current, members = folder.plan(), folder.charter().members
    if gone := [member.name for member in current.members if member not in members]:
        raise DeploymentError(f"The plan lists {', '.join(gone)} as it no longer is. Run `consortium plan` again.")
    config = _run_config(current, settings or {}, _resumable(folder, current) if resume else None)
    with connected(folder) as control:
        if active := control.active_runs():
            raise DeploymentError(f"Run {active[0]} is going on. Wait for it, or end it with `consortium stop`.")
        run_id = control.start(_app_of(folder, current), config)
        name = str(config.get(RESUME) or run_id)
        try:
            control.follow(run_id, every_line=current.own_app)
        except BaseException:
            if (folder.runs / name / INDEX).exists():
                log.info("The run is saved. To go on with it: flwr-cardio consortium run %s --resume", folder.path)
            raise
    if current.own_app:
        return None
    record = next(record for record in recorded_runs(folder) if record.name == name)
    if missed := [member.name for member in current.members if member.name not in record.finished_at]:
        log.warning("Without the model: %s. When they are back, `--resume` brings it to them.", ", ".join(missed))
    return record


def stop(path: Path) -> list[int]:
    """Ends any run that is going on, and returns their ids. It can be resumed."""
    with connected(ConsortiumFolder.open(path)) as control:
        for run_id in (active := control.active_runs()):
            control.stop(run_id)
    return active


def status(path: Path) -> Status:
    folder = ConsortiumFolder.open(path)
    charter, current = folder.charter(), folder.plan() if folder.plan_file.exists() else None
    online: set[str] = set()
    if started := folder.is_started():
        with connected(folder) as control:
            online = control.online()
    planned = current.members if current else ()
    sites = [
        {"name": member.name, "fingerprint": member.fingerprint, "in_plan": member in planned}
        | {"online": member.name in online}
        for member in charter.members
    ]
    runs = [record.model_dump(exclude={"format", "config"}) for record in recorded_runs(folder)]
    return Status(charter.address, started, current.fingerprint if current else None, sites, runs)


def unit(path: Path, listen: str = "") -> str:
    folder = ConsortiumFolder.open(path)
    _, port = listening_point(folder.charter(), listen)
    options = ["--listen", listen] if listen else []
    return systemd.unit("consortium", folder.path, *options, path=str(Path(find_caddy()).parent), low_port=port < 1024)


def _amend(folder: ConsortiumFolder, coordinator: str, members: Sequence[Member]) -> None:
    check_roster(members, coordinator)
    ordered = tuple(sorted(members, key=lambda member: member.name.casefold()))
    charter = folder.charter().model_copy(update={"coordinator": coordinator, "members": ordered})
    documents.write(folder.charter_file, charter)
    if folder.plan_file.exists() and folder.plan().members != ordered:
        log.warning("The roster differs from the plan's. Run `consortium plan`, and have every site approve it.")


def _app_of(folder: ConsortiumFolder, current: Plan) -> bytes:
    if hash_of(fab := bundle(folder.app_file)) != current.app:
        raise DeploymentError(f"{folder.app_file} is not the plan's app. Write the plan again, with its settings.")
    return fab


def _resumable(folder: ConsortiumFolder, current: Plan) -> ServerRecord:
    if current.own_app:
        raise DeploymentError("A run of your own app cannot be resumed. Start a new one.")
    runs = [record for record in recorded_runs(folder) if (folder.runs / record.name / INDEX).exists()]
    if not runs or runs[-1].plan != current.fingerprint:
        raise DeploymentError("No run of this plan has come far enough to be resumed. Leave out `--resume`.")
    return runs[-1]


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
    if not current.own_app:
        parse_settings(config)
    return config | ({RESUME: resumed.name} if resumed else {})
