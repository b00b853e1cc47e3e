"""The server's side of the protocol: it numbers the sums, adds uploads, and brings each site what it has not seen."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from flwr.app import Message, MessageType, RecordDict

from flwr_cardio.crypto.sum.packing import Manifest
from flwr_cardio.crypto.sum.summation import EncryptedVector, RunningSum
from flwr_cardio.errors import AbsentError, FederationError, ProtocolError, QuorumError
from flwr_cardio.plugin.exchange import exchange, name_nodes, reason_of
from flwr_cardio.plugin.handshake import Membership
from flwr_cardio.plugin.protocol import (
    ENVELOPE,
    KEY_RETIRED,
    NO_EXAMPLES,
    Action,
    Conventions,
    PooledFigures,
    Reply,
    Request,
    checksum_of,
    disclose,
    enclose,
    size_of,
)
from flwr_cardio.progress import log

NO_REPLY = "The site did not reply in time. Check it, or raise `timeout`."
OTHER_ARRAYS = "Sites sent arrays of different names, shapes or types."

Problems = dict[int, str]
"""By node, why it is left out."""


@dataclass
class Cost:
    """Of one or more exchanges, all sites together."""

    seconds: float = 0.0
    crypto_seconds: float = 0.0
    bytes_up: int = 0
    bytes_down: int = 0
    absent_sites: int = 0


@dataclass(frozen=True)
class EncryptedSum:
    number: int
    nodes: frozenset[int]
    data: bytes
    manifest: Manifest


@dataclass
class CoordinatorState:
    """Sums go by their numbers, 0 being none. Sites go by their positions, since node ids change with a restart."""

    number: int = 0
    action: Action = "hello"
    """What the sites were last asked, for sum `number`."""
    model: int = 0
    census: int = 0
    latest: int = 0
    kept: set[int] = field(default_factory=set)
    """Sums that every site must see, however late. Of the others, only the latest is sent again."""
    earlier_models: set[int] = field(default_factory=set)
    """Under `replay_missed`, those that some site may not have opened."""
    opened: dict[int, int] = field(default_factory=dict)
    """The last sum that a site is known to have opened; absent until it has the key."""
    members_known: dict[int, int] = field(default_factory=dict)
    """How many members' cards a site has seen."""
    idle: set[int] = field(default_factory=set)
    """The sites that have no examples for this model, and sit out its rounds."""

    @property
    def needed(self) -> list[int]:
        return sorted({self.model, self.census, self.latest, *self.kept, *self.earlier_models} - {0})


