"""What an additively homomorphic scheme must offer."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol

from flwr_cardio.crypto.framing import Buffer
from flwr_cardio.crypto.sum.fixed_point import Summands
from flwr_cardio.crypto.sum.masks import Mask
from flwr_cardio.errors import ProtocolError

Encryption = Literal["ckks", "paillier", "masks", "none"]

# Of a Paillier modulus. 3072 bits match the 128-bit security of our CKKS parameters, and 2048 give about 112.
KEY_BITS = 3072
MIN_KEY_BITS = 2048
MAX_KEY_BITS = 8192


@dataclass(frozen=True)
class KeyPair:
    secret: bytes = field(repr=False)
    public: bytes = b""
    """What the server needs in order to add."""


class Adder(Protocol):
    """A running sum of ciphertexts."""

    def add(self, ciphertext: Buffer) -> None:
        """Raises ProtocolError for a malformed ciphertext, and then leaves the sum as it was."""

    def total(self) -> Iterator[Buffer]:
        """The sum's ciphertext, in pieces."""


class Scheme(Protocol):
    """Exact addition of integer vectors, for sums within `fixed_point.sum_limit(sites)`."""

    def __init__(self, sites: int) -> None: ...

    def generate_keys(self, key_bits: int = KEY_BITS) -> KeyPair:
        """A scheme whose keys have one size ignores `key_bits`."""

    def encrypt(self, secret: bytes, values: Summands) -> Buffer: ...

    def mask(self, secret: bytes, ciphertext: memoryview, mask: Mask) -> None:
        """In place, and in the group in which the server adds, so that opposite masks cancel exactly."""

    def adder(self, public: bytes, length: int) -> Adder: ...

    def decrypt(self, secret: bytes, ciphertext: Buffer, length: int) -> Summands:
        """The result is not yet authenticated. Raises ProtocolError for a malformed ciphertext."""


def without_padding(slots: Summands, length: int) -> Summands:
    """No tag covers the spare slots. Were they ignored, the server could test one site's values there unnoticed."""
    if slots[length:].any():
        raise ProtocolError("The ciphertext holds more than its values.")
    return slots[:length]
