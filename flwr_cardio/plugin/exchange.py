"""One round trip to the sites. It is polled for more often than Flower would, and outlasts a site's restart."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from flwr.app import Error, Message
from flwr.serverapp import Grid

from flwr_cardio.errors import listing
from flwr_cardio.progress import log

CONNECT_SECONDS = 120.0
MAX_RESENDS = 3
# Flower's error codes for a message, a reply or a node that is unavailable, and for a ClientApp that crashed.
LOST = (3, 4, 5, 8)


def reason_of(error: Error) -> str:
    """Flower's own words for a node that was lost speak of its internals."""
    return "The site's connection broke, or its process ended." if error.code in LOST else str(error.reason)


def name_nodes(nodes: Iterable[int]) -> str:
    """`consortium run` puts a site's name in place of each."""
    return listing([f"Node {node}" for node in sorted(nodes)])


def pause(since: float, longest: float = 0.5, *, shortest: float = 0.1) -> None:
    """Between two polls: short just after the last event, when the next is near, and longer as the wait goes on."""
    time.sleep(min(longest, max(shortest, (time.monotonic() - since) / 10)))


def exchange(grid: Grid, messages: Iterable[Message], timeout: float, needed: int = 0) -> Iterator[Message]:
    """The replies that arrive in time. A site that was lost is waited for only if `needed` cannot be had without it."""
    if getattr(grid, "delivers_at_once", False):
        yield from grid.send_and_receive(messages, timeout=timeout)
        return
    started, messages = time.monotonic(), list(messages)
    for message in messages:
        # Flower would drop it after 12 hours, while we still wait for its reply.
        message.metadata.ttl = max(message.metadata.ttl, timeout)
    pending = dict(zip(grid.push_messages(messages), messages, strict=False))
    lost: dict[int, tuple[Message, Message]] = {}
    resent: Counter[int] = Counter()
    answered, last_loss = 0, started
    while time.monotonic() < started + timeout:
        for reply in grid.pull_messages(list(pending)) if pending else ():
            message = pending.pop(reply.metadata.reply_to_message_id)
            node = message.metadata.dst_node_id
            is_lost = reply.has_error() and reply.error.code in LOST
            if is_lost:
                # The SuperLink reports a loss in its own name, and not in the node's.
                reply = Message(reply.error, reply_to=message)
            if is_lost and resent[node] < MAX_RESENDS:
                log.warning("Node %d dropped out. It is asked again if it returns in time.", node)
                lost[node], last_loss = (message, reply), time.monotonic()
            else:
                answered += not reply.has_error()
                yield reply
        worth_waiting = answered < needed <= answered + len(lost) and time.monotonic() < last_loss + CONNECT_SECONDS
        if not pending and not worth_waiting:
            break
        for node in lost.keys() & set(grid.get_node_ids()) if lost else ():
            first = lost.pop(node)[0]
            sent = first.metadata
            again = Message(first.content, node, sent.message_type, ttl=sent.ttl, group_id=sent.group_id)
            pending |= dict.fromkeys(grid.push_messages([again]), again)
            resent[node] += 1
        pause(started)
    yield from (reply for _, reply in lost.values())
