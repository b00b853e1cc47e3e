"""The one module that imports Flower's internals, which may change in any release. No protobuf type leaves it.

Flower's public packages let one write an app, but not build, start or serve one from Python.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Error, Message, RecordDict, UserConfig
from flwr.app.message import make_message, remove_content_from_message
from flwr.clientapp import ClientApp
from flwr.common import config, constant, serde
from flwr.proto import control_pb2, fab_pb2, fleet_pb2, heartbeat_pb2, message_pb2, node_pb2, run_pb2, runtime_pb2
from flwr.proto.federation_config_pb2 import SimulationConfig
from flwr.proto.recorddict_pb2 import RecordDict as StoredRecords
from flwr.serverapp import Grid
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.inflatable import inflatable_object, inflatable_protobuf_utils, inflatable_utils
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.retry import RetryInvoker, exponential
from flwr.supercore.run import Run as Run
from flwr.supercore.task_identity import TaskIdentity
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

MAX_FAB_BYTES = constant.FAB_MAX_SIZE
SERVER_NODE = constant.SUPERLINK_NODE_ID
HANDLER_RAISED = constant.ErrorCode.CLIENT_APP_RAISED_EXCEPTION
# How far a node's clock may be behind and ahead of the SuperLink's.
SECONDS_BEHIND, SECONDS_AHEAD = constant.TIMESTAMP_TOLERANCE, constant.SYSTEM_TIME_TOLERANCE
# A node counts as offline after two such intervals of silence.
HEARTBEAT_SECONDS = constant.HEARTBEAT_DEFAULT_INTERVAL
# The SuperLink keeps a half-finished upload for three minutes.
RETRY_SECONDS = 150


def build_fab(files: Path | Mapping[str, bytes]) -> bytes:
    """A Flower App Bundle, from an app's folder or from its files by name."""
    from flwr.cli import build  # slow to import

    return build.build_fab_from_disk(files) if isinstance(files, Path) else build.build_fab_from_files(files)[0]


def declared_config(fab: bytes) -> UserConfig:
    """The bundle's run config. Raises unless it is a valid bundle."""
    return config.flatten_dict(config.get_fab_config(fab)["tool"]["flwr"]["app"].get("config", {}))


def load_client_app(fab: bytes, home: Path) -> ClientApp:
    """Unpacks the bundle under `home`, puts it on `sys.path` and imports it."""
    from flwr.cli import config_utils, install  # slow to import
    from flwr.clientapp.utils import get_load_client_app_fn

    folder = install.install_from_fab(fab, home, skip_prompt=True)
    return get_load_client_app_fn("", str(folder), multi_app=True)(*config_utils.get_fab_metadata(fab), "")


def records_to_bytes(records: RecordDict) -> bytes:
    return bytes(serde.recorddict_to_proto(records).SerializeToString())


def records_from_bytes(data: bytes) -> RecordDict:
    return serde.recorddict_from_proto(StoredRecords.FromString(data))


def act_as(run_id: int, node_id: int) -> None:
    """Outside Flower's own processes, no Message can be made until this is called."""
    TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = run_id, 1, node_id


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


class Control:
    """The Control API of a SuperLink, which `flwr run` uses too. Without an `authority` there is no TLS."""

    def __init__(self, address: str, authority: bytes | None) -> None:
        self._client = ControlHttpClient.from_server_address(address, authority is None, authority, [])

    def close(self) -> None:
        self._client.close()

    def register(self, name: str, public_key: str) -> int:
        request = control_pb2.RegisterNodeRequest(public_key=public_key.encode(), name=name)
        return self._client.RegisterNode(request).node_id

    def unregister(self, node_id: int) -> None:
        self._client.UnregisterNode(control_pb2.UnregisterNodeRequest(node_id=node_id))

    def online(self) -> set[int]:
        nodes = self._client.ListNodes(control_pb2.ListNodesRequest()).nodes_info
        return {node.node_id for node in nodes if node.status == "online"}

    def start(self, fab: bytes, run_config: UserConfig, simulated_sites: int = 0) -> int:
        simulation = SimulationConfig(num_supernodes=simulated_sites, client_resources_num_cpus=1)
        request = control_pb2.StartRunRequest(
            fab=fab_pb2.Fab(hash_str=sha256(fab).hexdigest(), content=fab),
            override_config=serde.user_config_to_proto(run_config),
            override_federation_config=simulation if simulated_sites else None,
        )
        return self._client.StartRun(request).run_id

    def stop(self, run_id: int) -> None:
        with suppress(httpx.HTTPError):
            self._client.StopRun(control_pb2.StopRunRequest(run_id=run_id))

    def active_runs(self) -> list[int]:
        runs = self._client.ListRuns(control_pb2.ListRunsRequest()).run_dict
        return [run_id for run_id, run in runs.items() if run.status.status != constant.Status.FINISHED]

    def log(self, run_id: int) -> Iterator[str]:
        """The ServerApp's lines, until the run ends."""
        for response in self._client.StreamLogs(control_pb2.StreamLogsRequest(run_id=run_id)):
            yield from response.log_output.splitlines()

    def failure(self, run_id: int) -> str | None:
        """None if the run completed."""
        status = self._client.ListRuns(control_pb2.ListRunsRequest(run_id=run_id)).run_dict[run_id].status
        if status.sub_status == constant.SubStatus.COMPLETED:
            return None
        return status.details or f"The run ended as `{status.sub_status or status.status}`."


