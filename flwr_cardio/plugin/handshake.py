"""The server's part in key agreement: it gathers cards, names the dealer, and keeps the sealed copies to hand on.

A mod runs only around handlers that the app registered, so the handshake travels in train messages.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid

from flwr_cardio.crypto.sum.agreement import Card, Grant, Terms
from flwr_cardio.crypto.sum.scheme import Encryption
from flwr_cardio.errors import FederationError, ProtocolError, UnapprovedRunError
from flwr_cardio.plugin.exchange import CONNECT_SECONDS, LOST, exchange, name_nodes, reason_of
from flwr_cardio.plugin.protocol import ENVELOPE, KEY_RETIRED, Reply, Request, disclose, enclose
from flwr_cardio.progress import log

POLL_SECONDS = 0.2
NO_MOD = "\nCheck that its ClientApp has a train handler, and `encryption_mod` first among its mods."


@dataclass(frozen=True)
class KeyAgreement:
    """What the server holds of the run's key: nothing that it can open."""

    terms: Terms
    grants: tuple[Grant, ...]
    min_contributors: int
    """The fewest with which every member will open a sum."""


class Membership:
    """The run's members. Seats are kept for the sites that are expected and have not yet connected."""

    agreement: KeyAgreement

    def __init__(self, grid: Grid, encryption: Encryption, key_bits: int, timeout: float) -> None:
        self.grid = grid
        self.timeout = timeout
        self.positions: dict[int, int] = {}
        """Flower's node id to the position among the members."""
        self.keepers: set[int] = set()
        """The nodes that will write the results."""
        self._least = 1
        self._encryption = encryption
        self._key_bits = key_bits
        self._cards: dict[int, Card] = {}
        self._seats = 0
        self._turned_away: set[int] = set()

    def found(self, min_sites: int, *, everyone: bool = False, roster: int = 0) -> None:
        """Wait for `min_sites` nodes, or for all that the sites expect, and have the first make the key.

        A `roster` of that many sites is waited for, but `min_sites` of them will do if the rest refuse or stay away.
        """
        wait = min(self.timeout, CONNECT_SECONDS)
        deadline = time.monotonic() + wait
        refusals: dict[int, str] = {}
        # Flower may start the ServerApp before any node is known, and only the sites can say how many they are.
        while True:
            if newcomers := self._strangers() - refusals.keys():
                refusals |= self._greet(newcomers)
                continue
            needed = max(min_sites, self._least, self._seats if everyone else 0)
            awaited = roster - len(self._cards) - len(refusals) if time.monotonic() < deadline else 0
            if len(self._cards) >= needed and awaited <= 0:
                break
            if refusals and roster - len(refusals) < needed:
                raise FederationError(" ".join(list(refusals.values())[: roster or 1]))
            if 0 < self._seats < needed:
                raise FederationError(
                    f"The run needs {needed} sites, but there are only {self._seats}. Add nodes (in simulation, "
                    f'--federation-config "num-supernodes={needed}"), or lower `quorum` and `min_*_nodes`.'
                )
            if len(self._cards) < needed and time.monotonic() > deadline:
                turnout = f"Only {len(self._cards)} of {needed} sites connected in {wait:g} s. Start the others."
                raise FederationError(" ".join([turnout, *refusals.values()]))
            time.sleep(POLL_SECONDS)
        self._seats = max(self._seats, len(self._cards))
        if problems := self._deal():
            raise FederationError(*problems.values())

    def restore(self, agreement: KeyAgreement, nodes: Sequence[int]) -> None:
        """In place of `found`, for a run that was stopped. `nodes` are the members' ids now."""
        self.agreement, self._seats, self._least = agreement, agreement.terms.sites, agreement.min_contributors
        self._cards = dict(zip(nodes, agreement.terms.members, strict=True))
        self.positions = {node: position for position, node in enumerate(nodes)}

    def present(self, wanted: int = 0) -> list[int]:
        """The members that are connected, once latecomers are admitted. Waits a while for `wanted` of them."""
        deadline = time.monotonic() + min(self.timeout, CONNECT_SECONDS)
        self._admit(self._strangers())
        while len(nodes := sorted(self.positions.keys() & set(self.grid.get_node_ids()))) < wanted:
            if time.monotonic() > deadline:
                break
            time.sleep(POLL_SECONDS)
            self._admit(self._strangers() - self._turned_away)
        return nodes

    def end(self) -> None:
        """Have every site that is connected delete the run's keys."""
        replies, _ = self._ask(self._cards.keys() & set(self.grid.get_node_ids()), Request(action="end"))
        if left := len(self._cards) - len(replies):
            log.warning("Sites that did not confirm that they deleted the run's keys: %d.", left)

    def _admit(self, strangers: set[int]) -> None:
        seated = sorted(strangers)[: self._seats - len(self._cards)]
        problems = {node: f"Node {node} is one more than the sites expect." for node in strangers.difference(seated)}
        problems |= self._greet(seated)
        # Only the dealer can hand the key on. While it is away, latecomers wait.
        if len(self._cards) > len(self.positions) and next(iter(self._cards)) in self.grid.get_node_ids():
            problems |= self._deal()
        for node in problems.keys() - self._turned_away:
            log.warning("%s The run goes on with its members so far.", problems[node])
        self._turned_away.update(problems)

    def _strangers(self) -> set[int]:
        return set(self.grid.get_node_ids()) - self._cards.keys()

    def _greet(self, nodes: Collection[int]) -> dict[int, str]:
        replies, problems = self._ask(nodes, Request(action="hello"))
        for node, reply in sorted(replies.items()):
            if reply.card is None:
                problems[node] = f"Node {node} showed no identity."
                continue
            self._cards[node] = reply.card
            self._least = max(self._least, reply.min_contributors)
            if reply.keeps_results:
                self.keepers.add(node)
            if not self.positions:
                self._seats = max(self._seats, reply.expected_sites)
        return problems

    def _deal(self) -> dict[int, str]:
        dealer, cards = next(iter(self._cards)), tuple(self._cards.values())
        free = self._seats - len(cards)
        terms = Terms(encryption=self._encryption, members=cards, free_seats=free, key_bits=self._key_bits)
        replies, problems = self._ask([dealer], Request(action="deal", terms=terms))
        studies = dict.fromkeys(card.study for card in cards)
        if problems and len(studies) > 1:
            # The dealer is only the first to notice.
            groups = (name_nodes(n for n, card in self._cards.items() if card.study == study) for study in studies)
            return {dealer: f"{UnapprovedRunError.public} These groups differ: {'; '.join(groups)}."}
        if problems or len(replies[dealer].grants) != len(cards):
            return problems or {dealer: f"Node {dealer} did not seal the key to every site."}
        self.agreement = KeyAgreement(terms, replies[dealer].grants, self._least)
        self.positions = {node: position for position, node in enumerate(self._cards)}
        return {}

    def _ask(self, nodes: Collection[int], request: Request) -> tuple[dict[int, Reply], dict[int, str]]:
        """Each node's reply, or else what went wrong with it."""
        messages = [Message(RecordDict({ENVELOPE: enclose(request)}), node, MessageType.TRAIN) for node in nodes]
        replies = {}
        reasons = dict.fromkeys(nodes, f"It did not answer in {self.timeout:g} s. Check it, or raise `timeout`.")
        for message in exchange(self.grid, messages, self.timeout, len(messages)) if messages else ():
            node = message.metadata.src_node_id
            try:
                if message.has_error():
                    explained = message.error.code >= KEY_RETIRED or message.error.code in LOST
                    reasons[node] = reason_of(message.error) + ("" if explained else NO_MOD)
                else:
                    replies[node] = disclose(message.content, Reply)[0]
            except ProtocolError as error:
                reasons[node] = str(error)
        return replies, {n: f"Node {n} cannot take part: {reasons[n]}" for n in nodes if n not in replies}