class Coordinator:
    def __init__(
        self,
        membership: Membership,
        conventions: Conventions,
        wanted_quorum: int,
        checkpoint: Callable[["Coordinator"], None] | None = None,
    ) -> None:
        """`checkpoint` is called before each sum is asked for."""
        self.membership = membership
        self.state = CoordinatorState()
        self.sums: dict[int, EncryptedSum] = {}
        self.releases: dict[int, PooledFigures] = {}
        self.edition = 0
        """Counts the models that the mod is to save. An app that saves its own leaves it at 0."""
        self._conventions = conventions
        self._wanted_quorum = wanted_quorum
        self._checkpoint = checkpoint
        self._interrupted = False
        self._orders: Counter[tuple[str, ...]] = Counter()
        """In which the sites of the latest census list their arrays."""
        self._asked: set[int] = set()
        self._cohort: tuple[int, ...] = ()
        """The positions of the nodes that are asked."""
        self._cost = Cost()
        self._started = 0.0

    @property
    def quorum(self) -> int:
        """A sum that is short of what the sites demand would retire their key."""
        return max(self._wanted_quorum, self.membership.agreement.min_contributors)

    @property
    def model(self) -> EncryptedSum | None:
        return self.sums.get(self.state.model)

    def restore(self, state: CoordinatorState, sums: Iterable[bytes]) -> None:
        """The next sum that is asked for is the one before which the checkpoint was taken."""
        self.state, self._interrupted = state, True
        for data in sums:
            self._store(data)

    def next_model(self) -> None:
        """Later rounds train another model. The present one is kept for any site that is away."""
        self.state.kept.add(self.state.model)
        self.state.census, self.state.earlier_models, self.state.idle = 0, set(), set()

    def training(self, nodes: Iterable[int]) -> list[int]:
        """Those that are not known to be without examples."""
        return [node for node in nodes if self.membership.positions[node] not in self.state.idle]

    def ask_to_train(self, nodes: Iterable[int], records: RecordDict) -> list[Message]:
        census = self.sums.get(self.state.census)
        counted = self._conventions.value_range and census and census.nodes.issuperset(nodes)
        return self.ask(nodes, MessageType.TRAIN, "train" if counted else "hold", records)

    def ask(self, nodes: Iterable[int], message_type: str, action: Action, records: RecordDict) -> list[Message]:
        """Begin the next sum."""
        state, self._asked, self._started = self.state, set(nodes), time.perf_counter()
        if not self._interrupted:
            state.number, state.action = state.number + 1, action
        # Some sites have already answered, and can only repeat themselves.
        elif state.action in ("train", "send_held"):
            self._asked = set(self.sums[state.census].nodes)
        self._interrupted = False
        if state.action == "hold":
            self._orders.clear()
        self.sums = {number: self.sums[number] for number in state.needed}
        if self._checkpoint and action != "conclude":
            self._checkpoint(self)
        return self._messages(message_type, state.action, records)

    def send(self, messages: Iterable[Message]) -> Iterable[Message]:
        return exchange(self.membership.grid, messages, self.membership.timeout, self.quorum)

    def add(self, replies: Iterable[Message]) -> EncryptedSum:
        """Finish the sum. A failed site or a malformed upload is left out, as long as the quorum holds."""
        running = self._gather(replies)
        while running.contributors != set(self._cohort):
            # The masks that the missing sites shared with the rest do not cancel, so the rest mask anew.
            self._asked = {node for node in self._asked if self.membership.positions[node] in running.contributors}
            del running
            running = self._gather(self.send(self._messages(MessageType.TRAIN, "remask", RecordDict())))
        started = time.perf_counter()
        self.state.latest = self._store(running.to_bytes())
        self._cost.crypto_seconds += time.perf_counter() - started
        self._cost.seconds += time.perf_counter() - self._started
        return self.sums[self.state.latest]

    def add_model(self, replies: Iterable[Message]) -> EncryptedSum:
        state = self.state
        if state.action == "hold":
            # A site knows its examples and its values only after training, so a census is a round trip of its own.
            census = self.add(replies)
            state.census = census.number
            replies = self.send(self.ask(census.nodes, MessageType.TRAIN, "send_held", RecordDict()))
        earlier, state.model = state.model, self.add(replies).number
        if self._conventions.replay_missed:
            # A site that has yet to connect has missed them all.
            seats = set(range(self.membership.agreement.terms.sites)) - state.idle
            seen_by_all = min(state.opened.get(position, 0) for position in seats)
            state.earlier_models = {number for number in (*state.earlier_models, earlier) if number > seen_by_all}
        return self.sums[state.model]

    def collect(self, message_type: str, records: RecordDict) -> EncryptedSum:
        """One more sum, outside the rounds. Every site's next handler finds its totals in the message."""
        total = self.add(self.send(self.ask(self.membership.present(self.quorum), message_type, "report", records)))
        self.state.kept.add(total.number)
        return total

    def conclude(self) -> None:
        """Bring the last sums to the sites, which release what they may and save the model."""
        messages = self.ask(self.membership.present(), MessageType.TRAIN, "conclude", RecordDict())
        problems: Problems = {}
        done = 0
        for message in self._answers(self.send(messages), problems):
            try:
                self._note(message, disclose(message.content, Reply)[0])
                done += 1
            except ProtocolError as error:
                problems[message.metadata.src_node_id] = str(error)
        if self.edition and self.model and not done:
            raise FederationError(f"No site saved the model.{_listed(problems) or ' None replied in time.'}")
        if done < len(self.membership.positions):
            log.warning("Only %d sites received the last sum.%s", done, _listed(problems))

    def take_cost(self) -> Cost:
        """The cost since this was last called."""
        cost, self._cost = self._cost, Cost()
        return cost

    def _messages(self, message_type: str, action: Action, records: RecordDict) -> list[Message]:
        state, agreement, messages = self.state, self.membership.agreement, []
        self._cohort = tuple(sorted(self.membership.positions[node] for node in self._asked))
        order = max(self._orders, key=self._orders.__getitem__, default=()) if action in ("train", "send_held") else ()
        for node in sorted(self._asked):
            position = self.membership.positions[node]
            request = Request(
                action=action,
                terms=None if state.members_known.get(position) == len(agreement.terms.members) else agreement.terms,
                grant=None if position in state.opened else agreement.grants[position],
                number=state.number,
                cohort=self._cohort,
                model=state.model,
                edition=self.edition,
                conventions=self._conventions,
                order=order,
            )
            unseen = [each.data for number, each in self.sums.items() if number > state.opened.get(position, 0)]
            content = RecordDict({**records, ENVELOPE: enclose(request, unseen)})
            self._cost.bytes_down += size_of(content)
            messages.append(Message(content, node, message_type, group_id=str(state.number)))
        return messages

    def _store(self, data: bytes) -> int:
        vector, positions = EncryptedVector.from_bytes(data), self.membership.positions
        number = vector.header.number
        nodes = frozenset(node for node, position in positions.items() if position in vector.header.contributors)
        self.sums[number] = EncryptedSum(number, nodes, data, Manifest.from_bytes(vector.manifest))
        return number

    def _gather(self, replies: Iterable[Message]) -> RunningSum:
        # One sum for each manifest, so that an odd upload that arrives first cannot shut out the rest.
        sums: dict[tuple[int, bytes], RunningSum] = {}
        problems: Problems = dict.fromkeys(self._asked, NO_REPLY)
        for message in self._answers(replies, problems):
            try:
                self._add_upload(message, sums)
                # It holds only if the upload turns out not to be in the largest sum.
                problems[message.metadata.src_node_id] = OTHER_ARRAYS
            except ProtocolError as error:
                problems[message.metadata.src_node_id] = str(error)

        best = max(sums.values(), key=lambda running: len(running.contributors), default=None)
        positions = best.contributors if best else set()
        missing = {node for node, position in self.membership.positions.items() if position not in positions}
        problems = {node: reason for node, reason in problems.items() if node in missing}
        turnout = f"{len(positions)} of {len(self._asked)} sites contributed"
        # Those that were asked refuse so small a sum, and are not at fault.
        if len(self._asked) < self.quorum:
            raise QuorumError(
                f"No quorum: only {len(self._asked)} sites could be asked, and {self.quorum} must contribute. "
                f"Not connected, or without examples: {name_nodes(missing - self._asked)}."
            )
        if best is None or len(positions) < self.quorum:
            raise QuorumError(f"No quorum: {turnout}, and {self.quorum} must.{_listed(problems)}")
        if set(problems.values()) - {AbsentError.public}:
            log.warning("Only %s to sum %d.%s", turnout, self.state.number, _listed(problems))
        self._cost.absent_sites = max(self._cost.absent_sites, len(missing))
        return best

    def _answers(self, replies: Iterable[Message], problems: Problems) -> Iterator[Message]:
        for message in replies:
            if not message.has_error():
                yield message
            elif message.error.code == KEY_RETIRED:
                raise FederationError(f"Node {message.metadata.src_node_id} ended the run. {message.error.reason}")
            else:
                problems[message.metadata.src_node_id] = reason_of(message.error)
                # A fixed range is for apps whose numbers of examples stay the same.
                if message.error.code == NO_EXAMPLES and self.state.action == "hold" and self._conventions.value_range:
                    self.state.idle.add(self.membership.positions[message.metadata.src_node_id])

    def _add_upload(self, message: Message, sums: dict[tuple[int, bytes], RunningSum]) -> None:
        started = time.perf_counter()
        position = self.membership.positions.get(message.metadata.src_node_id)
        reply, uploads = disclose(message.content, Reply)
        if len(uploads) != 1 or checksum_of(uploads[0]) != reply.checksum:
            raise ProtocolError("The upload is missing or damaged.")
        upload = EncryptedVector.from_bytes(uploads[0])
        if (upload.header.number, upload.header.contributors) != (self.state.number, (position,)):
            raise ProtocolError("The upload is for another round, or in another site's name.")
        if reply.cohort != self._cohort:
            raise ProtocolError("The upload is masked for other sites than were asked.")
        manifest, agreement = (upload.header.length, upload.manifest), self.membership.agreement
        terms, public_key = agreement.terms, agreement.grants[0].public_key
        running = sums.get(manifest) or RunningSum(terms.encryption, terms.sites, public_key, like=upload)
        running.add(upload)
        sums[manifest] = running
        if reply.order:
            self._orders[reply.order] += 1
        self._note(message, reply)
        self._cost.crypto_seconds += time.perf_counter() - started

    def _note(self, message: Message, reply: Reply) -> None:
        position = self.membership.positions[message.metadata.src_node_id]
        self.state.opened[position] = self.state.number - 1
        self.state.members_known[position] = len(self.membership.positions)
        self.releases.update({figures.number: figures for figures in reply.releases})
        self._cost.bytes_up += size_of(message.content)
        self._cost.crypto_seconds += reply.crypto_seconds


def _listed(problems: Problems) -> str:
    nodes = defaultdict(list)
    for node, reason in problems.items():
        nodes[reason].append(node)
    return "".join(f" {name_nodes(own)}: {reason}" for reason, own in nodes.items())
