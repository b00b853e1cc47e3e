"""Exact integer sums under CKKS, on stock SEAL objects.

Sites weight their own values and the server only adds, so one prime suffices and no evaluation key exists. All sites
hold the secret key, so they encrypt symmetrically, which lets SEAL replace half of each ciphertext with a seed.

A ciphertext has 2048 complex slots, and each real or imaginary part holds two integers, as `high * 2^bits + low`.
With B = 2^bits, a part is below B^2 / 2 and the scale is 2^59 / B^2. A coefficient is then below sqrt(2) * 2^58, which
is under half the prime, so nothing wraps. Noise in a part has deviation 3.5 * sqrt(2048 * sites), dither included; half
the scale is at least 9.1 of those, and the encoder's arithmetic takes under one. SEAL encodes only coefficients below
2^58, which one site passes only if it fills over 70% of the whole range with a regular pattern; that is refused.
"""

import io
import math
import secrets
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import tenseal
import zstandard
from numpy.typing import NDArray
from tenseal import sealapi

from flwr_cardio.crypto import framing, seal
from flwr_cardio.crypto.framing import Buffer
from flwr_cardio.crypto.sum.fixed_point import Summands, sum_bits
from flwr_cardio.crypto.sum.keystream import Keystream
from flwr_cardio.crypto.sum.masks import Mask, StreamWords, Words
from flwr_cardio.crypto.sum.scheme import KEY_BITS, KeyPair, without_padding
from flwr_cardio.errors import ProtocolError, RangeError
from flwr_cardio.parallel import map_on_all_cores

Result = TypeVar("Result")

DEGREE = 4096
# Ciphertexts live under the first prime. TenSEAL, which unlike sealapi serialises a key without a file, demands a
# second. SEAL checks that the 80 bits give 128-bit security; it allows 109.
PRIME_BITS = (60, 20)
VALUES_PER_CIPHERTEXT = 2 * DEGREE
# The deviation, in each coefficient, of secret noise that is added before the encoder rounds. Without it, the rounding
# errors in a sum would show a key holder how the sum was split among the sites.
DITHER = 1.25

# SEAL's header: magic, its own size and the version; the compression; two spare bytes; the size of the whole object.
SEAL_HEADER = struct.Struct("<5sBHQ")
# A seeded ciphertext is that header, 97 bytes of parameters, the polynomial c0, and 81 bytes for the seed of c1.
C0_START = SEAL_HEADER.size + 97
FRAME_BYTES = C0_START + 8 * DEGREE + 81
# Of 60-bit terms, so many can be added to a residue within a signed 64-bit word.
TERMS_PER_REDUCTION = 6

