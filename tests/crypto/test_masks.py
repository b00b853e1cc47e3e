from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from tenseal import sealapi

from flwr_cardio import parallel
from flwr_cardio.crypto.sum import ckks
from flwr_cardio.crypto.sum.authentication import compute_tag
from flwr_cardio.crypto.sum.masks import Mask, neighbours
from flwr_cardio.crypto.sum.summation import EncryptedVector
from flwr_cardio.crypto.sum.words import MasksAlone
from flwr_cardio.errors import IntegrityError, ProtocolError, SmallCohortError

PRIME = 2**60 - 16383
VALUES = np.random.default_rng(0).integers(-1000, 1000, (40, 50))


def masked(scheme, secret, ciphertext, mask):
    copy = memoryview(bytearray(ciphertext))
    scheme.mask(secret, copy, mask)
    return copy


def keystream(key, count, dtype):
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(stream.update(bytes(count * np.dtype(dtype).itemsize)), dtype).astype(object)


def test_seal_reads_a_masked_ciphertext_as_c0_plus_the_streams():
    """Pins SEAL's byte layout and its prime. Twenty terms of 60 bits would overflow a word without reduction."""
    scheme, streams = ckks.Ckks(3), tuple((1 if n % 5 else -1, bytes([n]) * 32) for n in range(20))
    secret, length = scheme.generate_keys().secret, 5 * ckks.VALUES_PER_CIPHERTEXT
    plain = scheme.encrypt(secret, np.zeros(length, np.int32))
    before, after = (
        [*ckks._load_all(ckks._frames(data, length), scheme._scale)][-1]
        for data in (plain, masked(scheme, secret, plain, Mask(streams)))
    )
    mask = sum(sign * (keystream(key, 5 * 4096, "<u8")[-4096:] >> 4) for sign, key in streams)
    assert [(after.dyn_array().at(n) - before.dyn_array().at(n)) % PRIME for n in range(8192)] == [
        *(mask % PRIME),
        *[0] * 4096,
    ]


def test_threads_give_the_same_masks_and_tags_as_one_pass(monkeypatch):
    values, key = np.arange(100_001, dtype=np.int32), bytes(32)
    tag = compute_tag(key, 1, b"", [0], values)
    monkeypatch.setattr(parallel, "PART_BYTES", 2**17)
    scheme = MasksAlone(3)
    words = masked(scheme, b"", scheme.encrypt(b"", values), Mask(((-1, key),)))
    assert np.array_equal(np.frombuffer(words, "<u4"), (values - keystream(key, len(values), "<u4")) % 2**32)
    assert compute_tag(key, 1, b"", [0], values) == tag


def test_ckks_gives_the_same_sum_on_worker_processes(consortium, monkeypatch):
    monkeypatch.setattr(ckks, "MIN_TASKS_FOR_WORKERS", 1)
    group, values = consortium("ckks", 3), np.tile(VALUES[:3], 700)
    assert np.array_equal(group.keys[0].open(group.add(group.upload(values))), sum(values))


@pytest.mark.parametrize("sites", [2, 33, 34, 100])
def test_neighbours_are_mutual_and_at_most_32(sites):
    graph = {site: neighbours(site, list(range(sites)), b"seed") for site in range(sites)}
    assert {len(others) for others in graph.values()} == {min(sites - 1, 32)}
    assert all(site in graph[other] for site, others in graph.items() for other in others)


@pytest.mark.parametrize("encryption", ["ckks", "masks"])
def test_masks_cancel_on_a_ring(consortium, encryption):
    group = consortium(encryption, 40)
    assert np.array_equal(group.keys[7].open(group.add(group.upload(VALUES))), sum(VALUES))


@pytest.mark.parametrize("encryption", ["ckks", "paillier", "masks"])
def test_the_rest_mask_again_for_a_smaller_cohort(consortium, encryption):
    group = consortium(encryption, 4)
    unmasked = [key.encrypt(1, b"", values) for key, values in zip(group.keys, VALUES, strict=False)]

    def uploads(cohort):
        return [EncryptedVector.from_bytes(group.keys[site].mask(unmasked[site], cohort)) for site in (1, 2, 3)]

    first = uploads((0, 1, 2, 3))
    assert [each.to_bytes() for each in uploads((0, 1, 2, 3))] == [each.to_bytes() for each in first]
    for mixed in (first, [first[0], *uploads((1, 2, 3))[1:]]):
        with pytest.raises(IntegrityError):
            group.keys[0].model_copy().open(group.add(mixed))
    assert np.array_equal(group.keys[0].open(group.add(uploads((1, 2, 3)))), sum(VALUES[1:4]))


