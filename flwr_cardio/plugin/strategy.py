"""Federated averaging by a server that cannot read what it averages."""

import random
from collections.abc import Callable, Iterable
from logging import INFO, WARNING, getLogger
from typing import get_args

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result

from flwr_cardio.crypto.sum.packing import MAX_VALUE_RANGE, MIN_VALUE_RANGE
from flwr_cardio.crypto.sum.scheme import KEY_BITS, MAX_KEY_BITS, MIN_KEY_BITS, Encryption
from flwr_cardio.errors import QuorumError, SettingsError
from flwr_cardio.plugin.coordinator import Coordinator
from flwr_cardio.plugin.final_model import AT_THE_SITES, model_file, stand_in
from flwr_cardio.plugin.handshake import Membership
from flwr_cardio.plugin.host import run_folder
from flwr_cardio.plugin.protocol import ARRAYS, EXAMPLES, Conventions

# Flower's own logger, so that these lines stand among those of its strategies.
log = getLogger("flwr").log

TIMEOUT_SECONDS = 3600.0


class EncryptedFedAvg(FedAvg):
    """FedAvg under homomorphic encryption. Its counterpart at the sites is `encryption_mod`.

    It takes FedAvg's arguments, except the two functions that aggregate metrics, and these:

    Args:
        encryption: `ckks`, `paillier`, or `masks` alone, which is fastest. Each masks every upload, and all give the
            same model. `none` is a baseline with no secrecy, which only simulated sites accept.
        paillier_bits: The size of a Paillier key.
        quorum: The fewest sites with which a round may go on, if that is to be more than the sites demand.
        value_range: A bound on the values of the model's weight matrices. By default each matrix gets a bound of its
            own in each round, which costs a round trip. A fixed one suits apps whose numbers of examples stay the same.
        replay_missed: Also hand a site's handler the models that it missed, oldest first, as the records `missed.0`,
            `missed.1` and so on. The server then keeps every sum that some site has yet to open.
    """

    def __init__(
        self,
        fraction_train: float = 1.0,
        fraction_evaluate: float = 1.0,
        min_train_nodes: int = 2,
        min_evaluate_nodes: int = 2,
        min_available_nodes: int = 2,
        weighted_by_key: str = EXAMPLES,
        arrayrecord_key: str = ARRAYS,
        configrecord_key: str = "config",
        train_metrics_aggr_fn: None = None,
        evaluate_metrics_aggr_fn: None = None,
        *,
        encryption: Encryption = "ckks",
        paillier_bits: int = KEY_BITS,
        quorum: int = 0,
        value_range: float | None = None,
        replay_missed: bool = False,
    ) -> None:
        if train_metrics_aggr_fn or evaluate_metrics_aggr_fn:
            raise SettingsError(
                "The server cannot read one site's metrics, so `*_metrics_aggr_fn` cannot work. "
                "Remove it: metrics are averaged by weight."
            )
        if encryption not in get_args(Encryption):
            raise SettingsError(f"`encryption` must be one of {', '.join(get_args(Encryption))}, not `{encryption}`.")
        if not MIN_KEY_BITS <= paillier_bits <= MAX_KEY_BITS:
            raise SettingsError(f"`paillier_bits` must be from {MIN_KEY_BITS} to {MAX_KEY_BITS}, not {paillier_bits}.")
        if value_range is not None and not MIN_VALUE_RANGE <= value_range <= MAX_VALUE_RANGE:
            raise SettingsError(
                f"`value_range` must be from {MIN_VALUE_RANGE:.3f} to {MAX_VALUE_RANGE}, not {value_range}."
            )
        super().__init__(
            fraction_train,
            fraction_evaluate,
            min_train_nodes,
            min_evaluate_nodes,
            min_available_nodes,
            weighted_by_key,
            arrayrecord_key,
            configrecord_key,
        )
        self.encryption = encryption
        self.paillier_bits = paillier_bits
        self.quorum = quorum
        self._conventions = Conventions(
            arrays=arrayrecord_key, weight=weighted_by_key, value_range=value_range, replay_missed=replay_missed
        )
        self._connected: Coordinator | None = None
        self._metrics_due: dict[int, tuple[str, int]] = {}
        """A sum whose metrics no site has released yet, to its kind of round and that round's number."""

    def connect(self, grid: Grid, timeout: float | None = None) -> Coordinator:
        """Have the sites agree on a key, unless they already have."""
        if self._connected is None:
            members = Membership(grid, self.encryption, self.paillier_bits, timeout or TIMEOUT_SECONDS)
            members.found(max(self.min_available_nodes, self.min_train_nodes, self.min_evaluate_nodes, self.quorum))
            return self.attach(members)
        if timeout:
            self._connected.membership.timeout = timeout
        return self._connected

    def attach(self, members: Membership, checkpoint: Callable[[Coordinator], None] | None = None) -> Coordinator:
        """In place of `connect`, for sites that already have their key."""
        self._connected = Coordinator(members, self._conventions, self.quorum, checkpoint)
        return self._connected

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = TIMEOUT_SECONDS,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """As FedAvg's, but the sites save the model, and the result has only the metrics that their policy releases."""
        if evaluate_fn is not None:
            raise SettingsError(
                "The server cannot read the model, so `evaluate_fn` cannot work. Remove it, and evaluate at the sites."
            )
        trained = self._connected and self._connected.model
        if trained and any(array.stype != AT_THE_SITES for array in initial_arrays.values()):
            raise SettingsError("The sites keep to the model that they trained. Pass `result.arrays` to go on with it.")
        log(INFO, "Starting %s strategy:", type(self).__name__)
        self.summary()
        coordinator, result = self.connect(grid, timeout), Result()
        coordinator.edition += 1
        train_config, evaluate_config = train_config or ConfigRecord(), evaluate_config or ConfigRecord()
        for number in range(1, num_rounds + 1):
            log(INFO, "[ROUND %s/%s]", number, num_rounds)
            if messages := list(self.configure_train(number, initial_arrays, train_config, grid)):
                self.aggregate_train(number, coordinator.send(messages))
            if messages := list(self.configure_evaluate(number, initial_arrays, evaluate_config, grid)):
                self.aggregate_evaluate(number, coordinator.send(messages))
            self._gather_metrics(result)

        coordinator.conclude()
        self._gather_metrics(result)
        if coordinator.model:
            path = run_folder(grid.run.run_id) / model_file(coordinator.edition)
            where = f"The sites saved it, by default as {path}."
            result.arrays = stand_in(coordinator.model.manifest, where)
            log(INFO, "The model is trained. %s", where)
        if self._metrics_due:
            log(INFO, "The sites' policy keeps the metrics from the server.")
        self._metrics_due.clear()
        return result

    def query(self, grid: Grid, message_type: str, config: ConfigRecord | None = None) -> MetricRecord | None:
        """The weighted mean of the metrics with which a handler replies, if the sites' policy releases it."""
        records = RecordDict({self.configrecord_key: config or ConfigRecord()})
        number = self.connect(grid).collect(message_type, records).number
        self._coordinator.conclude()
        figures = self._coordinator.releases.get(number)
        return MetricRecord(dict(figures.metrics)) if figures else None

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if not self.fraction_train:
            return []
        nodes = self._sample(grid, self.fraction_train, self.min_train_nodes)
        return self._coordinator.ask_to_train(nodes, self._records(server_round, arrays, config))

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Gives nothing back: the sum stays encrypted, and its metrics are known only once a site has opened it."""
        self._metrics_due[self._coordinator.add_model(replies).number] = MessageType.TRAIN, server_round
        return None, None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if not self.fraction_evaluate:
            return []
        nodes = self._sample(grid, self.fraction_evaluate, self.min_evaluate_nodes)
        records = self._records(server_round, arrays, config)
        return self._coordinator.ask(nodes, MessageType.EVALUATE, "report", records)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        """As under FedAvg, an evaluation that fails does not end the training."""
        try:
            self._metrics_due[self._coordinator.add(replies).number] = MessageType.EVALUATE, server_round
        except QuorumError as error:
            log(WARNING, "Round %d has no evaluation. %s", server_round, error)
        return None

    def summary(self) -> None:
        log(INFO, "\t├──> Encryption: %s", self.encryption)
        super().summary()

    @property
    def _coordinator(self) -> Coordinator:
        assert self._connected is not None
        return self._connected

    def _sample(self, grid: Grid, fraction: float, least: int) -> list[int]:
        coordinator = self.connect(grid)
        least = max(least, coordinator.quorum)
        nodes = coordinator.training(coordinator.membership.present(max(least, self.min_available_nodes)))
        return sorted(random.sample(nodes, min(len(nodes), max(least, int(len(nodes) * fraction)))))

    def _records(self, server_round: int, arrays: ArrayRecord, config: ConfigRecord) -> RecordDict:
        records = RecordDict({self.configrecord_key: ConfigRecord({**config, "server-round": server_round})})
        if self._coordinator.model is None:
            records[self.arrayrecord_key] = arrays
        return records

    def _gather_metrics(self, result: Result) -> None:
        for number, (kind, server_round) in list(self._metrics_due.items()):
            if figures := self._coordinator.releases.get(number):
                del self._metrics_due[number]
                by_round = result.train_metrics_clientapp if kind == "train" else result.evaluate_metrics_clientapp
                by_round[server_round] = metrics = MetricRecord(dict(figures.metrics))
                log(INFO, "\t└──> Round %d, %s: %s", server_round, kind, metrics)