# A task's values stay under the megabyte above which joblib would pass them through a file.
CIPHERTEXTS_PER_TASK = 8
# Starting the worker processes takes about as long as this many tasks.
MIN_TASKS_FOR_WORKERS = 128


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

    def encrypt(self, secret: bytes, values: Summands) -> bytes:
        tasks = framing.chunks(values, CIPHERTEXTS_PER_TASK * VALUES_PER_CIPHERTEXT)
        # Unlike `bytes.join`, this never holds the upload twice.
        upload = io.BytesIO()
        upload.writelines(_each(partial(self._encrypt, secret), tasks, "Encrypting"))
        return upload.getvalue()

    def mask(self, secret: bytes, ciphertext: memoryview, mask: Mask) -> None:
        """Adds to c0 modulo the prime. SEAL then takes the result for any other ciphertext."""
        frames = np.frombuffer(ciphertext, np.uint8).reshape(-1, framing.LENGTH.size + FRAME_BYTES)
        start = framing.LENGTH.size + C0_START
        mask.apply(frames[:, start : start + 8 * DEGREE].view("<u8"), _add_modulo_prime)

    def adder(self, public: bytes, length: int) -> "_Adder":
        return _Adder(length, self._scale)

    def decrypt(self, secret: bytes, ciphertext: Buffer, length: int) -> Summands:
        frames = [np.frombuffer(frame, np.uint8) for frame in _frames(ciphertext, length)]
        values = np.empty((len(frames), VALUES_PER_CIPHERTEXT), np.int32)
        results = _each(partial(self._decrypt, secret), framing.chunks(frames, CIPHERTEXTS_PER_TASK), "Decrypting")
        for result, rows in zip(results, framing.chunks(values, CIPHERTEXTS_PER_TASK), strict=True):
            rows[:] = result.reshape(rows.shape)
        return without_padding(values.ravel(), length)

    def _encrypt(self, secret: bytes, values: Summands) -> bytes:
        padded = np.zeros((math.ceil(len(values) / VALUES_PER_CIPHERTEXT), 2, DEGREE), np.int64)
        padded.ravel()[: len(values)] = values
        parts = ((padded[:, 0] << self._bits) + padded[:, 1]).astype(np.float64)
        # The embedding is orthogonal, so noise in the slots is spread evenly over the coefficients.
        parts += _secret_noise(parts.size, DITHER * math.sqrt(DEGREE / 2) / self._scale).reshape(parts.shape)
        ciphertexts = map(_cipher(secret)[0].encrypt_symmetric, map(self._encode, parts.view(np.complex128)))
        frames = map(partial(_uncompressed, zstandard.ZstdDecompressor()), seal.dump_all(ciphertexts))
        return b"".join(framing.pieces(frames))

    def _encode(self, slots: NDArray[np.complex128]) -> Any:
        plaintext = sealapi.Plaintext()
        try:
            _encoder().encode(slots.tolist(), self._scale, plaintext)
        except ValueError as error:
            raise RangeError("Nearly all values lie at the ends of their range. Raise `value_range`.") from error
        return plaintext

    def _decrypt(self, secret: bytes, frames: list[NDArray[np.uint8]]) -> Summands:
        """Rounds at once: a noisy decryption beside its ciphertext gives the key away, so none leaves here."""
        plaintext, values = sealapi.Plaintext(), np.empty((len(frames), 2, DEGREE), np.int32)
        ciphertexts = _load_all((frame.data for frame in frames), self._scale)
        for ciphertext, (high, low) in zip(ciphertexts, values, strict=True):
            _cipher(secret)[1].decrypt(ciphertext, plaintext)
            slots = np.fromiter(_encoder().decode_complex(plaintext), np.complex128, DEGREE // 2)
            pairs = np.rint(slots.view(np.float64)).astype(np.int64)
            wide_high = (pairs + (1 << (self._bits - 1))) >> self._bits
            low[:] = pairs - (wide_high << self._bits)
            # A value that is out of range must stay so in 32 bits.
            high[:] = np.minimum(np.maximum(wide_high, -(2**30)), 2**30)
        return values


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


def _each(function: Callable[[Any], Result], tasks: list[Any], title: str) -> Iterator[Result]:
    """SEAL holds the GIL, so only processes can share its work."""
    return map(function, tasks) if len(tasks) < MIN_TASKS_FOR_WORKERS else map_on_all_cores(function, tasks, title)


def _secret_noise(count: int, deviation: float) -> NDArray[np.float64]:
    """Uniform. Each coefficient is a weighted sum of 4096 of these, and so is very nearly normal."""
    words = Keystream(secrets.token_bytes(32)).read(count, "<i2")
    return words.astype(np.float64) * (deviation * math.sqrt(12) / 2**16)


def _uncompressed(decompressor: zstandard.ZstdDecompressor, frame: bytes) -> bytes:
    """sealapi always writes zstd, but also reads a plain object, in which c0 can be masked."""
    version = SEAL_HEADER.unpack_from(frame)[0]
    body = decompressor.decompress(frame[SEAL_HEADER.size :], max_output_size=FRAME_BYTES)
    if SEAL_HEADER.size + len(body) != FRAME_BYTES:
        raise ProtocolError("This SEAL writes its ciphertexts in another layout. Install TenSEAL 0.3.")
    return SEAL_HEADER.pack(version, 0, 0, FRAME_BYTES) + body


def _add_modulo_prime(block: Words, terms: StreamWords) -> None:
    """The prime is 2^60 - 16383, so 60 random bits are within 2^-46 of a uniform residue."""
    total = block.astype(np.int64)
    for count, (sign, term) in enumerate(terms, 1):
        term >>= 64 - PRIME_BITS[0]
        sign(total, term.view(np.int64), out=total)
        if count % TERMS_PER_REDUCTION == 0:
            _reduce(total)
    block[:] = _reduce(total)


def _reduce(words: Words) -> Words:
    """In place. NumPy divides by a constant much faster than it takes a remainder."""
    words -= words // _prime() * _prime()
    return words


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
def _cipher(secret: bytes) -> tuple[Any, Any]:
    """An encryptor and a decryptor. Loading a key takes as long as encrypting 30,000 values."""
    holder = tenseal.context_from(secret, n_threads=1)
    key = holder.secret_key().data
    return sealapi.Encryptor(_seal_context(), key), sealapi.Decryptor(_seal_context(), key)


@cache
def _prime() -> int:
    return int(_seal_context().first_context_data().parms().coeff_modulus()[0].value())


@cache
def _encoder() -> Any:
    return sealapi.CKKSEncoder(_seal_context())


def _seal_context() -> Any:
    return seal.context(DEGREE, PRIME_BITS)
