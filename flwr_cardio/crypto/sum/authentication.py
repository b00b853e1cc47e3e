"""A linear message authentication code, whose tags add as the values do.

    tag = sum over blocks b of r[b] * <k, values of block b> + sum of the contributors' pads    (mod 2^61 - 1)

Each element of k is uniform over 48 bits, each r[b] is a uniform residue, and each pad is used once, so tags reveal
nothing of either. A change in any block leaves its inner product as it was with probability at most 2^-48, and
otherwise moves the tag by a uniform amount. A false sum therefore passes with probability at most 2^-48 + 2^-61.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.crypto.framing import chunks
from flwr_cardio.crypto.sum.fixed_point import Summands
from flwr_cardio.crypto.sum.keystream import Keystream, derive
from flwr_cardio.parallel import in_threads

VERSION = 2
MODULUS = 2**61 - 1
# An element of k is three 16-bit words. A word times a value is under 2^38, so a block's products add up exactly in
# double precision, in any order.
KEY_WORDS = 3
WORD_BITS = 16
BLOCK = 2**14
FACTOR_BYTES = 24


def compute_tag(
    secret: bytes, number: int, subject: bytes, contributors: Iterable[int], values: Summands, version: int = VERSION
) -> int:
    """The tag of sum `number` of the run whose secret this is. `subject` says what the values mean."""

    def derived(purpose: bytes, detail: bytes = subject) -> bytes:
        return derive(secret, b"flwr-cardio sum %d" % version, purpose, b"%d" % number, detail)

    pads = sum(int.from_bytes(derived(b"pad", b"%d:%b" % (site, subject))) for site in contributors)
    stream = Keystream(derived(b"key"))
    if version == 1:
        # The checkpoints of release 0.1.0 have a new k for each block, and no r.
        products = [_inner_product(_next_key(stream, len(block)), block) for block in chunks(values, BLOCK)]
        return (sum(products) + pads) % MODULUS
    of_block = partial(_inner_product, _next_key(stream, min(BLOCK, len(values))))
    parts = in_threads(lambda part: list(map(of_block, chunks(values[part], BLOCK))), values)
    terms = (product * int.from_bytes(stream.read(FACTOR_BYTES, np.uint8).data) for part in parts for product in part)
    return (sum(terms) + pads) % MODULUS


def _next_key(stream: Keystream, length: int) -> NDArray[np.float64]:
    return stream.read(KEY_WORDS * length, "<u2").reshape(KEY_WORDS, length).astype(np.float64)


def _inner_product(key: NDArray[np.float64], block: Summands) -> int:
    partials = key[:, : len(block)] @ block.astype(np.float64)
    return sum(int(each) << (WORD_BITS * place) for place, each in enumerate(partials.tolist()))