@pytest.mark.parametrize("other", ["number", "manifest", "basis", "cipher_secret", "tag_secret"])
def test_masks_cancel_only_among_sites_that_agree_on_everything(consortium, other):
    """Seen by a member, who needs no tag. Otherwise it could have the rest upload something that it knows."""

    def sum_of_words(odd):
        group, total = consortium("masks", 4), 0
        for site in (1, 2, 3):
            asked = {"number": 1, "manifest": b"", "basis": b""}
            if site == 3 and odd:
                change = {other: 2 if other == "number" else b"other"}
                asked |= change if other in asked else {}
                group.keys[site] = group.keys[site].model_copy(update={} if other in asked else change)
            upload = group.keys[site].mask(group.keys[site].encrypt(values=VALUES[site], **asked), (1, 2, 3))
            upload = EncryptedVector.from_bytes(upload)
            total += np.frombuffer(upload.ciphertext, "<i4")
        header = upload.header.model_copy(update={"number": 1, "contributors": (1, 2, 3)})
        return group.keys[0]._decrypt(replace(upload, header=header, manifest=b"", ciphertext=total.tobytes()))

    assert np.array_equal(sum_of_words(odd=False), sum(VALUES[1:4]))
    assert np.abs(sum_of_words(odd=True).astype(float)).mean() > 2**28


@pytest.mark.parametrize(
    ("cohort", "error"),
    [((0, 1), SmallCohortError), *((each, ProtocolError) for each in [(1, 2, 3), (0, 1, 1), (0, 1, 4), (0, 1, -1)])],
)
def test_a_site_masks_for_no_cohort_that_hides_less_than_it_seems(consortium, cohort, error):
    key = consortium("masks", 4).keys[0]
    with pytest.raises(error):
        key.mask(key.encrypt(1, b"", VALUES[0]), cohort)


def test_an_earlier_upload_never_gets_a_later_sums_masks(consortium):
    key = consortium("masks", 3).keys[0]
    earlier, _ = key.encrypt(1, b"", VALUES[0]), key.encrypt(2, b"", VALUES[1])
    with pytest.raises(ProtocolError, match="gone on"):
        key.mask(earlier, (0, 1, 2))


def test_the_server_cannot_read_a_sum_under_masks_alone(consortium):
    group = consortium("masks", 3)
    total = group.add(group.upload(VALUES[:3]))
    assert np.abs(np.frombuffer(total.ciphertext, "<i4").astype(float)).mean() > 2**28


@pytest.mark.parametrize(("dither", "shows"), [(0, True), (ckks.DITHER, False)])
def test_the_noise_in_a_ckks_sum_does_not_show_how_it_was_split(consortium, monkeypatch, dither, shows):
    """A member decrypts the sum without rounding, and looks in its noise for the rounding errors of a guessed split."""
    monkeypatch.setattr(ckks, "DITHER", dither)
    blocks, scheme, group = 12, ckks.Ckks(3), consortium("ckks", 3)
    values = np.random.default_rng(0).integers(-1000, 1000, (3, blocks, ckks.VALUES_PER_CIPHERTEXT))
    slots = ((values[..., :4096] << scheme._bits) + values[..., 4096:]).astype(float).view(complex)
    total = group.add(group.upload(values.reshape(3, -1)))

    noise, plaintext = [], sealapi.Plaintext()
    for ciphertext in ckks._load_all(ckks._frames(total.ciphertext, values[0].size), scheme._scale):
        ckks._cipher(group.keys[0].cipher_secret)[1].decrypt(ciphertext, plaintext)
        noise.append(ckks._encoder().decode_complex(plaintext))
    noise = np.array(noise) - slots.sum(axis=0)
    guessed = sum(np.array([ckks._encoder().decode_complex(scheme._encode(row)) for row in own]) - own for own in slots)
    deviations = np.corrcoef(noise.view(float).ravel(), guessed.view(float).ravel())[0, 1] * np.sqrt(2 * noise.size)
    assert (abs(deviations) > 6) == shows
    # The margin that keeps sums exact counts on this deviation.
    assert noise.view(float).std() * scheme._scale < 3.55 * np.sqrt(2048 * 3)
