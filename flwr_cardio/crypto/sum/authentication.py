"""A linear message authentication code, whose tags add as the values do.

    tag = <key, values> + sum of the contributors' pads    (mod 2^61 - 1)

Each element of the key is uniform over 48 bits, and each pad is used once, so tags reveal nothing of the key. A sum
that differs from the true one in any value, or claims other contributors, passes with probability about 2^-48.
"""

from collections.abc import Iterable

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.sum.fixed_point import Integers

MODULUS = 2**61 - 1
# A key element is three 16-bit words. A word times a value is under 2^38, so a block's products fit 64 bits.
KEY_WORDS = 3
WORD_BITS = 16
BLOCK = 2**14


def compute_tag(secret: bytes, number: int, manifest: bytes, contributors: Iterable[int], values: Integers) -> int:
    """The tag of sum `number` of the run whose secret this is. `manifest` says what the values mean."""
    pads = (int.from_bytes(_derive(secret, b"pad", number, b"%d:%b" % (site, manifest))) for site in contributors)
    return (_inner_product(_derive(secret, b"key", number, manifest), values) + sum(pads)) % MODULUS


def _derive(secret: bytes, purpose: bytes, number: int, detail: bytes) -> bytes:
    info = framing.join([b"flwr-cardio sum 1", purpose, b"%d" % number, detail])
    return HKDF(hashes.SHA256(), length=32, salt=None, info=info).derive(secret)


def _inner_product(seed: bytes, values: Integers) -> int:
    stream = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor()
    product = 0
    for block in framing.chunks(values, BLOCK):
        words = np.frombuffer(stream.update(bytes(2 * KEY_WORDS * len(block))), "<u2").reshape(KEY_WORDS, -1)
        for position, partial in enumerate((words.astype(np.int64) @ block).tolist()):
            product += partial << (WORD_BITS * position)
    return product
