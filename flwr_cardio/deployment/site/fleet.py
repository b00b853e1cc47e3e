"""A site's own calls to the server, which tell a wrong certificate, clock or key from a server that is down."""

import ssl
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, SYSTEM_TIME_TOLERANCE, TIMESTAMP_TOLERANCE
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from flwr_cardio.deployment import documents
from flwr_cardio.deployment.certificates import public_pem
from flwr_cardio.deployment.folders import SiteFolder
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.errors import DeploymentError

TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class Greeting:
    certificate_ends: datetime
    seconds_ahead: float
    """This machine's clock, against the server's."""
    control_is_closed: bool

    def check_clock(self) -> None:
        if not -TIMESTAMP_TOLERANCE < self.seconds_ahead < SYSTEM_TIME_TOLERANCE:
            side = "ahead of" if self.seconds_ahead > 0 else "behind"
            raise DeploymentError(
                f"This machine's clock is {abs(self.seconds_ahead):.0f} s {side} the server's, so the server refuses "
                "its signatures. Synchronise both, for instance with NTP."
            )


def greet(plan: Plan) -> Greeting:
    """Asks, as anyone on the network could, for a page of the Control API that changes nothing."""
    try:
        trust = ssl.create_default_context(cadata=plan.authority)
        url = f"https://{plan.address}/v1/control/list-runs"
        with httpx.stream("GET", url, verify=trust, timeout=TIMEOUT_SECONDS) as response:
            now, connection = datetime.now(UTC), response.extensions["network_stream"].get_extra_info("ssl_object")
            ends = datetime.fromtimestamp(ssl.cert_time_to_seconds(connection.getpeercert()["notAfter"]), UTC)
            # The header drops the fraction of its second.
            ahead = (now - parsedate_to_datetime(response.headers["date"])).total_seconds() - 0.5
            return Greeting(ends, ahead, response.status_code == httpx.codes.FORBIDDEN)
    except (httpx.HTTPError, ssl.SSLError, KeyError, ValueError) as error:
        if "CERTIFICATE" in str(error):
            raise DeploymentError(
                f"The certificate at {plan.address} is not one that the plan's authority vouches for now ({error}). "
                "Check this machine's date and any proxy that inspects TLS, then ask the coordinator."
            ) from error
        raise DeploymentError(
            f"Cannot reach {plan.address} ({error}). Check that the coordinator runs `consortium start`, and that "
            "this machine may connect to it."
        ) from error


def knock(folder: SiteFolder, plan: Plan, *, connected: bool = False) -> None:
    """Raises unless the server accepts the site's key. Unless `connected`, it then knows the site to be offline.

    The server would otherwise turn a site away for a minute after a crash, and go on waiting for its reply.
    """
    key, id_file = folder.node_key(), folder.service / "node-id"
    known = int(id_file.read_bytes()) if id_file.exists() else 0
    signer = NodeAuthHttpInterceptor(key, key.public_key())
    interval = HEARTBEAT_DEFAULT_INTERVAL
    try:
        with FleetHttpClient.from_server_address(plan.address, False, plan.authority.encode(), [signer]) as fleet:
            with suppress(httpx.HTTPStatusError):
                if connected:
                    fleet.SendNodeHeartbeat(
                        SendNodeHeartbeatRequest(node=Node(node_id=known), heartbeat_interval=interval)
                    )
                    return
                fleet.DeactivateNode(DeactivateNodeRequest(node_id=known))
            request = ActivateNodeRequest(public_key=public_pem(key).encode(), heartbeat_interval=interval)
            node = fleet.ActivateNode(request).node_id
            fleet.DeactivateNode(DeactivateNodeRequest(node_id=node))
    except httpx.HTTPError as error:
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code != httpx.codes.BAD_GATEWAY:
            raise DeploymentError(
                "The server does not accept this site's key. Ask the coordinator to run `consortium add` on "
                f"{folder.request_file.name}, and check that no copy of this site runs elsewhere."
            ) from error
        raise DeploymentError(f"The server at {plan.address} does not answer. Ask the coordinator.") from error
    documents.save(id_file, str(node).encode())
