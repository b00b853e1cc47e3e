"""Many byte strings as one, since Flower's cost grows with the number of objects in a message."""

import io
import struct
from collections.abc import Iterable

from flwr_cardio.errors import ProtocolError

Buffer = bytes | memoryview

LENGTH = struct.Struct("<Q")


def join(parts: Iterable[Buffer]) -> bytes:
    """Unlike `bytes.join`, holds one part at a time."""
    joined = io.BytesIO()
    for part in parts:
        joined.writelines((LENGTH.pack(len(part)), part))
    return joined.getvalue()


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
