"""A cine's frames under packed Paillier.

Each frame starts a new ciphertext, so a pixel lies in the same slot of every frame and frames can be added. Slots have
headroom for that, which costs decryption nothing: the key holder first folds several ciphertexts into one, shifting
each into the spare bits of the one before, and decrypts only the full ones.
"""

import math
from dataclasses import dataclass
from functools import partial

import gmpy2
import numpy as np

from flwr_cardio.crypto.framing import Buffer, chunks
from flwr_cardio.crypto.studies.pixels import PixelCoding, Pixels
from flwr_cardio.crypto.studies.study_keys import PrivateStudyKey, PublicStudyKey, encryption_key
from flwr_cardio.crypto.sum.paillier import PublicKey, pack, unpack
from flwr_cardio.parallel import map_on_all_cores

# Each about a quarter of a second.
ENCRYPTIONS_PER_TASK = 128
DECRYPTIONS_PER_TASK = 24


@dataclass(frozen=True)
class EncryptedFrames:
    """All that anyone without the private key has to work on."""

    count: int
    headroom: int
    ciphertexts: Buffer
    """Frame after frame."""
    ones: Buffer
    """A ciphertext with 1 in each slot, by which a constant is added without knowing how wide the slots are."""


def ciphertexts_per_frame(key: PublicKey, coding: PixelCoding, pixels: int) -> int:
    return math.ceil(pixels / key.slots(coding.slot_bits))


def encrypt_frames(key: PublicStudyKey, frames: Pixels, coding: PixelCoding) -> EncryptedFrames:
    """`frames` has frames on its first axis."""
    slots = key.paillier.slots(coding.slot_bits)
    tasks = [task for frame in frames for task in chunks(frame.ravel(), ENCRYPTIONS_PER_TASK * slots)]
    ciphertexts = b"".join(map_on_all_cores(partial(_encrypt, key, coding), tasks, "Encrypting"))
    ones = encryption_key(key).encrypt(pack([1] * slots, coding.slot_bits, 0))
    return EncryptedFrames(len(frames), coding.headroom, ciphertexts, key.paillier.write([ones]))


def decrypt_frames(
    key: PrivateStudyKey, frames: EncryptedFrames, coding: PixelCoding, shape: tuple[int, ...]
) -> Pixels:
    """What `encrypt_frames` was given, which had this shape."""
    tasks = in_tasks(key.paillier, frames.ciphertexts, DECRYPTIONS_PER_TASK * _fold_count(coding))
    slots = np.concatenate(list(map_on_all_cores(partial(_decrypt, key, coding), tasks, "Decrypting")))
    return slots.reshape(frames.count, -1)[:, : math.prod(shape[1:])].reshape(shape)


def in_tasks(key: PublicKey, ciphertexts: Buffer, count: int) -> list[bytes]:
    return list(map(bytes, chunks(ciphertexts, count * key.ciphertext_bytes)))


def _encrypt(public: PublicStudyKey, coding: PixelCoding, pixels: Pixels) -> bytes:
    key = encryption_key(public)
    rows = chunks(coding.encode(pixels).tolist(), key.slots(coding.slot_bits))
    return key.write([key.encrypt(pack(row, coding.slot_bits, coding.lowest)) for row in rows])


def _fold_count(coding: PixelCoding) -> int:
    """How many ciphertexts fit in one."""
    count, rest = divmod(coding.slot_bits, coding.pixel_bits)
    return 1 if rest else count


def _decrypt(private: PrivateStudyKey, coding: PixelCoding, ciphertexts: bytes) -> Pixels:
    key, count = private.paillier, _fold_count(coding)
    slots, bits = key.slots(coding.slot_bits), coding.slot_bits // count
    rows = []
    for group in in_tasks(key, ciphertexts, count):
        *earlier, folded = key.numbers(group)
        for number in reversed(earlier):
            folded = gmpy2.powmod(folded, 1 << bits, key.square) * number % key.square
        digits = np.fromiter(unpack(key.decrypt(folded), key.n, bits, slots * count, coding.lowest), np.int64)
        rows.append(digits.reshape(slots, count).T[: len(earlier) + 1])
    return coding.decode(np.concatenate(rows))
