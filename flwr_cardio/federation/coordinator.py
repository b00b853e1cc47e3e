"""The server's side of the protocol: it numbers the sums, adds uploads, and brings each site what it has not seen."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from flwr.app import Message, RecordDict

from flwr_cardio.crypto.packing import Layout
from flwr_cardio.crypto.summation import RunningSum, Sealed
from flwr_cardio.errors import FederationError, ProtocolError
from flwr_cardio.federation.handshake import Membership
from flwr_cardio.federation.protocol import (
    ENVELOPE,
    KEY_RETIRED,
    Action,
    Release,
    Reply,
    Request,
    disclose,
    enclose,
    size_of,
)
from flwr_cardio.progress import log


@dataclass
class Cost:
    """Of one or more exchanges, all sites together."""

    seconds: float = 0.0
    crypto_seconds: float = 0.0
    bytes_up: int = 0
    bytes_down: int = 0
    absent_sites: int = 0


@dataclass(frozen=True)
class Total:
    number: int
    nodes: frozenset[int]
    data: bytes
    names: frozenset[str]
    """Of the arrays in it, which are public."""


class Coordinator:
    def __init__(self, membership: Membership, *, quorum: int, value_range: float) -> None:
        self.membership = membership
        self.quorum = quorum
        self.model: Total | None = None
        self.census: Total | None = None
        self.kept: list[Total] = []
        """Small sums that every site must see, however late. Of the others, only the latest is sent again."""
        self.releases: dict[int, Release] = {}
        self._value_range = value_range
        self._latest: Total | None = None
        self._number = 0
        self._opened: dict[int, int] = {}
        """Node to the last sum that it is known to have opened; absent until it has the key."""
        self._cost = Cost()
        self._started = 0.0

    def messages(self, nodes: Iterable[int], message_type: str, action: Action, records: RecordDict) -> list[Message]:
        """Begin the next sum."""
        self._number += 1
        self._started = time.perf_counter()
        current = sorted({t.number: t.data for t in (*self.kept, self.model, self.census, self._latest) if t}.items())
        messages = []
        for node in nodes:
            has_key = node in self._opened
            request = Request(
                action=action,
                terms=None if has_key else self.membership.terms,
                grant=None if has_key else self.membership.grants[self.membership.positions[node]],
                number=self._number,
                model=self.model.number if self.model else 0,
                value_range=self._value_range,
            )
            unseen = [data for number, data in current if number > self._opened.get(node, 0)]
            content = RecordDict({**records, ENVELOPE: enclose(request, unseen)})
            self._cost.bytes_down += size_of(content)
            messages.append(Message(content, node, message_type, group_id=str(self._number)))
        return messages

    def add(self, replies: Iterable[Message]) -> Total:
        """Finish the sum. A failed site or a malformed upload is left out, as long as the quorum holds."""
        # One sum for each layout, so that an odd upload that arrives first cannot shut out the rest.
        sums: dict[tuple[int, bytes], RunningSum] = {}
        problems: Counter[str] = Counter()
        for message in replies:
            if message.has_error() and message.error.code == KEY_RETIRED:
                raise FederationError(f"Node {message.metadata.src_node_id} ended the run. {message.error.reason}")
            if message.has_error():
                problems[str(message.error.reason)] += 1
                continue
            try:
                self._add_upload(message, sums)
            except ProtocolError as error:
                problems[str(error)] += 1

        best = max(sums.values(), key=lambda running: len(running.contributors), default=None)
        if len(sums) > 1:
            problems["Sites sent arrays of different names or shapes."] += len(sums) - 1
        positions = best.contributors if best else set()
        reasons = "".join(f" [{count}x] {reason}" for reason, count in problems.items())
        turnout = f"{len(positions)} of {len(self.membership.positions)} sites contributed"
        if best is None or len(positions) < self.quorum:
            remedy = reasons or " The others did not reply in time. Check them, raise `timeout`, or lower `quorum`."
            raise FederationError(f"No quorum: {turnout}, and {self.quorum} must.{remedy}")
        if absent := len(self.membership.positions) - len(positions):
            log.warning("Only %s to sum %d.%s", turnout, self._number, reasons)
            self._cost.absent_sites = max(self._cost.absent_sites, absent)

        started = time.perf_counter()
        nodes = frozenset(node for node, position in self.membership.positions.items() if position in positions)
        total = best.total()
        names = frozenset(entry.name for entry in Layout.from_bytes(total.subject).entries)
        self._latest = Total(self._number, nodes, total.to_bytes(), names)
        self._cost.crypto_seconds += time.perf_counter() - started
        self._cost.seconds += time.perf_counter() - self._started
        return self._latest

    def take_cost(self) -> Cost:
        """The cost since this was last called."""
        cost, self._cost = self._cost, Cost()
        return cost

    def _add_upload(self, message: Message, sums: dict[tuple[int, bytes], RunningSum]) -> None:
        started = time.perf_counter()
        node = message.metadata.src_node_id
        reply, uploads = disclose(message.content, Reply)
        if len(uploads) != 1:
            raise ProtocolError("The reply holds no single upload.")
        upload = Sealed.from_bytes(uploads[0])
        if (upload.header.number, upload.header.contributors) != (self._number, (self.membership.positions.get(node),)):
            raise ProtocolError("The upload is for another round, or in another site's name.")
        layout = upload.header.length, upload.subject
        terms, public_key = self.membership.terms, self.membership.grants[0].public_key
        running = sums.get(layout) or RunningSum(terms.encryption, len(terms.members), public_key, like=upload)
        running.add(upload)
        sums[layout] = running

        self._opened[node] = self._number - 1
        self.releases.update({release.number: release for release in reply.releases})
        self._cost.bytes_up += size_of(message.content)
        self._cost.crypto_seconds += reply.crypto_seconds + time.perf_counter() - started
