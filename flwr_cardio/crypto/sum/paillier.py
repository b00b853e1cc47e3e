"""Exact integer sums under standard Paillier: c = (1 + n)^m * r^n mod n^2.

A plaintext holds as many signed values as fit, as the digits of one number in base 2^`sum_bits`. Randomisers follow
Damgård, Jurik and Nielsen: r = h^a for a fixed h = -x^2 and a fresh `a` half as long as n, so that r^n is a product of
precomputed powers. Whoever holds the primes works modulo p^2 and q^2 apart, in both directions.

A 3072-bit key holds 133 values, so each takes about 6 bytes.
"""

import math
import secrets
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import accumulate, repeat
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpz

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.framing import Buffer, chunks
from flwr_cardio.crypto.sum.fixed_point import Summands, sum_bits
from flwr_cardio.crypto.sum.masks import Mask
from flwr_cardio.crypto.sum.scheme import KEY_BITS, MIN_KEY_BITS, KeyPair, without_padding
from flwr_cardio.errors import PolicyError, ProtocolError
from flwr_cardio.parallel import map_on_all_cores

Big = Any
"""A gmpy2 integer."""

CIPHERTEXTS_PER_TASK = 8
PRIMALITY_ROUNDS = 40


class Paillier:
    def __init__(self, sites: int) -> None:
        self._bits = sum_bits(sites)

    def generate_keys(self, key_bits: int = KEY_BITS) -> KeyPair:
        p = q = _blum_prime(key_bits // 2)
        while gmpy2.gcd(p - 1, q - 1) != 2:
            q = _blum_prime(key_bits - key_bits // 2)
        n = PublicKey(p * q).n
        h = -(mpz(secrets.randbelow(int(n))) ** 2) % n
        return KeyPair(framing.join(map(to_bytes, (p, q, h))), to_bytes(n))

    def encrypt(self, secret: bytes, values: Summands) -> bytes:
        step = CIPHERTEXTS_PER_TASK * private_key(secret).slots(self._bits)
        return b"".join(map_on_all_cores(partial(_encrypt, secret, self._bits), chunks(values, step), "Encrypting"))

    def mask(self, secret: bytes, ciphertext: memoryview, mask: Mask) -> None:
        """Adds to each plaintext modulo n."""
        key = private_key(secret)
        pairs = zip(key.numbers(ciphertext), mask.residues(int(key.n)), strict=False)
        ciphertext[:] = key.write([number * (1 + residue * key.n) % key.square for number, residue in pairs])

    def adder(self, public: bytes, length: int) -> "_Adder":
        return _Adder(PublicKey(mpz.from_bytes(public)), self._bits, length)

    def decrypt(self, secret: bytes, ciphertext: Buffer, length: int) -> Summands:
        return _decrypt_once(secret, self._bits, bytes(ciphertext), length).copy()


class PublicKey:
    def __init__(self, n: Big) -> None:
        if n.bit_length() < MIN_KEY_BITS:
            raise PolicyError(f"A Paillier key must have at least {MIN_KEY_BITS} bits, not {n.bit_length()}.")
        self.n = n
        self.square = n * n
        self.ciphertext_bytes: int = math.ceil(self.square.bit_length() / 8)

    def slots(self, bits: int) -> int:
        """Values in a plaintext, which then lies within ±n / 2."""
        return int(self.n.bit_length() - 2) // bits

    def read(self, data: Buffer, bits: int, length: int) -> list[Big]:
        if len(data) != self.ciphertext_bytes * math.ceil(length / self.slots(bits)):
            raise ProtocolError("The ciphertext has the wrong length.")
        numbers = self.numbers(data)
        if not all(0 < number < self.square for number in numbers):
            raise ProtocolError("The ciphertext was not made with this run's key.")
        return numbers

    def numbers(self, data: Buffer) -> list[Big]:
        return [mpz.from_bytes(bytes(part)) for part in chunks(data, self.ciphertext_bytes)]

    def write(self, numbers: Sequence[Big]) -> bytes:
        return b"".join(number.to_bytes(self.ciphertext_bytes) for number in numbers)


class EncryptionKey(PublicKey):
    """Encrypts without the primes. Numbers modulo n^2 are kept as two digits in base n, which saves a fifth."""

    def __init__(self, n: Big, h: Big) -> None:
        super().__init__(n)
        self._powers = [[divmod(power, n) for power in row] for row in _power_table(n, h, self.square)]

    def encrypt(self, message: Big) -> Big:
        n = self.n
        high, low = message % n, mpz(1)
        for powers, digit in zip(self._powers, secrets.token_bytes(len(self._powers)), strict=True):
            power_high, power_low = powers[digit]
            cross = high * power_low + low * power_high
            carry, low = divmod(low * power_low, n)
            high = (cross + carry) % n
        return high * n + low


class PrivateKey(PublicKey):
    def __init__(self, p: Big, q: Big, h: Big) -> None:
        super().__init__(p * q)
        self.p, self.q, self.h = p, q, h
        self._halves = _Half(p, self.n, h), _Half(q, self.n, h)
        self._p_inverse, self._p_square_inverse = gmpy2.invert(p, q), gmpy2.invert(p * p, q * q)

    def encrypt(self, message: Big) -> Big:
        exponent = secrets.token_bytes(_exponent_bytes(self.n))
        at_p, at_q = (half.randomise(1 + message * self.n, exponent) for half in self._halves)
        return at_p + self.p**2 * ((at_q - at_p) * self._p_square_inverse % self.q**2)

    def decrypt(self, ciphertext: Big) -> Big:
        """From 0 to n - 1."""
        at_p, at_q = (half.decrypt(ciphertext) for half in self._halves)
        return at_p + self.p * ((at_q - at_p) * self._p_inverse % self.q)

    def decrypt_slots(self, ciphertext: Big, bits: int) -> list[int]:
        return list(unpack(self.decrypt(ciphertext), self.n, bits, self.slots(bits), -(1 << (bits - 1))))


class _Half:
    """The arithmetic modulo the square of one prime."""

    def __init__(self, prime: Big, n: Big, h: Big) -> None:
        self._prime, self._square, self._n, self._h = prime, prime * prime, n, h
        self._inverse = gmpy2.invert((prime - 1) * (n // prime), prime)

    def randomise(self, product: Big, exponent: bytes) -> Big:
        square = self._square
        for powers, digit in zip(self._powers, exponent, strict=True):
            product = product * powers[digit] % square
        return product

    def decrypt(self, ciphertext: Big) -> Big:
        return gmpy2.powmod(ciphertext, self._prime - 1, self._square) // self._prime * self._inverse % self._prime

    @cached_property
    def _powers(self) -> list[list[Big]]:
        return list(_power_table(self._n, self._h, self._square))


class _Adder:
    def __init__(self, key: PublicKey, bits: int, length: int) -> None:
        self._key, self._bits, self._length = key, bits, length
        self._total: list[Big] = []

    def add(self, ciphertext: Buffer) -> None:
        numbers = self._key.read(ciphertext, self._bits, self._length)
        for index, total in enumerate(self._total):
            numbers[index] = numbers[index] * total % self._key.square
        self._total = numbers

    def total(self) -> Iterator[Buffer]:
        return (self._key.write([number]) for number in self._total)


@lru_cache(maxsize=1)
def private_key(secret: bytes) -> PrivateKey:
    """Kept for its tables, which take as long to build as 250 ciphertexts."""
    return PrivateKey(*(mpz.from_bytes(bytes(part)) for part in framing.split(secret, 3)))


def pack(values: Sequence[int], bits: int, lowest: int) -> Big:
    """The sum of value i * 2^(bits * i). gmpy2 takes no negative digit, so all are lifted and then lowered."""
    return gmpy2.pack([value - lowest for value in values], bits) + lowest * _ones(len(values), bits)


def unpack(message: Big, n: Big, bits: int, count: int, lowest: int) -> Iterable[int]:
    """The inverse of `pack`, modulo n, for values from `lowest` to below `lowest` + 2^bits."""
    lifted = (message - lowest * _ones(count, bits)) % n
    # Whether an addition above the last digit wraps past n depends on the values, so none may go unnoticed.
    if lifted >> (bits * count):
        raise ProtocolError("The ciphertext holds more than its values.")
    # A set bit above the last digit makes gmpy2 return the leading zeros too.
    return (int(digit) + lowest for digit in gmpy2.unpack(gmpy2.bit_set(lifted, bits * count), bits)[:count])


def _ones(count: int, bits: int) -> Big:
    return gmpy2.pack([1] * count, bits)


def _encrypt(secret: bytes, bits: int, values: Summands) -> bytes:
    key = private_key(secret)
    messages = (pack(row, bits, -(1 << (bits - 1))) for row in chunks(values.tolist(), key.slots(bits)))
    return key.write([key.encrypt(message) for message in messages])


@lru_cache(maxsize=1)
def _decrypt_once(secret: bytes, bits: int, ciphertext: bytes, length: int) -> Summands:
    """Simulated sites share a process, and all open the same sum."""
    tasks = chunks(private_key(secret).read(ciphertext, bits, length), CIPHERTEXTS_PER_TASK)
    slots = np.concatenate(list(map_on_all_cores(partial(_decrypt, secret, bits), tasks, "Decrypting")))
    return without_padding(slots, length)


def _decrypt(secret: bytes, bits: int, numbers: Sequence[Big]) -> Summands:
    return np.array([private_key(secret).decrypt_slots(number, bits) for number in numbers], np.int32).ravel()


def _power_table(n: Big, h: Big, modulus: Big) -> Iterator[list[Big]]:
    """[i][d] is (h^n)^(d * 256^i). At 3072 bits that is 20 MB modulo a prime's square, and 40 MB modulo n^2."""
    base = gmpy2.powmod(h, n, modulus)
    for _ in range(_exponent_bytes(n)):
        *row, base = accumulate(repeat(base, 256), lambda a, b: a * b % modulus, initial=mpz(1))
        yield row


def _blum_prime(bits: int) -> Big:
    """3 modulo 4. Its top two bits are set, so that a product of two has its full length."""
    while True:
        candidate = mpz(secrets.randbits(bits) | 3 << (bits - 2) | 3)
        if gmpy2.is_prime(candidate, PRIMALITY_ROUNDS):
            return candidate


def _exponent_bytes(n: Big) -> int:
    return math.ceil(int(n.bit_length()) / 16)


def to_bytes(number: Big) -> bytes:
    return bytes(number.to_bytes(math.ceil(number.bit_length() / 8)))
