"""Pairwise masks, which hide each upload from whoever holds the run's key, and cancel in the sum of a whole cohort.

A cohort is here the sites that the server asks for one sum.

Two sites derive a keystream from their X25519 keys for the run. The earlier adds it and the later subtracts it. Each
stream is bound to all that the two must agree on, so uploads that were made for different things never cancel.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from numpy.typing import NDArray

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.sum.keystream import BLOCK_BYTES, Keystream, derive, new_buffer
from flwr_cardio.parallel import in_threads

# A site masks with at most this many others. Fewer colluders than that cannot cut the honest sites in two.
NEIGHBOURS = 32
# Drawn beyond a modulus's size, which leaves a residue within 2^-128 of uniform.
SPARE_BYTES = 16

Words = NDArray[Any]
StreamWords = Iterator[tuple[np.ufunc, Words]]
"""Each stream's next words, with `np.add` or `np.subtract`."""


@dataclass(frozen=True)
class Mask:
    streams: tuple[tuple[int, bytes], ...] = ()
    """Each keystream's sign and key."""
    tag: int = 0

    def with_stream(self, sign: int, key: bytes) -> "Mask":
        return Mask((*self.streams, (sign, key)), self.tag)

    def apply(self, words: Words, combine: Callable[[Words, StreamWords], None]) -> None:
        """Has `combine` add the streams to `words` in place, in its own arithmetic, a block of rows at a time."""
        row_bytes = words[:1].nbytes

        def apply_to(rows: slice) -> None:
            buffer, offset = new_buffer(), rows.start * row_bytes
            streams = [
                (np.add if sign > 0 else np.subtract, Keystream(key, offset, buffer)) for sign, key in self.streams
            ]
            for block in framing.chunks(words[rows], BLOCK_BYTES // row_bytes):
                combine(
                    block, ((sign, each.read(block.size, block.dtype).reshape(block.shape)) for sign, each in streams)
                )

        in_threads(apply_to, words)

    def residues(self, modulus: int) -> Iterator[int]:
        """Without end."""
        size, buffer = modulus.bit_length() // 8 + 1 + SPARE_BYTES, new_buffer()
        streams = [(sign, Keystream(key, buffer=buffer)) for sign, key in self.streams]
        while True:
            yield sum(sign * int.from_bytes(each.read(size, np.uint8).data) for sign, each in streams) % modulus


def pairwise_mask(private_key: bytes, position: int, cohort: Mapping[int, bytes], purpose: bytes) -> Mask:
    """`cohort` maps its members' positions to their public keys. `purpose` is a digest of what the sum is for."""
    members = framing.join(b"%d:%b" % member for member in sorted(cohort.items()))
    cohort_digest, own = hashlib.sha256(members).digest(), X25519PrivateKey.from_private_bytes(private_key)
    streams, tag = [], 0
    for other in neighbours(position, list(cohort), cohort_digest):
        shared = own.exchange(X25519PublicKey.from_public_bytes(cohort[other]))
        pair = b"%d:%d" % (min(position, other), max(position, other))
        keys = derive(shared, b"flwr-cardio mask 1", purpose, cohort_digest, pair, length=64)
        sign = 1 if position < other else -1
        streams.append((sign, keys[:32]))
        tag += sign * int.from_bytes(keys[32:])
    return Mask(tuple(streams), tag)


def neighbours(position: int, cohort: list[int], seed: bytes) -> set[int]:
    """The nearest on a ring, which in a cohort of up to 33 are all the others."""
    ring = sorted(cohort, key=lambda member: hashlib.sha256(b"%d:%b" % (member, seed)).digest())
    place, reach = ring.index(position), NEIGHBOURS // 2
    return {ring[(place + step) % len(ring)] for step in range(-reach, reach + 1)} - {position}
