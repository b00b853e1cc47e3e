"""Keys derived by HKDF-SHA-256, and the pseudorandom words that AES-256 in counter mode makes of a key."""

from typing import Any

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import DTypeLike, NDArray

from flwr_cardio.crypto import framing

AES_BYTES = 16
# The most that is read at a time. It fits a core's cache beside the values that it is applied to.
BLOCK_BYTES = 2**17
ZEROS = memoryview(bytes(BLOCK_BYTES))


def derive(secret: bytes, *context: bytes, length: int = 32) -> bytes:
    return HKDF(hashes.SHA256(), length=length, salt=None, info=framing.join(context)).derive(secret)


def new_buffer() -> bytearray:
    return bytearray(BLOCK_BYTES + AES_BYTES - 1)


class Keystream:
    def __init__(self, key: bytes, offset: int = 0, buffer: bytearray | None = None) -> None:
        """`offset` is in bytes, and a multiple of 16. Streams that are read in turn may share a `buffer`."""
        counter = (offset // AES_BYTES).to_bytes(AES_BYTES)
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(counter)).encryptor()
        self._buffer = buffer or new_buffer()

    def read(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        """The next words, which last until the buffer is next read into."""
        size = count * np.dtype(dtype).itemsize
        if self._cipher.update_into(ZEROS[:size], self._buffer) != size:
            raise ValueError(f"A keystream gives at most {BLOCK_BYTES} bytes at a time.")
        return np.frombuffer(self._buffer, dtype, count)
