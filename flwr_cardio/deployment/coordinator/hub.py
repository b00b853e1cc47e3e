"""The coordinator's service: a SuperLink on loopback, the proxy before it, and the roster's nodes registered."""

import time
from collections.abc import Iterator, Sequence
from typing import NoReturn

import httpx
from flwr.proto.control_pb2 import RegisterNodeRequest, UnregisterNodeRequest
from flwr.supercore.control import ControlHttpClient

from flwr_cardio.deployment import documents
from flwr_cardio.deployment.certificates import LOOPBACK, new_server_certificate
from flwr_cardio.deployment.coordinator.proxy import check_free, find_caddy, listening_point, proxy
from flwr_cardio.deployment.folders import Charter, ConsortiumFolder, Link
from flwr_cardio.deployment.roster import Member
from flwr_cardio.errors import DeploymentError
from flwr_cardio.progress import log
from flwr_cardio.runtime.processes import Child, free_port, keep_loopback_direct, running

WATCH_SECONDS = 0.3


def issue_certificate(folder: ConsortiumFolder, host: str) -> None:
    try:
        authority = folder.authority_file.read_bytes(), folder.authority_key_file.read_bytes()
        certificate, key = new_server_certificate(*authority, host)
    except (OSError, ValueError) as error:
        raise DeploymentError(f"The ca.crt or ca.key in {folder.path} is missing or damaged. Restore it.") from error
    documents.save(folder.server_key_file, key)
    documents.save(folder.certificate_file, certificate)


def control_client(folder: ConsortiumFolder, port: int) -> ControlHttpClient:
    keep_loopback_direct()
    return ControlHttpClient.from_server_address(f"{LOOPBACK}:{port}", False, folder.authority_file.read_bytes(), [])


def run_hub(folder: ConsortiumFolder, listen: str) -> NoReturn:
    """Raises when either program stops, for systemd or the user to start it again."""
    charter = folder.charter()
    host, port = listening_point(charter, listen)
    find_caddy()
    keep_loopback_direct()
    with folder.started():
        folder.link_file.unlink(missing_ok=True)
        check_free(host, port)
        issue_certificate(folder, charter.host)
        while True:
            _serve(folder, host, port)


def _serve(folder: ConsortiumFolder, host: str, port: int) -> None:
    """Returns when the SuperLink must start afresh. It keeps nothing: its database locks up under large messages."""
    link_port = free_port()
    command = [
        *("flower-superlink", "--host", LOOPBACK, "--port", link_port),
        *("--enable-supernode-auth", "--disable-runtime-dependency-installation"),
        *("--ssl-ca-certfile", folder.authority_file),
        *("--ssl-certfile", folder.certificate_file, "--ssl-keyfile", folder.server_key_file),
    ]
    with running("SuperLink", command, folder.service, {folder.VARIABLE: str(folder.path)}) as superlink:
        superlink.wait_for_port(link_port)
        with control_client(folder, link_port) as control:
            nodes: dict[str, int] = {}
            # Before any site can call, or it would be told that its key is unknown.
            _register(control, folder.charter().members, nodes)
            with proxy(folder, host, port, link_port) as gateway:
                for charter in _rosters(folder, superlink, gateway):
                    if not _register(control, charter.members, nodes):
                        folder.link_file.unlink()
                        log.info("A site that was removed is back, so the SuperLink starts afresh.")
                        return
                    by_name = {member.name: nodes[member.node_key] for member in charter.members}
                    documents.write(folder.link_file, Link(port=link_port, nodes=by_name))
                    log.info("Serving %s to: %s", charter.address, ", ".join(by_name) or "no site yet")


def _rosters(folder: ConsortiumFolder, *children: Child) -> Iterator[Charter]:
    """The present one and then each change, for as long as the children run."""
    last = None
    while True:
        for child in children:
            child.check()
        if last != (last := folder.charter_file.stat().st_mtime_ns):
            yield folder.charter()
        time.sleep(WATCH_SECONDS)


def _register(control: ControlHttpClient, members: Sequence[Member], nodes: dict[str, int]) -> bool:
    """Brings `nodes`, by key, in line with the roster. A removed key stays as 0, as Flower will not take it again."""
    for key in nodes.keys() - {member.node_key for member in members}:
        if nodes[key]:
            control.UnregisterNode(UnregisterNodeRequest(node_id=nodes[key]))
        nodes[key] = 0
    for member in members:
        if nodes.get(member.node_key) == 0:
            return False
        try:
            if member.node_key not in nodes:
                request = RegisterNodeRequest(public_key=member.node_key.encode(), name=member.name)
                nodes[member.node_key] = control.RegisterNode(request).node_id
        except httpx.HTTPError as error:
            raise DeploymentError(f"The SuperLink refuses the key of {member.name}. Remove that site.") from error
    return True
