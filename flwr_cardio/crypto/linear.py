"""What Paillier can do to encrypted frames with only the public key: linear maps with whole weights.

Multiplying ciphertexts adds their pixels, and a power scales them. Nothing multiplies two pixels or compares them.

Each pixel has `--headroom` spare bits for sums to grow into, and the default of 8 allows a sum of 128 frames. A result
is not signed and does not hide the weights. `python -m simulations.paillier_frames` shows that it equals NumPy's.
"""

import math
from functools import partial

import gmpy2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from flwr_cardio.crypto.studies.frames import DECRYPTIONS_PER_TASK, EncryptedFrames, in_tasks
from flwr_cardio.crypto.studies.pixels import PixelCoding
from flwr_cardio.crypto.studies.study_keys import PrivateStudyKey, PublicStudyKey
from flwr_cardio.crypto.sum.paillier import PublicKey
from flwr_cardio.errors import RangeError
from flwr_cardio.parallel import map_on_all_cores

COLUMNS_PER_TASK = 128


def sum_frames(key: PublicStudyKey, frames: EncryptedFrames) -> bytes:
    """One encrypted image: each pixel's sum over the frames."""
    return linear_layer(key, frames, np.ones((1, frames.count), np.int64))


def linear_layer(key: PublicStudyKey, frames: EncryptedFrames, weights: ArrayLike, bias: ArrayLike = 0) -> bytes:
    """Encrypted images: output k is bias[k] + the sum of weights[k, t] * frame t, a 1 x 1 convolution over time.

    The bias counts in the pixels' own steps, which are 1 if all pixels are whole numbers. In each row the absolute
    weights and bias may add up to 2^(headroom - 1).
    """
    table = np.asarray(weights)
    if table.ndim != 2 or not table.size or table.shape[1] != frames.count:
        raise ValueError(
            f"The weights must have a row for each output, and a column for each of {frames.count} frames."
        )
    table = np.column_stack([table, np.broadcast_to(bias, len(table))])
    if table.dtype.kind != "i":
        raise ValueError("Paillier takes whole weights. Scale and round them, to signed integers.")
    rows = table.tolist()
    needed = (max(sum(map(abs, row)) for row in rows) - 1).bit_length() + 1
    if needed > frames.headroom:
        raise RangeError(
            f"These weights need {needed} bits of headroom, and the study has {frames.headroom}. Use smaller weights, "
            f"or encrypt it with `--headroom {needed}`."
        )
    public = key.paillier
    per_frame = len(frames.ciphertexts) // public.ciphertext_bytes // frames.count
    parts = [in_tasks(public, frame, COLUMNS_PER_TASK) for frame in in_tasks(public, frames.ciphertexts, per_frame)]
    combine = partial(_combine, public, rows, bytes(frames.ones))
    outputs = map_on_all_cores(combine, list(zip(*parts, strict=True)), "Computing")
    return b"".join(part for image in zip(*outputs, strict=True) for part in image)


def decrypt_images(
    key: PrivateStudyKey, result: bytes, coding: PixelCoding, shape: tuple[int, ...]
) -> NDArray[np.float64]:
    """(output, *shape), from a result on frames of this coding and shape.

    Nothing shows that the right function was computed. Whoever made the result could have put any pixels in it, so it
    must not go back to them decrypted.
    """
    tasks = in_tasks(key.paillier, result, DECRYPTIONS_PER_TASK)
    slots = np.concatenate(list(map_on_all_cores(partial(_decrypt, key, coding.slot_bits), tasks, "Decrypting")))
    pixels = math.prod(shape)
    images = slots.reshape(-1, pixels + -pixels % slots.shape[1])[:, :pixels]
    return np.asarray(np.ldexp(images, coding.exponent or 0)).reshape(-1, *shape)


def _combine(key: PublicKey, rows: list[list[int]], ones: bytes, frames: tuple[bytes, ...]) -> list[bytes]:
    """Takes the same stretch of each frame, and gives that stretch of each output."""
    (constant,) = key.numbers(ones)
    columns = [(*column, constant) for column in zip(*(key.numbers(frame) for frame in frames), strict=True)]
    outputs = []
    for row in rows:
        totals = []
        for column in columns:
            # An inversion costs several products, so all negative terms share one.
            added = subtracted = gmpy2.mpz(1)
            for number, weight in zip(column, row, strict=True):
                if weight > 0:
                    added = added * gmpy2.powmod(number, weight, key.square) % key.square
                elif weight < 0:
                    subtracted = subtracted * gmpy2.powmod(number, -weight, key.square) % key.square
            totals.append(gmpy2.divm(added, subtracted, key.square))
        outputs.append(key.write(totals))
    return outputs


def _decrypt(private: PrivateStudyKey, bits: int, ciphertexts: bytes) -> NDArray[np.float64]:
    key = private.paillier
    return np.array([key.decrypt_slots(number, bits) for number in key.numbers(ciphertexts)], np.float64)
