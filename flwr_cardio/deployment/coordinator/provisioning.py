"""Making a consortium's folder, and changing its roster."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from flwr_cardio.deployment import documents
from flwr_cardio.deployment.certificates import new_authority
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder, Roster
from flwr_cardio.deployment.coordinator.server import issue_certificate
from flwr_cardio.deployment.roster import NAME_RULE, RosterEntry, check_roster, is_member
from flwr_cardio.errors import DeploymentError
from flwr_cardio.progress import log


def init(path: Path, name: str, address: str) -> None:
    try:
        roster = Roster(coordinator=name.strip(), address=address.strip().removeprefix("https://").rstrip("/"))
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("coordinator",):
            raise DeploymentError(NAME_RULE) from error
        roster = None
    if roster is None or roster.port >= 2**16 or roster.host in ("0.0.0.0", "::"):
        raise DeploymentError(f"Sites cannot dial `{address}`. Give HOST:PORT, such as fl.example.org:8443.")
    folder, (authority, key) = ConsortiumFolder.create(path), new_authority()
    documents.save(folder.authority_key_file, key)
    documents.save(folder.authority_file, authority)
    issue_certificate(folder, roster.host)
    documents.write(folder.roster_file, roster)


def add(folder: ConsortiumFolder, requests: Sequence[Path], *, replace: bool, coordinator: bool) -> list[RosterEntry]:
    roster = folder.roster()
    if coordinator and len(requests) != 1:
        raise DeploymentError("Only one site can be the coordinator. Add it by itself.")
    members = {member.name.casefold(): member for member in roster.members}
    added = [documents.read(file, RosterEntry, "the request.json that `site init` wrote") for file in requests]
    for member in added:
        if members.setdefault(member.name.casefold(), member) != member and not replace:
            raise DeploymentError(
                f"{member.name} is on the roster with other keys or demands. Confirm, and `--replace`."
            )
        members[member.name.casefold()] = member
    _amend(folder, added[0].name if coordinator else roster.coordinator, list(members.values()))
    return added


def remove(folder: ConsortiumFolder, name: str) -> None:
    roster = folder.roster()
    if not is_member(name, roster.members):
        raise DeploymentError(f"No member is called {name}. There are: {', '.join(m.name for m in roster.members)}.")
    _amend(folder, roster.coordinator, [m for m in roster.members if m.name.casefold() != name.casefold()])


def _amend(folder: ConsortiumFolder, coordinator: str, members: Sequence[RosterEntry]) -> None:
    check_roster(members)
    ordered = tuple(sorted(members, key=lambda member: member.name.casefold()))
    roster = folder.roster().model_copy(update={"coordinator": coordinator, "members": ordered})
    documents.write(folder.roster_file, roster)
    if folder.plan_file.exists() and ((plan := folder.plan()).coordinator, plan.members) != (coordinator, ordered):
        log.warning("The roster differs from the plan's. Run `consortium plan`, and have every site approve it.")
