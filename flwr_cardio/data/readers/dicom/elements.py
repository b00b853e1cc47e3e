"""The values of a DICOM file's elements, taken raw (PS3.5, section 7).

Building pydicom's objects for every element of every file takes most of the time that a study needs to load, and its
typed values reject much that scanners really write.
"""

import math
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, lru_cache

from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRBigEndian, ExplicitVRLittleEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

from flwr_cardio.data.tree import MAX_FILE_BYTES, File
from flwr_cardio.errors import DataError

PREAMBLE_BYTES = 132
FIRST_AFTER_META = 0x00030000
PIXEL_DATA = 0x7FE00010
ITEM, END_OF_ITEM = 0xFFFEE000, 0xFFFEE00D
UNDEFINED_LENGTH = 0xFFFFFFFF
SHORT_VRS, LONG_VRS = ({vr.encode() for vr in vrs} for vrs in (EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32))
PRIVATE_BLOCKS = range(0x10, 0x18)
BINARY_FORMATS = {"US": "H", "UL": "I", "FD": "d", "FL": "f"}
_HEADS = {order: (struct.Struct(f"{order}HH2sH").unpack_from, struct.Struct(f"{order}I").unpack_from) for order in "<>"}


class Elements:
    """A data set. An element that is absent, empty or malformed reads as empty."""

    def __init__(self, values: dict[int, bytes], order: str) -> None:
        self.values = values
        self.order = order

    def text(self, keyword: str) -> str:
        value = self.values.get(_describe(keyword)[0])
        if not value or value.isascii():
            return (value or b"").decode().strip(" \0")
        names = self.values.get(_describe("SpecificCharacterSet")[0], b"").decode(errors="replace").strip(" \0")
        with warnings.catch_warnings(action="ignore"):
            return decode_bytes(value, convert_encodings(names.split("\\")), set()).strip(" \0")

    def numbers(self, keyword: str) -> tuple[float, ...]:
        tag, code = _describe(keyword)
        value = self.values.get(tag)
        return _numbers(value, code and self.order + code) if value else ()

    def number(self, *keywords: str) -> float | None:
        """The first of these that has a value."""
        for keyword in keywords:
            if values := self.numbers(keyword):
                return values[0]
        return None

    def items(self, tag: int) -> list["Elements"]:
        return [Elements(item, self.order) for item in _read_items(self.values.get(tag, b""), 0, self.order)[0]]

    def private(self, creator: bytes, group: int, element: int) -> bytes:
        """A maker's own element, from whichever of the group's first blocks the maker reserved (PS3.5, 7.8.1)."""
        for block in PRIVATE_BLOCKS:
            if self.values.get(group << 16 | block, b"").strip(b" \0").upper() == creator:
                return self.values.get(group << 16 | block << 8 | element, b"")
        return b""

    def with_groups(self, keyword: str) -> list["Elements"]:
        """For each item of an enhanced file's functional groups, these elements overlaid with the groups' content."""
        merged = []
        for item in self.items(_describe(keyword)[0]):
            values = dict(self.values)
            for tag, value in item.values.items():
                is_private = tag >> 16 & 1
                if not is_private and value[:2] in (b"\xfe\xff", b"\xff\xfe"):
                    for group in _read_items(value, 0, self.order)[0]:
                        values.update(group)
            merged.append(Elements(values, self.order))
        return merged


def is_dicom(start: bytes) -> bool:
    """Old exports have no preamble, and begin with an element of group 2 or 8."""
    return start[128:PREAMBLE_BYTES] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0")


@contextmanager
def reading(file: File, *, with_pydicom: bool = False) -> Iterator[None]:
    """A damaged file can make a parser or a codec raise nearly anything, and pydicom's warnings quote header values."""
    try:
        with warnings.catch_warnings(action="ignore") if with_pydicom else nullcontext():
            yield
    except DataError:
        raise
    except Exception as error:
        raise DataError(f"{file.name} is damaged and cannot be decoded. Export it again.") from error


