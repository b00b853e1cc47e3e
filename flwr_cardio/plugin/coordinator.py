"""The server's side of the protocol: it numbers the sums, adds uploads, and brings each site what it has not seen."""

import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from flwr.app import Message, MessageType, MetricRecord, RecordDict

from flwr_cardio.crypto.sum.packing import Layout
from flwr_cardio.crypto.sum.summation import RunningSum, Sealed
from flwr_cardio.errors import AbsentError, FederationError, ProtocolError, QuorumError
from flwr_cardio.plugin.checkpoint import Cost, Course, Logbook, Snapshot
from flwr_cardio.plugin.exchange import exchange
from flwr_cardio.plugin.handshake import Membership
from flwr_cardio.plugin.protocol import (
    ENVELOPE,
    KEY_RETIRED,
    NO_EXAMPLES,
    Action,
    Conventions,
    Release,
    Reply,
    Request,
    disclose,
    enclose,
    size_of,
)
from flwr_cardio.progress import log


@dataclass(frozen=True)
class Total:
    number: int
    nodes: frozenset[int]
    data: bytes
    layout: Layout


class Coordinator:
    def __init__(self, membership: Membership, conventions: Conventions, wanted_quorum: int) -> None:
        self.membership = membership
        self.wanted_quorum = wanted_quorum
        self.action: Action = "hello"
        """What the sites were last asked."""
        self.edition = 0
        """Counts the models that the mod is to save. An app that saves its own leaves it at 0."""
        self.model: Total | None = None
        self.census: Total | None = None
        self.kept: list[Total] = []
        """Small sums that every site must see, however late. Of the others, only the latest is sent again."""
        self.earlier_models: list[Total] = []
        """Under `replay_missed`, those that some member may not have opened."""
        self.releases: dict[int, Release] = {}
        self.course = Course()
        self.logbook: Logbook | None = None
        """Where to keep checkpoints, if anywhere."""
        self._conventions = conventions
        self._interrupted: Action | None = None
        self._latest: Total | None = None
        self._orders: Counter[tuple[str, ...]] = Counter()
        """In which the sites of the latest census list their arrays."""
        self._number = 0
        self._asked: set[int] = set()
        self._opened: dict[int, int] = {}
        """Node to the last sum that it is known to have opened; absent until it has the key."""
        self._cost = Cost()
        self._started = 0.0

    @property
    def quorum(self) -> int:
        """A sum that is short of what the sites demand would retire their key."""
        return max(self.wanted_quorum, self.membership.min_contributors)

    def training(self, nodes: Iterable[int]) -> list[int]:
        """Those that are not known to be without examples."""
        return [node for node in nodes if self.membership.positions[node] not in self.course.idle]

    def messages(self, nodes: Iterable[int], message_type: str, action: Action, records: RecordDict) -> list[Message]:
        """Begin the next sum."""
        self.action, self._asked = action, set(nodes)
        if self._interrupted:
            # Some sites have already answered, and can only repeat themselves.
            self.action, self._interrupted = self._interrupted, None
            if self.census and self.action in ("train", "release"):
                self._asked = set(self.census.nodes)
        self._number += 1
        if self.action == "hold":
            self._orders.clear()
        seals_model = self.action in ("train", "release")
        order = max(self._orders, key=self._orders.__getitem__, default=()) if seals_model else ()
        self._started = time.perf_counter()
        totals = *self.kept, *self.earlier_models, self.model, self.census, self._latest
        current = sorted({total.number: total.data for total in totals if total}.items())
        if self.logbook and action != "conclude":
            self.logbook.write(self._snapshot(), dict(current))
        messages = []
        for node in sorted(self._asked):
            has_key = node in self._opened
            request = Request(
                action=self.action,
                terms=None if has_key else self.membership.terms,
                grant=None if has_key else self.membership.grants[self.membership.positions[node]],
                number=self._number,
                model=self.model.number if self.model else 0,
                edition=self.edition,
                conventions=self._conventions,
                order=order,
            )
            unseen = [data for number, data in current if number > self._opened.get(node, 0)]
            content = RecordDict({**records, ENVELOPE: enclose(request, unseen)})
            self._cost.bytes_down += size_of(content)
            messages.append(Message(content, node, message_type, group_id=str(self._number)))
        return messages

    def send(self, messages: Iterable[Message]) -> Iterable[Message]:
        return exchange(self.membership.grid, messages, self.membership.timeout, self.quorum)

    def add(self, replies: Iterable[Message]) -> Total:
        """Finish the sum. A failed site or a malformed upload is left out, as long as the quorum holds."""
        # One sum for each layout, so that an odd upload that arrives first cannot shut out the rest.
        sums: dict[tuple[int, bytes], RunningSum] = {}
        problems: Counter[str] = Counter()
        for message in self._answers(replies, problems):
            try:
                self._add_upload(message, sums)
            except ProtocolError as error:
                problems[str(error)] += 1

        best = max(sums.values(), key=lambda running: len(running.contributors), default=None)
        if len(sums) > 1:
            problems["Sites sent arrays of different names, shapes or types."] += len(sums) - 1
        positions = best.contributors if best else set()
        reasons = _listed(problems)
        turnout = f"{len(positions)} of {len(self._asked)} sites contributed"
        missing = [f"Node {node}" for node, position in self.membership.positions.items() if position not in positions]
        left_out = f" Left out: {', '.join(missing)}." if missing else ""
        if best is None or len(positions) < self.quorum:
            remedy = reasons or " The others did not reply in time. Check them, raise `timeout`, or lower `quorum`."
            raise QuorumError(f"No quorum: {turnout}, and {self.quorum} must.{remedy}{left_out}")
        if len(positions) < len(self._asked) and set(problems) != {AbsentError.public}:
            log.warning("Only %s to sum %d.%s%s", turnout, self._number, reasons, left_out)
        self._cost.absent_sites = max(self._cost.absent_sites, len(self.membership.positions) - len(positions))

        started = time.perf_counter()
        self._latest = self._total(best.to_bytes())
        self._cost.crypto_seconds += time.perf_counter() - started
        self._cost.seconds += time.perf_counter() - self._started
        return self._latest

    def add_model(self, replies: Iterable[Message]) -> Total:
        earlier, self.model = self.model, self.add(replies)
        if earlier and self._conventions.replay_missed:
            # A site that has yet to connect has missed them all.
            opened = [self._opened.get(node, 0) for node in self.training(self.membership.positions)]
            seen_by_all = 0 if self.membership.terms.free_seats else min(opened)
            self.earlier_models = [total for total in (*self.earlier_models, earlier) if total.number > seen_by_all]
        return self.model

    def conclude(self) -> None:
        """Bring the last sums to the sites, which release what they may and save the model."""
        messages = self.messages(self.membership.present(), MessageType.TRAIN, "conclude", RecordDict())
        problems: Counter[str] = Counter()
        done = 0
        for message in self._answers(self.send(messages), problems):
            try:
                self._note(message, disclose(message.content, Reply)[0])
                done += 1
            except ProtocolError as error:
                problems[str(error)] += 1
        if self.edition and self.model and not done:
            raise FederationError(f"No site saved the model.{_listed(problems) or ' None replied in time.'}")
        if done < len(self.membership.positions):
            log.warning("Only %d sites received the last sum.%s", done, _listed(problems))

    def released_metrics(self, number: int) -> MetricRecord | None:
        return MetricRecord(dict(self.releases[number].metrics)) if number in self.releases else None

    def take_cost(self) -> Cost:
        """The cost since this was last called."""
        cost, self._cost = self._cost, Cost()
        return cost

    def restore(self, snapshot: Snapshot, sums: Mapping[int, bytes]) -> None:
        """The next call of `messages` repeats the one that the snapshot was taken for."""
        nodes = list(self.membership.positions)
        totals: dict[int | None, Total] = {number: self._total(data) for number, data in sums.items()}
        self.model, self.census, self._latest = map(totals.get, (snapshot.model, snapshot.census, snapshot.latest))
        self.kept = [totals[number] for number in snapshot.kept]
        self.earlier_models = [totals[number] for number in snapshot.earlier_models]
        self.course, self._number = snapshot.course, snapshot.number - 1
        self.membership.min_contributors = snapshot.min_contributors
        self._opened = {nodes[position]: number for position, number in snapshot.opened.items()}
        self._interrupted = snapshot.action

    def _snapshot(self) -> Snapshot:
        members = self.membership
        model, census, latest = (total.number if total else None for total in (self.model, self.census, self._latest))
        return Snapshot(
            course=self.course,
            terms=members.terms,
            grants=members.grants,
            min_contributors=members.min_contributors,
            opened={members.positions[node]: number for node, number in self._opened.items()},
            number=self._number,
            action=self.action,
            model=model,
            census=census,
            latest=latest,
            kept=tuple(total.number for total in self.kept),
            earlier_models=tuple(total.number for total in self.earlier_models),
        )

    def _total(self, data: bytes) -> Total:
        sealed, positions = Sealed.from_bytes(data), self.membership.positions
        nodes = frozenset(node for node, position in positions.items() if position in sealed.header.contributors)
        return Total(sealed.header.number, nodes, data, Layout.from_bytes(sealed.subject))

    def _answers(self, replies: Iterable[Message], problems: Counter[str]) -> Iterator[Message]:
        for message in replies:
            if not message.has_error():
                yield message
            elif message.error.code == KEY_RETIRED:
                raise FederationError(f"Node {message.metadata.src_node_id} ended the run. {message.error.reason}")
            else:
                problems[str(message.error.reason)] += 1
                # A fixed range is for apps whose numbers of examples stay the same.
                if message.error.code == NO_EXAMPLES and self.action == "hold" and self._conventions.value_range:
                    self.course.idle.add(self.membership.positions[message.metadata.src_node_id])

    def _add_upload(self, message: Message, sums: dict[tuple[int, bytes], RunningSum]) -> None:
        started = time.perf_counter()
        node = message.metadata.src_node_id
        reply, uploads = disclose(message.content, Reply)
        if len(uploads) != 1 or zlib.crc32(uploads[0]) != reply.checksum:
            raise ProtocolError("The upload is missing or damaged.")
        upload = Sealed.from_bytes(uploads[0])
        if (upload.header.number, upload.header.contributors) != (self._number, (self.membership.positions.get(node),)):
            raise ProtocolError("The upload is for another round, or in another site's name.")
        layout = upload.header.length, upload.subject
        terms, public_key = self.membership.terms, self.membership.grants[0].public_key
        running = sums.get(layout) or RunningSum(terms.encryption, terms.sites, public_key, like=upload)
        running.add(upload)
        sums[layout] = running
        if reply.order:
            self._orders[reply.order] += 1
        self._note(message, reply)
        self._cost.crypto_seconds += time.perf_counter() - started

    def _note(self, message: Message, reply: Reply) -> None:
        self._opened[message.metadata.src_node_id] = self._number - 1
        self.releases.update({release.number: release for release in reply.releases})
        self._cost.bytes_up += size_of(message.content)
        self._cost.crypto_seconds += reply.crypto_seconds


def _listed(problems: Counter[str]) -> str:
    return "".join(f" [{count}x] {reason}" for reason, count in problems.items())
