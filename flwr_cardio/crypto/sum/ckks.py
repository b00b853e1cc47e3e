"""Exact integer sums under CKKS, on stock SEAL objects.

Sites weight their own values and the server only adds, so one prime suffices and no evaluation key exists. All sites
hold the secret key, so they encrypt symmetrically, which lets SEAL replace half of each ciphertext with a seed.

A ciphertext has 2048 complex slots, and each real or imaginary part holds two integers, as `high * 2^bits + low`.
With B = 2^bits, a part is below B^2 / 2 and the scale is 2^59 / B^2. A coefficient is then below sqrt(2) * 2^58, which
is under half the prime, so nothing wraps. Noise in a part has deviation 3.24 * sqrt(2048 * sites); half the scale is
at least 9.8 of those, and the encoder's own rounding takes under one. SEAL encodes only coefficients below 2^58, which
one site passes only if it fills over 70% of the whole range with a regular pattern; that is refused.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np
import tenseal
from tenseal import sealapi

from flwr_cardio.crypto import framing, seal
from flwr_cardio.crypto.framing import Buffer
from flwr_cardio.crypto.sum.fixed_point import Integers, sum_bits
from flwr_cardio.crypto.sum.scheme import KEY_BITS, KeyPair, without_padding
from flwr_cardio.errors import ProtocolError, RangeError

DEGREE = 4096
# Ciphertexts live under the first prime. TenSEAL, which unlike sealapi serialises a key without a file, demands a
# second. SEAL checks that the 80 bits give 128-bit security; it allows 109.
PRIME_BITS = (60, 20)
VALUES_PER_CIPHERTEXT = 2 * DEGREE


class Ckks:
    def __init__(self, sites: int) -> None:
        self._bits = sum_bits(sites)
        self._scale = 2.0 ** (PRIME_BITS[0] - 1 - 2 * self._bits)

    def generate_keys(self, key_bits: int = KEY_BITS) -> KeyPair:
        return KeyPair(
            _new_context().serialize(
                save_secret_key=True, save_public_key=False, save_galois_keys=False, save_relin_keys=False
            )
        )

    def encrypt(self, secret: bytes, values: Integers) -> bytes:
        encryptor = sealapi.Encryptor(_seal_context(), _key_holder(secret).secret_key().data)
        return framing.join(seal.dump_all(map(encryptor.encrypt_symmetric, self._encode(values))))

    def adder(self, public: bytes, length: int) -> "_Adder":
        return _Adder(length, self._scale)

    def decrypt(self, secret: bytes, ciphertext: Buffer, length: int) -> Integers:
        """Rounds at once: a noisy decryption beside its ciphertext gives the key away, so none leaves here."""
        decryptor = sealapi.Decryptor(_seal_context(), _key_holder(secret).secret_key().data)
        frames, plaintext = _frames(ciphertext, length), sealapi.Plaintext()
        values = np.empty((len(frames), 2, DEGREE), np.int64)
        for part, (high, low) in zip(_load_all(frames, self._scale), values, strict=True):
            decryptor.decrypt(part, plaintext)
            slots = np.fromiter(_encoder().decode_complex(plaintext), np.complex128, DEGREE // 2)
            pairs = np.rint(slots.view(np.float64)).astype(np.int64)
            high[:] = (pairs + (1 << (self._bits - 1))) >> self._bits
            low[:] = pairs - (high << self._bits)
        return without_padding(values.ravel(), length)

    def _encode(self, values: Integers) -> Iterator[Any]:
        plaintext = sealapi.Plaintext()
        for chunk in framing.chunks(values, VALUES_PER_CIPHERTEXT):
            if missing := VALUES_PER_CIPHERTEXT - len(chunk):
                chunk = np.append(chunk, np.zeros(missing, np.int64))
            high, low = chunk.reshape(2, DEGREE)
            slots = ((high << self._bits) + low).astype(np.float64).view(np.complex128)
            try:
                _encoder().encode(slots.tolist(), self._scale, plaintext)
            except ValueError as error:
                raise RangeError("Nearly all values lie at the ends of their range. Raise `value_range`.") from error
            yield plaintext


class _Adder:
    """Adds in place, so that no upload is ever held in its expanded form, which is twice the size."""

    def __init__(self, length: int, scale: float) -> None:
        self._length = length
        self._scale = scale
        self._total: list[Any] = []

    def add(self, ciphertext: Buffer) -> None:
        frames = _frames(ciphertext, self._length)
        if not self._total:
            self._total = list(_load_all(frames, self._scale))
            return
        evaluator, added = sealapi.Evaluator(_seal_context()), 0
        try:
            for total, part in zip(self._total, _load_all(frames, self._scale), strict=True):
                added += 1  # SEAL adds first, and only then refuses a result that would be readable
                with seal.errors():
                    evaluator.add_inplace(total, part)
        except ProtocolError:
            for total, part in zip(self._total, _load_all(frames[:added], self._scale), strict=False):
                evaluator.sub_inplace(total, part)
            raise

    def total(self) -> Iterator[Buffer]:
        return framing.pieces(seal.dump_all(self._total))


def _frames(data: Buffer, length: int) -> list[memoryview]:
    return framing.split(data, math.ceil(length / VALUES_PER_CIPHERTEXT))


def _load_all(frames: Iterable[memoryview], scale: float) -> Iterator[Any]:
    return seal.load_ciphertexts(_seal_context(), frames, scale)


def _new_context() -> Any:
    return tenseal.context(
        tenseal.SCHEME_TYPE.CKKS,
        DEGREE,
        coeff_mod_bit_sizes=list(PRIME_BITS),
        encryption_type=tenseal.ENCRYPTION_TYPE.SYMMETRIC,
        n_threads=1,
    )


@lru_cache(maxsize=1)
def _key_holder(secret: bytes) -> Any:
    """Loading a key takes as long as encrypting 30,000 values."""
    return tenseal.context_from(secret, n_threads=1)


@cache
def _encoder() -> Any:
    return sealapi.CKKSEncoder(_seal_context())


def _seal_context() -> Any:
    return seal.context(DEGREE, PRIME_BITS)
