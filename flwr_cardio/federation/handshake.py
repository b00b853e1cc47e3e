"""The server's part in key agreement: it gathers cards, names the dealer, and keeps the sealed copies to hand on.

A mod runs only around handlers that the app registered, so the handshake travels in train messages.
"""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid

from flwr_cardio.crypto.agreement import Card, Grant, Terms
from flwr_cardio.crypto.schemes import Encryption
from flwr_cardio.errors import FederationError
from flwr_cardio.federation.protocol import ENVELOPE, Reply, Request, disclose, enclose

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Membership:
    terms: Terms
    positions: Mapping[int, int]
    """Flower's node id to the position among the members."""
    grants: tuple[Grant, ...]
    keepers: frozenset[int]
    """The nodes that will write the results."""


def agree_on_key(grid: Grid, encryption: Encryption, *, min_sites: int, wait: float, timeout: float) -> Membership:
    """`wait` bounds the seconds for the nodes to connect, `timeout` those for a reply."""
    cards: dict[int, Card] = {}
    keepers = set()
    # Flower may start the ServerApp before any node is known, and only the sites can say how many they are.
    expected = min_sites
    while len(cards) < expected:
        newcomers = _wait_for_nodes(grid, expected, wait) - cards.keys()
        for node, reply in _ask(grid, newcomers, Request(action="hello"), timeout).items():
            if reply.card is None:
                raise FederationError(f"Node {node} showed no identity.")
            cards[node] = reply.card
            if reply.keeps_results:
                keepers.add(node)
            expected = max(expected, reply.expected_sites)

    nodes = sorted(cards)
    terms = Terms(encryption=encryption, members=tuple(cards[node] for node in nodes))
    grants = _ask(grid, nodes[:1], Request(action="deal", terms=terms), timeout)[nodes[0]].grants
    if len(grants) != len(nodes):
        raise FederationError(f"Node {nodes[0]} did not seal the key to every site.")
    return Membership(terms, {node: position for position, node in enumerate(nodes)}, grants, frozenset(keepers))


def _wait_for_nodes(grid: Grid, count: int, seconds: float) -> set[int]:
    deadline = time.monotonic() + seconds
    while len(nodes := set(grid.get_node_ids())) < count:
        if time.monotonic() > deadline:
            raise FederationError(f"Only {len(nodes)} of {count} sites connected in {seconds:g} s. Start the others.")
        time.sleep(POLL_SECONDS)
    return nodes


def _ask(grid: Grid, nodes: Iterable[int], request: Request, timeout: float) -> dict[int, Reply]:
    messages = [Message(RecordDict({ENVELOPE: enclose(request)}), node, MessageType.TRAIN) for node in nodes]
    replies = {}
    for message in grid.send_and_receive(messages, timeout=timeout):
        if message.has_error():
            raise FederationError(f"Node {message.metadata.src_node_id} cannot take part: {message.error.reason}")
        replies[message.metadata.src_node_id] = disclose(message.content, Reply)[0]
    if len(replies) < len(messages):
        raise FederationError(
            f"A site did not answer the key agreement in {timeout:g} s. Check it, or raise `timeout`."
        )
    return replies
