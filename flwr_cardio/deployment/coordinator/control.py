"""The coordinator's calls to its own SuperLink: who is connected, and starting and following a run."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import httpx
from flwr.common.constant import Status, SubStatus
from flwr.common.serde import user_config_to_proto
from flwr.proto.control_pb2 import ListNodesRequest, ListRunsRequest, StartRunRequest, StopRunRequest, StreamLogsRequest
from flwr.proto.fab_pb2 import Fab
from flwr.supercore.control import ControlHttpClient

from flwr_cardio.deployment.apps import hash_of
from flwr_cardio.deployment.coordinator.hub import control_client
from flwr_cardio.deployment.folders import ConsortiumFolder
from flwr_cardio.errors import DeploymentError, FederationError
from flwr_cardio.progress import log
from flwr_cardio.runtime.flower_engine import OUR_LOG_LINE
from flwr_cardio.runtime.processes import START_SECONDS
from flwr_cardio.settings import Value

FAILURE_PREFIX = "ServerApp failed with exception: "
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# Time for a `consortium start` that was launched a moment ago to take its lock.
GRACE_SECONDS = 10


class Control:
    def __init__(self, client: ControlHttpClient, nodes: Mapping[str, int]) -> None:
        self._client, self._nodes = client, nodes

    def online(self) -> set[str]:
        ids = {
            node.node_id for node in self._client.ListNodes(ListNodesRequest()).nodes_info if node.status == "online"
        }
        return {name for name, node in self._nodes.items() if node in ids}

    def active_runs(self) -> list[int]:
        runs = self._client.ListRuns(ListRunsRequest()).run_dict
        return [run_id for run_id, run in runs.items() if run.status.status != Status.FINISHED]

    def start(self, fab: bytes, config: Mapping[str, Value]) -> int:
        app = Fab(hash_str=hash_of(fab), content=fab)
        return self._client.StartRun(
            StartRunRequest(fab=app, override_config=user_config_to_proto(dict(config)))
        ).run_id

    def stop(self, run_id: int) -> None:
        with suppress(httpx.HTTPError):
            self._client.StopRun(StopRunRequest(run_id=run_id))

    def follow(self, run_id: int, *, every_line: bool = False) -> None:
        """Relays the ServerApp's log until the run ends, and raises unless it completed. Ctrl-C stops the run."""
        try:
            for response in self._client.StreamLogs(StreamLogsRequest(run_id=run_id)):
                for line in COLOURS.sub("", response.log_output).splitlines():
                    if (ours := OUR_LOG_LINE.match(line)) or (every_line and line.strip()):
                        log.info("%s", self._named(ours[1] if ours else line))
        except KeyboardInterrupt:
            self.stop(run_id)
            raise FederationError("The run was stopped.") from None
        status = self._client.ListRuns(ListRunsRequest(run_id=run_id)).run_dict[run_id].status
        if status.sub_status != SubStatus.COMPLETED:
            reason = self._named(status.details.removeprefix(FAILURE_PREFIX))
            raise FederationError(reason or f"The run ended as `{status.sub_status or status.status}`.")

    def _named(self, text: str) -> str:
        for name, node in self._nodes.items():
            text = text.replace(f"Node {node}", name)
        return text


@contextmanager
def connected(folder: ConsortiumFolder) -> Iterator[Control]:
    """Waits for a service that is still starting."""
    began = time.monotonic()
    while not ((started := folder.is_started()) and folder.link_file.exists()):
        if time.monotonic() > began + (START_SECONDS if started else GRACE_SECONDS):
            raise DeploymentError(f"The server is not running. Start it: flwr-cardio consortium start {folder.path}")
        time.sleep(0.2)
    link = folder.link()
    try:
        with control_client(folder, link.port) as client:
            yield Control(client, link.nodes)
    except httpx.HTTPError as error:
        raise FederationError(f"The server stopped answering ({error}). Start it again.") from error
