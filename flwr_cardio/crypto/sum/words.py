"""The sum on plain 32-bit words: under masks alone, or with no secrecy at all as a simulation's baseline."""

import secrets
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.crypto.framing import Buffer
from flwr_cardio.crypto.sum.fixed_point import Summands
from flwr_cardio.crypto.sum.masks import Mask, StreamWords, Words
from flwr_cardio.crypto.sum.scheme import KEY_BITS, KeyPair
from flwr_cardio.errors import ProtocolError
from flwr_cardio.parallel import in_threads

# Unsigned words wrap around, so masks and sums are modulo 2^32.
WORD = np.dtype("<u4")
SIGNED_WORD = np.dtype("<i4")


class MasksAlone:
    """Hides nothing by itself. `SiteKey` adds the mask that keeps the sum from the server."""

    def __init__(self, sites: int) -> None:
        pass

    def generate_keys(self, key_bits: int = KEY_BITS) -> KeyPair:
        return KeyPair(secrets.token_bytes(32))

    def encrypt(self, secret: bytes, values: Summands) -> Buffer:
        return values.astype(SIGNED_WORD, copy=False).view(np.uint8).data

    def mask(self, secret: bytes, ciphertext: memoryview, mask: Mask) -> None:
        mask.apply(_read(ciphertext, len(ciphertext) // WORD.itemsize), _add_terms)

    def adder(self, public: bytes, length: int) -> "_Adder":
        return _Adder(length)

    def decrypt(self, secret: bytes, ciphertext: Buffer, length: int) -> Summands:
        return _read(ciphertext, length).view(SIGNED_WORD)


class Unencrypted(MasksAlone):
    def mask(self, secret: bytes, ciphertext: memoryview, mask: Mask) -> None:
        pass


class _Adder:
    def __init__(self, length: int) -> None:
        self._length = length
        self._total: NDArray[np.uint32] | None = None

    def add(self, ciphertext: Buffer) -> None:
        words, total = _read(ciphertext, self._length), self._total
        if total is None:
            self._total = words.copy()
        else:
            in_threads(lambda part: np.add(total[part], words[part], out=total[part]), total)

    def total(self) -> Iterator[Buffer]:
        if self._total is not None:
            yield self._total.view(np.uint8).data


def _add_terms(block: Words, terms: StreamWords) -> None:
    for sign, term in terms:
        sign(block, term, out=block)


def _read(data: Buffer, length: int) -> NDArray[np.uint32]:
    if len(data) != length * WORD.itemsize:
        raise ProtocolError("The vector has the wrong length.")
    return np.frombuffer(data, WORD)
