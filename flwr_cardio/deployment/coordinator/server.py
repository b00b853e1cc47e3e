"""The coordinator's service: a SuperLink on loopback, the proxy before it, and the roster's nodes registered."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import httpx

from flwr_cardio.deployment import documents, systemd
from flwr_cardio.deployment.certificates import new_server_certificate
from flwr_cardio.deployment.coordinator.folder import ConsortiumFolder, Link, Roster
from flwr_cardio.deployment.coordinator.proxy import check_free, find_caddy, listening_point, proxy
from flwr_cardio.deployment.roster import RosterEntry
from flwr_cardio.errors import DeploymentError
from flwr_cardio.progress import log
from flwr_cardio.runtime.flower_internals import Control
from flwr_cardio.runtime.processes import Child
from flwr_cardio.runtime.superlink import control_at, superlink

WATCH_SECONDS = 0.3


def issue_certificate(folder: ConsortiumFolder, host: str) -> None:
    try:
        authority = folder.authority_file.read_bytes(), folder.authority_key_file.read_bytes()
        certificate, key = new_server_certificate(*authority, host)
    except (OSError, ValueError) as error:
        raise DeploymentError(f"The ca.crt or ca.key in {folder.path} is missing or damaged. Restore it.") from error
    documents.save(folder.server_key_file, key)
    documents.save(folder.certificate_file, certificate)


def serve(folder: ConsortiumFolder, listen: str) -> NoReturn:
    """Raises when either program stops, for systemd or the user to start it again."""
    roster = folder.roster()
    host, port = listening_point(roster, listen)
    find_caddy()
    with folder.started():
        folder.link_file.unlink(missing_ok=True)
        check_free(host, port)
        issue_certificate(folder, roster.host)
        while True:
            _serve(folder, host, port)


def unit(folder: ConsortiumFolder, listen: str) -> str:
    _, port = listening_point(folder.roster(), listen)
    options = ["--listen", listen] if listen else []
    return systemd.unit("consortium", folder.path, *options, path=str(Path(find_caddy()).parent), low_port=port < 1024)


def _serve(folder: ConsortiumFolder, host: str, port: int) -> None:
    """Returns when the SuperLink must start afresh. It keeps nothing: its database locks up under large messages."""
    flags = [
        *("--enable-supernode-auth", "--disable-runtime-dependency-installation"),
        *("--ssl-ca-certfile", folder.authority_file),
        *("--ssl-certfile", folder.certificate_file, "--ssl-keyfile", folder.server_key_file),
    ]
    with (
        superlink(folder.service, flags, {folder.VARIABLE: str(folder.path)}) as (link, link_port),
        control_at(link_port, folder.authority_file.read_bytes()) as control,
    ):
        nodes: dict[str, int] = {}
        # Before any site can call, or it would be told that its key is unknown.
        _register(control, folder.roster().members, nodes)
        with proxy(folder, host, port, link_port) as gateway:
            for roster in _rosters(folder, link, gateway):
                if not _register(control, roster.members, nodes):
                    folder.link_file.unlink()
                    log.info("A site that was removed is back, so the SuperLink starts afresh.")
                    return
                by_name = {member.name: nodes[member.node_key] for member in roster.members}
                documents.write(folder.link_file, Link(port=link_port, nodes=by_name))
                log.info("Serving %s to: %s", roster.address, ", ".join(by_name) or "no site yet")


def _rosters(folder: ConsortiumFolder, *children: Child) -> Iterator[Roster]:
    """The present one and then each change, for as long as the children run."""
    last = None
    while True:
        for child in children:
            child.check()
        if last != (last := folder.roster_file.stat().st_mtime_ns):
            yield folder.roster()
        time.sleep(WATCH_SECONDS)


def _register(control: Control, members: Sequence[RosterEntry], nodes: dict[str, int]) -> bool:
    """Brings `nodes`, by key, in line with the roster. A removed key stays as 0, as Flower will not take it again."""
    for key in nodes.keys() - {member.node_key for member in members}:
        if nodes[key]:
            control.unregister(nodes[key])
        nodes[key] = 0
    for member in members:
        if nodes.get(member.node_key) == 0:
            return False
        try:
            if member.node_key not in nodes:
                nodes[member.node_key] = control.register(member.name, member.node_key)
        except httpx.HTTPError as error:
            raise DeploymentError(f"The SuperLink refuses the key of {member.name}. Remove that site.") from error
    return True