def open_body(content: bytes) -> tuple[Elements, bytes, int]:
    """The file meta elements; and the bytes that hold the data set, with its offset in them."""
    values, start = _read_set(content, PREAMBLE_BYTES if content[128:PREAMBLE_BYTES] == b"DICM" else 0, "<", meta=True)
    meta = Elements(values, "<")
    if meta.text("TransferSyntaxUID") != DeflatedExplicitVRLittleEndian:
        return meta, content, start
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    body = inflater.decompress(content[start:], MAX_FILE_BYTES)
    if inflater.unconsumed_tail:
        raise DataError("It inflates to over the limit of 1 GiB for one file. Export it in smaller parts.")
    return meta, body, 0


def parse(content: bytes) -> tuple[Elements, str, int, memoryview]:
    """The elements before the pixel data, the transfer syntax, and the pixel data's offset and bytes."""
    meta, body, start = open_body(content)
    syntax = meta.text("TransferSyntaxUID") or str(ExplicitVRLittleEndian)
    order = ">" if syntax == ExplicitVRBigEndian else "<"
    values, at = _read_set(body, start, order)
    offset = at + (12 if body[at + 4 : at + 6] in LONG_VRS else 8)
    length = int.from_bytes(body[offset - 4 : offset], "little" if order == "<" else "big")
    pixels = memoryview(body)[offset : None if length == UNDEFINED_LENGTH else offset + length]
    return Elements(meta.values | values, order), syntax, offset, pixels


def _read_set(
    data: bytes, at: int, order: str, *, meta: bool = False, nested: bool = False
) -> tuple[dict[int, bytes], int]:
    """Values by tag, and where reading stopped: at the pixel data, after the meta group or at the end of an item."""
    head, long_length = _HEADS[order]
    stop = FIRST_AFTER_META if meta else END_OF_ITEM if nested else PIXEL_DATA
    # Some files misstate whether their VRs are explicit, so the first element decides.
    explicit = data[at + 4 : at + 6] in SHORT_VRS or data[at + 4 : at + 6] in LONG_VRS
    values, last = {}, len(data) - 8
    while at <= last:
        group, element, vr, length = head(data, at)
        tag = group << 16 | element
        # A deflated data set may begin with any bytes.
        if tag >= stop or (meta and group != 2):
            break
        at += 8
        if not explicit:
            (length,) = long_length(data, at - 4)
        elif vr in LONG_VRS:
            (length,) = long_length(data, at)
            at += 4
        end = _read_items(data, at, order)[1] if length == UNDEFINED_LENGTH else at + length
        values[tag] = data[at:end]
        at = end
    return values, at


def _read_items(data: bytes, at: int, order: str) -> tuple[list[dict[int, bytes]], int]:
    """A sequence's items, and where it ends."""
    head, long_length = _HEADS[order]
    items = []
    while at < len(data):
        (group, element, *_), (length,) = head(data, at), long_length(data, at + 4)
        at += 8
        if group << 16 | element != ITEM:
            break
        if length == UNDEFINED_LENGTH:
            item, at = _read_set(data, at, order, nested=True)
            at += 8
        else:
            item = _read_set(data[at : at + length], 0, order)[0]
            at += length
        items.append(item)
    return items, at


@lru_cache(maxsize=4096)
def _numbers(value: bytes, binary_format: str) -> tuple[float, ...]:
    # Some exporters write numbers in their own locale. The standard gives a comma no other meaning in them.
    texts = value.rstrip(b"\0").replace(b",", b".").split(b"\\")
    try:
        numbers = sum(struct.iter_unpack(binary_format, value), ()) if binary_format else tuple(map(float, texts))
    except (ValueError, struct.error):
        return ()
    return numbers if math.isfinite(sum(numbers)) else ()


@cache
def _describe(keyword: str) -> tuple[int, str]:
    tag = tag_for_keyword(keyword)
    assert tag is not None
    return tag, BINARY_FORMATS.get(dictionary_VR(tag), "")