class _FleetClient(FleetHttpClient):
    """Flower's own connection takes no proxy, and would follow a server's redirect into the hospital's network."""

    def __init__(self, address: str, http: httpx.Client, key: EllipticCurvePrivateKey) -> None:
        super().__init__(f"https://{address}", interceptors=[NodeAuthHttpInterceptor(key, key.public_key())])
        self._client.close()
        self._client = http


class Fleet:
    """A SuperNode's calls to the SuperLink's Fleet API, signed with its key."""

    def __init__(self, address: str, http: httpx.Client, key: EllipticCurvePrivateKey, node_id: int) -> None:
        self._client = _FleetClient(address, http, key)
        self._retry = RetryInvoker(partial(exponential, max_delay=4), httpx.TransportError, None, RETRY_SECONDS).invoke
        self._public_key, self._node = public_key_to_bytes(key.public_key()), node_pb2.Node(node_id=node_id)

    def close(self) -> None:
        self._client.close()

    def activate(self) -> int:
        request = fleet_pb2.ActivateNodeRequest(public_key=self._public_key, heartbeat_interval=HEARTBEAT_SECONDS)
        self._node.node_id = self._client.ActivateNode(request).node_id
        return self._node.node_id

    def deactivate(self) -> bool:
        """Whether the SuperLink took the node to be online, and now does not."""
        with suppress(httpx.HTTPError):
            self._client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=self._node.node_id))
            return True
        return False

    def beat(self) -> bool:
        request = heartbeat_pb2.SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=HEARTBEAT_SECONDS)
        with suppress(httpx.HTTPError):
            return self._client.SendNodeHeartbeat(request).success
        return False

    @contextmanager
    def online(self) -> Iterator[None]:
        heartbeat = HeartbeatSender(self.beat)
        heartbeat.start()
        try:
            yield
        finally:
            heartbeat.stop()
            self.deactivate()

    def receive(self) -> Message | None:
        # Never tried again: the SuperLink hands a message out once, so a lost answer must not pass unnoticed.
        response = self._client.PullMessages(fleet_pb2.PullMessagesRequest(node=self._node))
        if not response.messages_list:
            return None
        run_id = response.messages_list[0].metadata.run_id
        act_as(run_id, self._node.node_id)
        pull = partial(self._retry, self._client.PullObject)
        confirm = partial(self._retry, self._client.ConfirmMessageReceived)
        return _fetch(response.message_object_trees[0], pull, confirm, self._node, run_id)

    def run_of(self, run_id: int) -> tuple[str, UserConfig]:
        """The hash of the run's bundle, and the run config that it was started with."""
        run = self._retry(self._client.GetRun, run_pb2.GetRunRequest(node=self._node, run_id=run_id)).run
        return run.fab_hash, serde.user_config_from_proto(run.override_config)

    def is_running(self, run_id: int) -> bool:
        try:
            self._client.GetRun(run_pb2.GetRunRequest(node=self._node, run_id=run_id))
        except httpx.HTTPStatusError as error:
            # A site deletes keys on the strength of this, so a server's own failure must not pass for an answer.
            if error.response.is_server_error:
                raise
            return False
        return True

    def send(self, reply: Message) -> None:
        def push(object_id: str, content: bytes) -> None:
            part = message_pb2.PushObjectRequest(object_id=object_id, object_content=content, **upload)
            self._retry(self._client.PushObject, part)

        set_message_id(reply, reply.object_id)
        with inflatable_object.no_object_id_recompute():
            announcement = fleet_pb2.PushMessagesRequest(
                node=self._node,
                messages_list=[serde.message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[inflatable_object.get_object_tree(reply)],
            )
            response = self._retry(self._client.PushMessages, announcement)
            upload = {"node": self._node, "run_id": reply.metadata.run_id, "session_id": response.session_id}
            parts = inflatable_object.get_all_nested_objects(reply)
            inflatable_utils.push_objects(parts, push, object_ids_to_push=set(response.objects_to_push))


class EagerGrid:
    """A deployed ServerApp's Grid, but for one method. Flower's waits a whole second for a reply's late parts."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def pull_messages(self, message_ids: list[str]) -> Iterator[Message]:
        client = self._runtime_client
        response = client.PullMessages(runtime_pb2.PullAppMessagesRequest(message_ids=message_ids))
        for announced, tree in zip(response.messages_list, response.message_object_trees, strict=True):
            try:
                yield _fetch(tree, client.PullObject, client.ConfirmMessageReceived, self.node, self.run.run_id)
            except inflatable_utils.ObjectPullError:
                lost = Error(constant.ErrorCode.MESSAGE_UNAVAILABLE, "Its upload broke off.")
                yield make_message(serde.message_from_proto(announced).metadata, error=lost)


def _fetch(tree: message_pb2.ObjectTree, pull: Any, confirm: Any, node: node_pb2.Node, run_id: int) -> Message:
    """A message is announced first, and its parts follow."""
    message = inflatable_utils.pull_and_inflate_object_from_tree(
        tree,
        inflatable_protobuf_utils.make_pull_object_fn_protobuf(pull, node, run_id),
        inflatable_protobuf_utils.make_confirm_message_received_fn_protobuf(confirm, node, run_id),
        return_type=Message,
        initial_backoff=0.05,
    )
    set_message_id(message, tree.object_id)
    return message
