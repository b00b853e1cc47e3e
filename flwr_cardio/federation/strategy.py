"""Federated averaging by a server that cannot read what it averages."""

from collections.abc import Callable, Iterable
from logging import INFO

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common.logger import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from flwr_cardio.crypto.schemes import Encryption
from flwr_cardio.errors import SettingsError
from flwr_cardio.federation.coordinator import Coordinator, Total
from flwr_cardio.federation.handshake import agree_on_key
from flwr_cardio.federation.protocol import ARRAYS

CONNECT_SECONDS = 120.0


class EncryptedFedAvg(Strategy):
    """Weights each site by its number of examples. Its counterpart at the sites is `encryption_mod`.

    Args:
        encryption: The scheme.
        quorum: The fewest sites with which a round may go on; 0 means all.
        value_range: The bound on the values of a model's weight matrices.
        timeout: Seconds to wait for the sites' replies.
        after_round: Called when a round's updates have been added.
    """

    def __init__(
        self,
        *,
        encryption: Encryption = "ckks",
        quorum: int = 0,
        value_range: float = 8.0,
        timeout: float = 3600.0,
        after_round: Callable[[], None] = lambda: None,
    ) -> None:
        self.after_round = after_round
        self._encryption = encryption
        self._quorum = quorum
        self._value_range = value_range
        self._timeout = timeout
        self._coordinator: Coordinator | None = None

    def connect(self, grid: Grid) -> Coordinator:
        """Have the sites agree on a key, unless they already have."""
        if self._coordinator is None:
            wait = min(self._timeout, CONNECT_SECONDS)
            members = agree_on_key(grid, self._encryption, min_sites=1, wait=wait, timeout=self._timeout)
            sites = len(members.positions)
            if self._quorum > sites:
                raise SettingsError(f"`quorum` is {self._quorum}, but there are only {sites} sites. Lower it.")
            self._coordinator = Coordinator(members, quorum=self._quorum or sites, value_range=self._value_range)
        return self._coordinator

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float | None = None,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        if evaluate_fn is not None:
            raise SettingsError(
                "The server cannot read the model, so `evaluate_fn` cannot work. Evaluate at the sites."
            )
        self._timeout = timeout or self._timeout
        self.connect(grid).census = None
        return super().start(grid, initial_arrays, num_rounds, self._timeout, train_config, evaluate_config)

    def collect(self, grid: Grid, message_type: str, config: ConfigRecord) -> Total:
        """One more sum, outside the rounds. The sites' next handler finds its totals in the message."""
        coordinator = self.connect(grid)
        messages = coordinator.messages(self._present(grid), message_type, "contribute", RecordDict({"config": config}))
        coordinator.kept.append(coordinator.add(grid.send_and_receive(messages, timeout=self._timeout)))
        return coordinator.kept[-1]

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        coordinator, nodes = self.connect(grid), self._present(grid)
        records = RecordDict({"config": ConfigRecord({**config, "server-round": server_round})})
        if coordinator.model is None:
            records[ARRAYS] = arrays
        if coordinator.census and coordinator.census.nodes.issuperset(nodes):
            return coordinator.messages(nodes, MessageType.TRAIN, "contribute", records)
        # A site knows its number of examples only after training, so a census costs a round trip of its own.
        messages = coordinator.messages(nodes, MessageType.TRAIN, "hold", records)
        coordinator.census = coordinator.add(grid.send_and_receive(messages, timeout=self._timeout))
        return coordinator.messages(sorted(coordinator.census.nodes), MessageType.TRAIN, "release", RecordDict())

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        assert self._coordinator is not None
        self._coordinator.model = self._coordinator.add(replies)
        self.after_round()
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Evaluation counts ride in the training sum, which saves a round trip."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return None

    def summary(self) -> None:
        log(INFO, "\t└──> Encryption: %s; quorum: %s", self._encryption, self._quorum or "all sites")

    def _present(self, grid: Grid) -> list[int]:
        return sorted(self.connect(grid).membership.positions.keys() & set(grid.get_node_ids()))
