"""Decoding the images of a DICOM file.

The JPEG family goes to imagecodecs. GDCM, pydicom's usual choice, is slower and ends the process on some damaged files.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import generate_frames

from flwr_cardio.data.readers.dicom.elements import open_body, reading
from flwr_cardio.data.readers.dicom.header import Encoding, Image
from flwr_cardio.errors import DataError

END_OF_IMAGE = b"\xff\xd9"
MAX_PADDING = 8
START_OF_FRAME = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
DECODERS: dict[str, str] = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
}


def decode(images: Sequence[Image]) -> Iterator[NDArray[Any]]:
    """Rescaled (row, column) pixels of images that lie in one file."""
    first = images[0]
    file, encoding, shape = first.file, first.encoding, (first.acquisition.rows, first.acquisition.columns)
    content = file.read()
    with reading(file):
        body = open_body(content)[1] if encoding.syntax == uid.DeflatedExplicitVRLittleEndian else content
        arrays = stored_frames(memoryview(body)[first.offset :], encoding, shape, [image.number for image in images])
    # The bits above those stored may hold an overlay.
    spare = max(encoding.bits_allocated - encoding.bits_stored, 0)
    for image, array in zip(images, arrays, strict=True):
        pixels = (array << spare) >> spare if spare else array
        slope, intercept = image.rescale
        yield pixels if image.rescale == (1, 0) else pixels * np.float32(slope) + np.float32(intercept)


def stored_frames(
    data: memoryview, encoding: Encoding, shape: tuple[int, int], numbers: Sequence[int]
) -> list[NDArray[Any]]:
    """Every bit as it is stored. `data` begins with the pixel data's value."""
    dtype = np.dtype(f"{'i' if encoding.signed else 'u'}{encoding.bits_allocated // 8}")
    if encoding.syntax in uid.UncompressedTransferSyntaxes:
        dtype = dtype.newbyteorder(">" if encoding.syntax == uid.ExplicitVRBigEndian else "<")
        stored = np.ndarray((encoding.images, *shape), dtype, data)
        return [stored[number] for number in numbers]
    if encoding.syntax in DECODERS or encoding.syntax == uid.RLELossless:
        streams = list(generate_frames(bytes(data), number_of_frames=encoding.images))
        return [_decompress(streams[number], encoding.syntax, shape, dtype) for number in numbers]
    raise DataError(f"It has the transfer syntax {encoding.syntax}, which is not read. Export it plain.")


def _decompress(stream: bytes, syntax: str, shape: tuple[int, int], dtype: np.dtype[Any]) -> NDArray[Any]:
    if syntax == uid.RLELossless:
        size = shape[0] * shape[1] * dtype.itemsize
        return np.frombuffer(imagecodecs.dicomrle_decode(stream, dtype, out=size), dtype).reshape(shape)
    # Decoders fill in what a stream lacks, and trust the size that it claims.
    end = stream.rindex(END_OF_IMAGE, -MAX_PADDING - len(END_OF_IMAGE))
    if _claimed_shape(stream) != shape:
        raise ValueError("The compressed image is of another size.")
    decoder = getattr(imagecodecs, DECODERS[syntax])
    pixels = np.asarray(decoder(stream)).reshape(shape)
    # libjpeg paints grey once the data runs out. A whole image is the same whatever follows it.
    ends_flat = syntax in uid.JPEGTransferSyntaxes and pixels[-1, 0] and (pixels[-1] == pixels[-1, 0]).all()
    if ends_flat and not np.array_equal(pixels, decoder(stream[:end] + b"\x5a" * pixels.nbytes + END_OF_IMAGE)):
        raise ValueError("The compressed image is incomplete.")
    return pixels.astype(dtype, copy=False)


def _claimed_shape(stream: bytes) -> tuple[int, int]:
    """Rows and columns, from JPEG's start-of-frame segment or JPEG 2000's SIZ."""
    if not stream.startswith(b"\xff\xd8"):
        width, height, left, top = struct.unpack_from(">4I", stream, stream.index(b"\xff\x4f\xff\x51") + 8)
        return height - top, width - left
    at = 2
    while stream[at + 1] not in START_OF_FRAME:
        at += 1 if stream[at + 1] == 0xFF else 2 + int.from_bytes(stream[at + 2 : at + 4])
    rows, columns = struct.unpack_from(">2H", stream, at + 5)
    return rows, columns
