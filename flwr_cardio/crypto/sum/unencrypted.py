"""The same sum with no secrecy, as a simulation's baseline."""

from collections.abc import Iterator

import numpy as np

from flwr_cardio.crypto.framing import Buffer
from flwr_cardio.crypto.sum.fixed_point import Integers
from flwr_cardio.crypto.sum.scheme import KEY_BITS, KeyPair
from flwr_cardio.errors import ProtocolError

WORD = np.dtype("<i4")


class Unencrypted:
    def __init__(self, sites: int) -> None:
        pass

    def generate_keys(self, key_bits: int = KEY_BITS) -> KeyPair:
        return KeyPair(b"")

    def encrypt(self, secret: bytes, values: Integers) -> bytes:
        return values.astype(WORD).tobytes()

    def adder(self, public: bytes, length: int) -> "_Adder":
        return _Adder(length)

    def decrypt(self, secret: bytes, ciphertext: Buffer, length: int) -> Integers:
        return _read(ciphertext, length)


class _Adder:
    def __init__(self, length: int) -> None:
        self._length = length
        self._total: Integers | int = 0

    def add(self, ciphertext: Buffer) -> None:
        self._total += _read(ciphertext, self._length)

    def total(self) -> Iterator[Buffer]:
        yield np.asarray(self._total, WORD).tobytes()


def _read(data: Buffer, length: int) -> Integers:
    if len(data) != length * WORD.itemsize:
        raise ProtocolError("The vector has the wrong length.")
    return np.frombuffer(data, WORD).astype(np.int64)
