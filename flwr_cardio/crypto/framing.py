"""Many byte strings as one, since Flower's cost grows with the number of objects in a message."""

import io
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from flwr_cardio.errors import ProtocolError

Buffer = bytes | memoryview

LENGTH = struct.Struct("<Q")


def join(parts: Iterable[Buffer | Iterator[Buffer]]) -> bytes:
    """Unlike `bytes.join`, holds one part at a time. A large part may come in pieces, and is then never held whole."""
    joined = io.BytesIO()
    for part in parts:
        start = joined.tell()
        joined.write(bytes(LENGTH.size))
        joined.writelines(part if isinstance(part, Iterator) else [part])
        with joined.getbuffer() as view:
            LENGTH.pack_into(view, start, len(view) - start - LENGTH.size)
    return joined.getvalue()


def pieces(parts: Iterable[Buffer]) -> Iterator[Buffer]:
    """What `join` gives, piece by piece."""
    for part in parts:
        yield LENGTH.pack(len(part))
        yield part


def chunks(items: Any, size: int) -> list[Any]:
    """Slices of a sequence or an array. The last may be short."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def split(data: Buffer, count: int) -> list[memoryview]:
    """The inverse of `join`, for data that must hold exactly `count` parts. Copies nothing."""
    view, end = memoryview(data), 0
    parts: list[memoryview] = []
    while len(parts) < count and end + LENGTH.size <= len(data):
        start = end + LENGTH.size
        end = start + LENGTH.unpack_from(data, end)[0]
        parts.append(view[start:end])
    if len(parts) != count or end != len(data):
        raise ProtocolError("The message is truncated, or has data left over.")
    return parts
