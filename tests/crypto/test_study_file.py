"""Encrypted studies, against python-paillier and NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from phe import PaillierPrivateKey, PaillierPublicKey

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.linear import decrypt_images, linear_layer, sum_frames
from flwr_cardio.crypto.studies import study_file
from flwr_cardio.crypto.studies.pixels import PixelCoding
from flwr_cardio.crypto.studies.study_file import MAGIC, StudyFile, StudyHeader, write_study
from flwr_cardio.crypto.studies.study_keys import PrivateStudyKey
from flwr_cardio.errors import DataError, IntegrityError, ProtocolError, RangeError

SHAPE = (3, 2, 9, 11)
CIPHERTEXT_BYTES = 512
RANDOM = np.random.default_rng(0)
PIXELS = {
    "12 bits": RANDOM.integers(0, 4096, SHAPE),
    "8 bits": RANDOM.integers(0, 256, SHAPE),
    "int16's ends": RANDOM.choice([-32768, 32767], SHAPE),
    "rescaled": RANDOM.integers(0, 4096, SHAPE) * 1.5321 - 1024,
    "blank": np.zeros(SHAPE),
    "float32's ends": RANDOM.choice([-3.4e38, 1e-45, 0, 1], SHAPE),
}
PIXELS = {name: values.astype(np.float32) for name, values in PIXELS.items()}


@pytest.fixture(scope="module")
def key():
    return PrivateStudyKey.generate(2048)


@pytest.fixture(scope="module")
def other():
    return PrivateStudyKey.generate(2048)


@pytest.fixture(scope="module")
def content(key, other):
    return write_study(PIXELS["12 bits"], b"a label", sender=other, recipient=key.public)


def own_file(key, pixels, headroom=8):
    content = write_study(pixels, b"", sender=key, recipient=key.public, headroom=headroom)
    return StudyFile.verified(content, sender=key.public, recipient=key.public)


def parts_of(content):
    return [bytes(part) for part in framing.split(content[len(MAGIC) :], 5)]


@given(arrays(np.float32, (2, 3), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)))
def test_any_float_has_an_integer_within_its_bits(pixels):
    coding = PixelCoding.fit(pixels)
    integers = coding.encode(pixels)
    assert coding.lowest <= integers.min() <= integers.max() < coding.lowest + 2**coding.pixel_bits
    assert np.array_equal(coding.decode(integers), pixels)


@pytest.mark.parametrize(
    ("kind", "headroom"), [*((kind, 8) for kind in PIXELS), ("12 bits", 0), ("8 bits", 16), ("rescaled", 0)]
)
def test_every_pixel_comes_back(key, kind, headroom):
    assert own_file(key, PIXELS[kind], headroom).pixels(key).tobytes() == PIXELS[kind].tobytes()


def test_the_pixels_are_standard_paillier_ciphertexts(key, content):
    ours = key.paillier
    theirs = PaillierPrivateKey(PaillierPublicKey(int(ours.n)), int(ours.p), int(ours.q))
    message = theirs.raw_decrypt(int.from_bytes(parts_of(content)[1][:CIPHERTEXT_BYTES]))
    assert message == sum(int(pixel) << 24 * slot for slot, pixel in enumerate(PIXELS["12 bits"].flat[:85]))


def test_equal_pixels_never_give_equal_ciphertexts(key):
    ciphertexts = np.frombuffer(own_file(key, PIXELS["blank"]).frames.ciphertexts, np.uint8)
    assert len(np.unique(ciphertexts.reshape(-1, CIPHERTEXT_BYTES), axis=0)) == 3


def test_headroom_costs_no_decryptions(key, monkeypatch):
    file, calls = own_file(key, np.resize(PIXELS["8 bits"], (3, 255)), 16), []
    decrypt = key.paillier.decrypt
    monkeypatch.setattr(key.paillier, "decrypt", lambda number: calls.append(number) or decrypt(number))
    file.pixels(key)
    assert (len(file.frames.ciphertexts) // CIPHERTEXT_BYTES, len(calls)) == (9, 3)


def test_the_size_does_not_tell_what_is_attached(key, other, content):
    assert len(write_study(PIXELS["12 bits"], bytes(20_000), sender=other, recipient=key.public)) == len(content)


def test_any_changed_missing_or_added_byte_is_noticed(key, other, content):
    places = [*range(260), *range(260, len(content), 499), *range(len(content) - 72, len(content))]
    flipped = (content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :] for at in places)
    for changed in (*flipped, content[:-1], content + b"\0", content[:100], b""):
        with pytest.raises(ProtocolError):
            StudyFile.verified(changed, sender=other.public, recipient=key.public)


def test_a_valid_homomorphic_change_is_noticed(key, other, content):
    parts, public = parts_of(content), key.paillier
    brighter = int.from_bytes(parts[1][:CIPHERTEXT_BYTES]) * (1 + public.n) % public.square
    parts[1] = public.write([brighter]) + parts[1][CIPHERTEXT_BYTES:]
    with pytest.raises(IntegrityError, match="altered"):
        StudyFile.verified(MAGIC + framing.join(parts), sender=other.public, recipient=key.public)


def test_nobody_else_can_sign_a_study_as_theirs(key, content):
    header, *parts, _ = parts_of(content)
    parts.insert(0, StudyHeader.from_bytes(header).model_copy(update={"sender": key.public.fingerprint}).to_bytes())
    signed = MAGIC + framing.join([*parts, key.identity.sign(study_file._digest(b"signed", parts))])
    file = StudyFile.verified(signed, sender=key.public, recipient=key.public)
    with pytest.raises(IntegrityError):
        file.pixels(key)


def test_a_wrong_key_or_version_is_named(key, other, content):
    with pytest.raises(IntegrityError, match=f"encrypted to key {key.public.fingerprint[:16]}"):
        StudyFile.verified(content, sender=other.public, recipient=other.public)
    with pytest.raises(IntegrityError, match="--from"):
        StudyFile.verified(content, sender=key.public, recipient=key.public)
    with pytest.raises(ProtocolError, match="version"):
        StudyFile.verified(content.replace(b"study 1", b"study 2", 1), sender=other.public, recipient=key.public)


def test_a_study_too_large_is_refused_before_the_work(key, monkeypatch):
    monkeypatch.setattr(study_file, "MAX_BYTES", 2 * study_file.PADDING + CIPHERTEXT_BYTES)
    with pytest.raises(DataError, match="over the limit"):
        own_file(key, PIXELS["12 bits"])


@pytest.mark.parametrize("kind", ["12 bits", "int16's ends", "rescaled"])
def test_the_public_key_adds_frames_and_applies_a_layer_exactly(key, kind):
    pixels, weights = PIXELS[kind], np.array([[128, 0, 0], [0, 0, -128], [40, -70, 9], [0, 0, 0]])
    file = own_file(key, pixels)
    coding, bias = file.unseal(key).coding, np.array([0, 0, -9, 5])
    total = decrypt_images(key, sum_frames(key.public, file.frames), coding, SHAPE[1:])
    assert np.array_equal(total, pixels.sum(axis=0, keepdims=True, dtype=np.float64))
    layer = decrypt_images(key, linear_layer(key.public, file.frames, weights, bias), coding, SHAPE[1:])
    assert np.array_equal(layer, np.tensordot(weights, pixels, 1) + bias.reshape(-1, 1, 1, 1) * 2.0**coding.exponent)


def test_a_layer_that_could_overflow_or_does_not_fit_is_refused(key):
    frames = own_file(key, PIXELS["8 bits"]).frames
    with pytest.raises(RangeError, match="--headroom 9"):
        linear_layer(key.public, frames, [[64, -64, 0]], 1)
    with pytest.raises(RangeError):
        sum_frames(key.public, own_file(key, PIXELS["float32's ends"]).frames)
    with pytest.raises(ValueError, match="whole weights"):
        linear_layer(key.public, frames, [[0.5, 0.5, 0]])
    with pytest.raises(ValueError, match="3 frames"):
        linear_layer(key.public, frames, [[1, 1]])
