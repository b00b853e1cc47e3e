"""Runs a ServerApp and a ClientApp in this process: no daemon, no Ray, no network."""

import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from flwr.app import Context, Error, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from flwr_cardio.errors import FederationError
from flwr_cardio.plugin.host import hosting, keep_locally
from flwr_cardio.runtime.flower_internals import HANDLER_RAISED, SERVER_NODE, Run, act_as, set_message_id


class LocalGrid(Grid):
    """Delivers a message by calling the ClientApp with that node's context."""

    delivers_at_once = True

    def __init__(self, client_app: ClientApp, sites: int, run_config: UserConfig, *, threads: int = 1) -> None:
        self._threads = threads
        self._client_app = client_app
        self._run = Run.create_empty(secrets.randbits(63))
        self._replies: dict[str, Message] = {}
        self.server_context = Context(self._run.run_id, SERVER_NODE, {}, RecordDict(), run_config)
        self.contexts = {
            node: Context(
                self._run.run_id, node, {"partition-id": index, "num-partitions": sites}, RecordDict(), run_config
            )
            for index, node in enumerate(range(SERVER_NODE + 1, SERVER_NODE + 1 + sites))
        }
        act_as(self._run.run_id, SERVER_NODE)

    def deliver(self, message: Message) -> Message:
        try:
            return self._client_app(message, self.contexts[message.metadata.dst_node_id])
        # As Flower's runtime does, for instance where no handler is registered.
        except Exception as failure:
            keep_locally(failure)
            return Message(Error(HANDLER_RAISED, str(failure)), reply_to=message)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        """With one thread, lazily, so that the server holds one upload at a time."""
        if self._threads == 1:
            yield from map(self.deliver, messages)
            return
        pool = ThreadPoolExecutor(self._threads)
        try:
            # Each thread needs the caller's context, which marks this process as a simulator.
            for reply in [pool.submit(copy_context().run, self.deliver, message) for message in messages]:
                yield reply.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        pushed = {secrets.token_hex(): message for message in messages}
        for key, message in pushed.items():
            set_message_id(message, key)
            self._replies[key] = self.deliver(message)
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def get_node_ids(self) -> Iterable[int]:
        return list(self.contexts)

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run


def run_locally(server_app: ServerApp, grid: LocalGrid) -> None:
    """Where a site's failure ends the run, raises that failure in full, not the fixed wording that the server got."""
    with hosting() as failures:
        try:
            server_app(grid, grid.server_context)
        except FederationError as error:
            raise (failures[-1] if failures else error) from None
