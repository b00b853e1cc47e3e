"""What the server and a site say to each other, and how it rides in Flower's records."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, Error, RecordDict
from pydantic import ConfigDict, Field

from flwr_cardio import __version__
from flwr_cardio.crypto.sum.agreement import Card, Grant, Terms
from flwr_cardio.crypto.sum.fixed_point import MAX_SITES
from flwr_cardio.crypto.sum.packing import MAX_VALUE_RANGE, MIN_VALUE_RANGE
from flwr_cardio.crypto.sum.summation import MAX_SUMS
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import (
    CardioError,
    EmptySiteError,
    IntegrityError,
    PlainMessageError,
    PolicyError,
    ProtocolError,
)

ENVELOPE = "flwr-cardio"
ARRAYS = "arrays"
TOTALS = "totals"
LABEL = "flwr-cardio.label"
EXAMPLES = "num-examples"

# Codes of the mod's error replies; Flower's own are below 10. After the first, the run cannot go on.
KEY_RETIRED = 100
SITE_FAILED = 101
REFUSED = 102
NO_EXAMPLES = 103

Action = Literal["hello", "deal", "train", "hold", "send_held", "report", "remask", "conclude", "end"]


class Conventions(WireModel):
    """What the strategy was told about the app."""

    arrays: str = ARRAYS
    """The record in which a handler expects the model."""
    weight: str = EXAMPLES
    """The metric by which replies are weighted."""
    value_range: Annotated[float, Field(ge=MIN_VALUE_RANGE, le=MAX_VALUE_RANGE)] | None = None
    replay_missed: bool = False


class Request(WireModel):
    """The server's words. The sums that the site has not yet seen travel beside them.

    hello      show a card
    deal       seal the run's key to every member, making it first if there is none
    train      run the handler and upload its reply
    hold       run the handler, keep its reply, and upload only its number of examples and its bounds: the census
    send_held  upload the reply that was held, now scaled by the census
    report     run the handler and upload its reply, less any model
    remask     upload the same again, masked for another cohort
    conclude   only open the sums, and save the model
    end        delete the run's keys
    """

    version: str = __version__
    action: Action
    terms: Terms | None = None
    grant: Grant | None = None
    number: Annotated[int, Field(ge=0, lt=MAX_SUMS)] = 0
    """Of the sum to contribute to."""
    cohort: Annotated[tuple[int, ...], Field(max_length=MAX_SITES)] = ()
    """The positions of all who are asked for that sum, in order. Their masks cancel only if all of them answer."""
    model: int = 0
    """The sum that holds the global model, or 0 before the first."""
    edition: Annotated[int, Field(ge=0)] = 0
    """Of the model to save at the end, or 0 to save none."""
    conventions: Conventions = Conventions()
    order: tuple[str, ...] = ()
    """In which to pack the model's arrays, since each site may list them in its own."""


class PooledFigures(WireModel):
    """A sum's pooled figures, from a site whose policy lets the server see them. Never its model."""

    model_config = ConfigDict(allow_inf_nan=True)

    number: int
    metrics: dict[str, float | list[float]]
    totals: dict[str, list[float]]


class Reply(WireModel):
    """A site's words. Its upload travels beside them."""

    version: str = __version__
    card: Card | None = None
    expected_sites: Annotated[int, Field(ge=0, le=MAX_SITES)] = 0
    min_contributors: int = 0
    keeps_results: bool = False
    grants: tuple[Grant, ...] = ()
    releases: tuple[PooledFigures, ...] = ()
    cohort: tuple[int, ...] = ()
    """For which the upload is masked."""
    checksum: int = 0
    """Of the upload. Damage that only the sites could notice would retire the key."""
    crypto_seconds: float = 0.0
    order: tuple[str, ...] = ()
    """Of the arrays that it holds."""


Words = TypeVar("Words", Request, Reply)


def enclose(words: Request | Reply, sums: Sequence[bytes] = ()) -> ArrayRecord:
    return bytes_to_record([words.to_bytes(), *sums])


def bytes_to_record(parts: Sequence[bytes]) -> ArrayRecord:
    arrays = (Array(dtype="uint8", shape=(len(part),), stype=ENVELOPE, data=part) for part in parts)
    return ArrayRecord({str(n): array for n, array in enumerate(arrays)})


def record_to_bytes(record: ArrayRecord) -> list[bytes]:
    return [record[str(n)].data for n in range(len(record))]


def disclose(content: RecordDict, kind: type[Words]) -> tuple[Words, list[bytes]]:
    try:
        first, *sums = record_to_bytes(content.array_records[ENVELOPE])
    except (KeyError, ValueError) as error:
        raise PlainMessageError(PlainMessageError.public) from error
    words = kind.from_bytes(first)
    if words.version != __version__:
        raise ProtocolError(f"The other side does not run flwr-cardio {__version__}. Install one version everywhere.")
    return words, sums


def checksum_of(data: bytes) -> int:
    """The sum of its 64-bit words. A CRC would take the server longer than adding masked uploads does."""
    words = np.frombuffer(data, "<u8", len(data) // 8)
    return (int(words.sum()) + int.from_bytes(data[words.nbytes :])) % 2**64


def public_error(failure: BaseException) -> Error:
    """A fixed code and a fixed sentence, which are all that the server learns of a failure."""
    kinds = {IntegrityError: KEY_RETIRED, PolicyError: REFUSED, EmptySiteError: NO_EXAMPLES}
    code = next((code for kind, code in kinds.items() if isinstance(failure, kind)), SITE_FAILED)
    return Error(code, failure.public if isinstance(failure, CardioError) else CardioError.public)


def size_of(content: RecordDict) -> int:
    """Flower's own count of a ConfigRecord fails on an empty list."""
    return sum(r.count_bytes() if isinstance(r, ArrayRecord) else len(r.deflate()) for r in content.values())
