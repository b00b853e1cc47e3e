"""Many byte strings as one, since Flower's cost grows with the number of objects in a message."""

import struct
from collections.abc import Iterable

from flwr_cardio.errors import ProtocolError

LENGTH = struct.Struct("<Q")


def join(parts: Iterable[bytes]) -> bytes:
    return b"".join(piece for part in parts for piece in (LENGTH.pack(len(part)), part))


def split(data: bytes, count: int) -> list[bytes]:
    """The inverse of `join`, for data that must hold exactly `count` parts."""
    parts: list[bytes] = []
    end = 0
    while len(parts) < count and end + LENGTH.size <= len(data):
        start = end + LENGTH.size
        end = start + LENGTH.unpack_from(data, end)[0]
        parts.append(data[start:end])
    if len(parts) != count or end != len(data):
        raise ProtocolError("The message is truncated, or has data left over.")
    return parts
