"""A site's own calls to the server, which tell a wrong certificate, clock or key from a server that is down."""

import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

from flwr_cardio.deployment import documents
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.deployment.site.policy import PROXY_RULE
from flwr_cardio.errors import DeploymentError
from flwr_cardio.runtime.flower_internals import SECONDS_AHEAD, SECONDS_BEHIND, Fleet
from flwr_cardio.runtime.processes import keep_loopback_direct

TIMEOUT_SECONDS = 30
# Long enough for the ServerApp to see that the site is offline.
OFFLINE_SECONDS = 2


@dataclass(frozen=True)
class ServerCheck:
    certificate_ends: datetime
    seconds_ahead: float
    """This machine's clock, against the server's."""
    control_is_closed: bool

    def check_clock(self) -> None:
        if not -SECONDS_BEHIND < self.seconds_ahead < SECONDS_AHEAD:
            side = "ahead of" if self.seconds_ahead > 0 else "behind"
            raise DeploymentError(
                f"This machine's clock is {abs(self.seconds_ahead):.0f} s {side} the server's, so the server refuses "
                "its signatures. Synchronise both, for instance with NTP."
            )


def connected_under(plan: Plan) -> str:
    """What a site's service says when all is well."""
    return f"Connected to {plan.address}, under plan {plan.fingerprint}."


def probe_server(folder: SiteFolder, plan: Plan) -> ServerCheck:
    """Asks, as anyone on the network could, for a page of the Control API that changes nothing."""
    try:
        with (
            _http(folder, plan) as http,
            http.stream("GET", f"https://{plan.address}/v1/control/list-runs") as response,
        ):
            now, connection = datetime.now(UTC), response.extensions["network_stream"].get_extra_info("ssl_object")
            ends = datetime.fromtimestamp(ssl.cert_time_to_seconds(connection.getpeercert()["notAfter"]), UTC)
            # The header drops the fraction of its second.
            ahead = (now - parsedate_to_datetime(response.headers["date"])).total_seconds() - 0.5
            return ServerCheck(ends, ahead, response.status_code == httpx.codes.FORBIDDEN)
    except (httpx.HTTPError, ssl.SSLError, KeyError, ValueError) as error:
        raise DeploymentError(_why_unreachable(folder, plan.address, error)) from error


def _why_unreachable(folder: SiteFolder, address: str, error: Exception) -> str:
    # Its text begins with the proxy's status code. With one from 500, the proxy tried and failed.
    if isinstance(error, httpx.ProxyError) and not str(error).startswith("5"):
        return (
            f"The web proxy refuses to connect to {address} ({error}). Check `proxy` in {folder.policy_file}, "
            "and ask its administrator to allow that host and port."
        )
    if "CERTIFICATE" in str(error):
        return (
            f"The certificate at {address} is not one that the plan's authority vouches for now ({error}). "
            "Check this machine's date and any proxy that inspects TLS, then ask the coordinator."
        )
    # httpx raises the same classes for the first connection as for the TLS handshake within the tunnel.
    at_first_hop = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and "ssl" not in str(error).casefold()
    if at_first_hop and folder.policy().proxy:
        return f"Cannot reach the web proxy ({error}). Check the host and port of `proxy` in {folder.policy_file}."
    return (
        f"Cannot reach {address} ({error}). Check that the coordinator runs `consortium start`, and that "
        f"this machine may connect to it, directly or through the `proxy` in {folder.policy_file.name}."
    )


def _fleet_of(folder: SiteFolder, plan: Plan) -> closing[Fleet]:
    """Under the node id that the site last had."""
    known = int(folder.node_id_file.read_bytes()) if folder.node_id_file.exists() else 0
    return closing(Fleet(plan.address, _http(folder, plan), folder.node_key(), known))


@contextmanager
def joined(folder: SiteFolder, plan: Plan) -> Iterator[Fleet]:
    """Keeps the site online. Raises unless the server accepts its key."""
    with _fleet_of(folder, plan) as fleet:
        # After a crash the server would turn the site away for a minute, and go on waiting for its reply.
        if fleet.deactivate():
            time.sleep(OFFLINE_SECONDS)
        try:
            documents.save(folder.node_id_file, str(fleet.activate()).encode())
        except httpx.HTTPError as error:
            if isinstance(error, httpx.HTTPStatusError) and error.response.status_code != httpx.codes.BAD_GATEWAY:
                raise DeploymentError(
                    "The server does not accept this site's key. Ask the coordinator to run `consortium add` on "
                    f"{folder.request_file.name}, and check that no copy of this site runs elsewhere."
                ) from error
            raise DeploymentError(f"The server at {plan.address} does not answer. Ask the coordinator.") from error
        with fleet.online():
            yield fleet


def _http(folder: SiteFolder, plan: Plan) -> httpx.Client:
    """Trusts the plan's authority alone. Where the policy names no proxy, HTTPS_PROXY may."""
    keep_loopback_direct()
    trust = ssl.create_default_context(cadata=plan.authority)
    try:
        return httpx.Client(verify=trust, timeout=TIMEOUT_SECONDS, proxy=folder.policy().proxy or None)
    except httpx.InvalidURL:
        # Its own message may quote a password.
        raise DeploymentError(f"Correct {folder.policy_file}. {PROXY_RULE}") from None
