"""What the server and a site say to each other, and how it rides in Flower's records."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeVar

from flwr.app import Array, ArrayRecord, RecordDict
from pydantic import Field

from flwr_cardio import __version__
from flwr_cardio.crypto.agreement import Card, Grant, Terms
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import ProtocolError

ENVELOPE = "flwr-cardio"
ARRAYS = "arrays"
TOTALS = "totals"
EXAMPLES = "num-examples"

# The code of an error reply after which the run cannot go on. Flower's own codes are below 10.
KEY_RETIRED = 100

Action = Literal["hello", "deal", "contribute", "hold", "release"]


class Request(WireModel):
    """The server's words. The sums that the site has not yet seen travel beside them.

    hello       show a card
    deal        make the run's key and seal it to every member
    contribute  run the handler and seal its reply
    hold        run the handler, keep its reply, and seal only its number of examples: the census
    release     seal the reply that was held, now weighted by the census
    """

    version: str = __version__
    action: Action
    terms: Terms | None = None
    grant: Grant | None = None
    number: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Of the sum to contribute to."""
    model: int = 0
    """The sum that holds the global model, or 0 before the first."""
    value_range: Annotated[float, Field(gt=0)] = 1.0


class Release(WireModel):
    """A sum's pooled figures, from a site whose policy lets the server see them. Never its model."""

    number: int
    metrics: dict[str, list[float]]
    totals: dict[str, list[float]]


class Reply(WireModel):
    """A site's words. Its upload travels beside them."""

    version: str = __version__
    card: Card | None = None
    expected_sites: int = 0
    keeps_results: bool = False
    grants: tuple[Grant, ...] = ()
    releases: tuple[Release, ...] = ()
    crypto_seconds: float = 0.0


Words = TypeVar("Words", Request, Reply)


def enclose(words: Request | Reply, sums: Sequence[bytes] = ()) -> ArrayRecord:
    parts = enumerate([words.to_bytes(), *sums])
    return ArrayRecord({str(n): Array(dtype="uint8", shape=(len(p),), stype=ENVELOPE, data=p) for n, p in parts})


def disclose(content: RecordDict, kind: type[Words]) -> tuple[Words, list[bytes]]:
    try:
        envelope = content.array_records[ENVELOPE]
        first, *sums = (envelope[str(n)].data for n in range(len(envelope)))
    except (KeyError, ValueError) as error:
        raise ProtocolError("The message is not encrypted. Use the strategy and the client mod together.") from error
    words = kind.from_bytes(first)
    if words.version != __version__:
        raise ProtocolError(f"The other side does not run flwr-cardio {__version__}. Install one version everywhere.")
    return words, sums


def size_of(content: RecordDict) -> int:
    return sum(record.count_bytes() for record in content.values())
