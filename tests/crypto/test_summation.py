import tracemalloc
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.sum import authentication
from flwr_cardio.crypto.sum.ckks import VALUES_PER_CIPHERTEXT, Ckks
from flwr_cardio.crypto.sum.fixed_point import sum_limit
from flwr_cardio.crypto.sum.schemes import SCHEMES
from flwr_cardio.crypto.sum.summation import EncryptedVector, SiteKey
from flwr_cardio.errors import IntegrityError, ProtocolError, RangeError


def vectors(sites, length=50, seed=0):
    bound = sum_limit(sites) // sites
    return np.random.default_rng(seed).integers(-bound, bound + 1, (sites, length))


def with_header(sealed, **changes):
    return replace(sealed, header=sealed.header.model_copy(update=changes))


def test_sum_is_exact_after_a_trip_over_the_wire(consortium, encryption):
    group, values = consortium(encryption, 5), vectors(5, 300)
    total = group.add([EncryptedVector.from_bytes(upload.to_bytes()) for upload in group.upload(values)])
    for key in group.keys:
        assert np.array_equal(
            SiteKey.from_bytes(key.to_bytes()).open(EncryptedVector.from_bytes(total.to_bytes())), sum(values)
        )


@pytest.mark.parametrize("length", [1, 4096, 4097, VALUES_PER_CIPHERTEXT, VALUES_PER_CIPHERTEXT + 1, 51_200])
def test_ckks_takes_any_length(consortium, length):
    group, values = consortium("ckks", 3), vectors(3, length)
    assert np.array_equal(group.keys[0].open(group.add(group.upload(values))), sum(values))


@pytest.mark.parametrize("sites", [1, 8, 9, 128, 129])
@pytest.mark.parametrize("pattern", ["highest", "lowest", "random signs"])
def test_ckks_is_exact_at_the_ends_of_its_range(sites, pattern):
    scheme = Ckks(sites)
    secret = scheme.generate_keys().secret
    signs = {"highest": [1], "lowest": [-1], "random signs": [1, -1]}[pattern]
    direction = np.random.default_rng(0).choice(signs, VALUES_PER_CIPHERTEXT)
    adder = scheme.adder(b"", len(direction))
    for site in range(sites):
        adder.add(scheme.encrypt(secret, direction * ((sum_limit(sites) + site) // sites)))
    assert np.array_equal(scheme.decrypt(secret, b"".join(adder.total()), len(direction)), direction * sum_limit(sites))


def test_ckks_refuses_the_pattern_that_seal_cannot_encode():
    scheme = Ckks(1)
    with pytest.raises(RangeError):
        scheme.encrypt(scheme.generate_keys().secret, np.tile([1, 1, -1, 1], 2048) * sum_limit(1))


def test_ckks_keys_and_ciphertexts_are_fresh():
    scheme, values = Ckks(3), np.zeros(VALUES_PER_CIPHERTEXT, np.int64)
    first, second = scheme.generate_keys().secret, scheme.generate_keys().secret
    assert scheme.encrypt(first, values) != scheme.encrypt(first, values)
    assert np.mean(scheme.decrypt(second, scheme.encrypt(first, values), len(values)) != 0) > 0.99


def test_inner_product_agrees_with_python_integers():
    length = authentication.BLOCK + 5
    values = np.full(length, sum_limit(1))
    positions = [0, 1, authentication.BLOCK, length - 1]

    def product(vector):
        return authentication.compute_tag(b"secret", 1, b"", [], vector)

    key = [product(np.eye(1, length, position, dtype=np.int64)[0]) for position in positions]
    sparse = np.zeros_like(values)
    sparse[positions] = [-4_000_000, 17, 4_000_000, -1]
    assert max(key) >= 2**56
    assert len(set(key)) == len(key)
    assert product(sparse) == sum(k * int(v) for k, v in zip(key, sparse[positions], strict=True)) % (2**61 - 1)
    assert product(values) == product(np.ones_like(values)) * sum_limit(1) % (2**61 - 1)


def test_ckks_takes_back_an_upload_that_fails_halfway():
    scheme, values = Ckks(3), vectors(3, 2 * VALUES_PER_CIPHERTEXT)
    secret, adder = scheme.generate_keys().secret, scheme.adder(b"", values.shape[1])
    adder.add(scheme.encrypt(secret, values[0]))
    whole, cut = framing.split(scheme.encrypt(secret, values[1]), 2)
    with pytest.raises(ProtocolError):
        adder.add(framing.join([whole, cut[:-1]]))
    adder.add(scheme.encrypt(secret, values[2]))
    assert np.array_equal(scheme.decrypt(secret, b"".join(adder.total()), values.shape[1]), values[0] + values[2])


def truncated(group, uploads):
    total = group.add(uploads)
    return replace(total, ciphertext=total.ciphertext[:-8])


def shortened(group, uploads):
    return with_header(group.add(uploads), length=49)


def one_value_altered(group, uploads):
    # Stronger than a real server: it can encrypt, and lacks only the tag's secret.
    nudge = SCHEMES[group.terms.encryption](4).encrypt(group.keys[0].cipher_secret, np.eye(1, 50, 7, dtype=np.int64)[0])
    total = group.add([*uploads, replace(with_header(uploads[0], contributors=(9,), tag=0), ciphertext=nudge)])
    return with_header(total, contributors=(0, 1, 2, 3))


def relabelled(group, uploads):
    return replace(group.add(uploads), manifest=b"other")


def from_another_round(group, uploads):
    return with_header(group.add(uploads), number=2)


def from_another_run(group, uploads):
    other = type(group)(group.terms.encryption, 4)
    return other.add(other.upload(vectors(4)))


def under_another_key(group, uploads):
    scheme, total = SCHEMES[group.terms.encryption](4), group.add(uploads)
    # Without encryption there is no other key, and the sum would simply be right.
    values = sum(vectors(4)) + (group.terms.encryption == "none")
    return replace(total, ciphertext=scheme.encrypt(scheme.generate_keys(2048).secret, values))


def short_of_contributors(group, uploads):
    return group.add(uploads[:2])


def claiming_absent_contributors(group, uploads):
    return with_header(group.add(uploads[:1]), contributors=(0, 1, 2))


def counting_a_site_twice(group, uploads):
    return with_header(group.add([*uploads[:2], with_header(uploads[0], contributors=(2,))]), contributors=(0, 0, 1))


def passing_one_site_off_as_another(group, uploads):
    return group.add([*uploads[:3], with_header(uploads[0], contributors=(3,))])


@pytest.mark.parametrize(
    "tamper",
    [
        truncated,
        shortened,
        one_value_altered,
        relabelled,
        from_another_round,
        from_another_run,
        under_another_key,
        short_of_contributors,
        claiming_absent_contributors,
        counting_a_site_twice,
        passing_one_site_off_as_another,
    ],
)
def test_a_false_sum_is_refused_and_retires_the_key(consortium, encryption, tamper):
    group = consortium(encryption, 4)
    uploads = group.upload(vectors(4))
    key = group.keys[1]
    with pytest.raises(IntegrityError):
        key.open(tamper(group, uploads))
    with pytest.raises(IntegrityError, match="retired"):
        key.open(group.add(uploads))
    with pytest.raises(IntegrityError, match="retired"):
        key.encrypt(5, b"test", vectors(4)[0])


def test_a_change_in_any_one_value_is_refused(consortium, encryption):
    group, values = consortium(encryption, 3), vectors(3, 100)
    total, key = group.add(group.upload(values)), group.keys[0]
    for nudge in np.eye(100, dtype=np.int64):
        scheme, adder = SCHEMES[encryption](3), group.running_sum(total)._adder
        adder.add(total.ciphertext)
        adder.add(scheme.encrypt(key.cipher_secret, nudge))
        altered = replace(total, ciphertext=b"".join(adder.total()))
        with pytest.raises(IntegrityError, match="altered"):
            key.model_copy().open(altered)


def test_a_site_opens_one_sum_a_round(consortium, encryption):
    group = consortium(encryption, 4)
    uploads = group.upload(vectors(4))
    group.keys[0].open(group.add(uploads))
    with pytest.raises(IntegrityError, match="was opened"):
        group.keys[0].open(group.add(uploads[:3]))


def test_a_site_uses_each_pad_once(consortium):
    key = consortium("ckks", 3).keys[0]
    key.encrypt(1, b"test", vectors(3)[0])
    with pytest.raises(ProtocolError, match="already contributed"):
        key.encrypt(1, b"test", vectors(3)[1])


def test_overflow_is_never_silent(consortium, encryption):
    group = consortium(encryption, 3)
    with pytest.raises(RangeError):
        group.keys[0].encrypt(1, b"test", np.array([sum_limit(3) + 1]))
    with pytest.raises(IntegrityError):
        group.keys[0].open(group.add(group.upload(np.full((3, 5), sum_limit(3)))))


def test_a_malformed_upload_leaves_the_sum_as_it_was(consortium, encryption):
    group, values = consortium(encryption, 4), vectors(4)
    uploads = group.upload(values)
    running = group.running_sum(uploads[0])
    running.add(uploads[0])
    for bad in (replace(uploads[3], ciphertext=uploads[3].ciphertext[1:]), uploads[0], relabelled(group, uploads[3:])):
        with pytest.raises(ProtocolError):
            running.add(bad)
    running.add(uploads[1])
    running.add(uploads[2])
    running.add(uploads[3])
    assert np.array_equal(group.keys[3].open(EncryptedVector.from_bytes(running.to_bytes())), sum(values))


@pytest.fixture(scope="module", params=SCHEMES)
def honest(consortium, request):
    group = consortium(request.param, 3)
    return group, group.upload(vectors(3))


def damage(data, wire):
    start = data.draw(st.integers(0, 300) | st.integers(0, len(wire)))
    return wire[:start] + data.draw(st.binary(max_size=4)) + wire[start + data.draw(st.integers(0, 4)) :]


@settings(max_examples=200)
@given(data=st.data())
def test_a_damaged_sum_is_refused_or_still_right(honest, data):
    group, uploads = honest
    wire = group.add(uploads).to_bytes()
    damaged = damage(data, wire)
    try:
        opened = group.keys[0].model_copy().open(EncryptedVector.from_bytes(damaged))
    except ProtocolError:
        assert damaged != wire
    else:
        assert np.array_equal(opened, sum(vectors(3)))


@settings(max_examples=200)
@given(data=st.data())
def test_a_damaged_upload_never_gives_a_wrong_sum(honest, data):
    group, uploads = honest
    running = group.running_sum(uploads[0])
    running.add(uploads[0])
    running.add(uploads[1])
    try:
        running.add(EncryptedVector.from_bytes(damage(data, uploads[2].to_bytes())))
    except ProtocolError:
        running.add(uploads[2])
        assert np.array_equal(
            group.keys[0].model_copy().open(EncryptedVector.from_bytes(running.to_bytes())), sum(vectors(3))
        )
    else:
        with suppress(IntegrityError):
            assert np.array_equal(
                group.keys[0].model_copy().open(EncryptedVector.from_bytes(running.to_bytes())), sum(vectors(3))
            )


@pytest.mark.parametrize("encryption", ["ckks", "paillier"])
def test_a_value_in_a_spare_slot_is_refused(consortium, encryption):
    group, values = consortium(encryption, 3), vectors(3)
    total, key = group.add(group.upload(values)), group.keys[0]
    longer = SCHEMES[encryption](3).encrypt(key.cipher_secret, np.append(sum(values), 1))
    with pytest.raises(IntegrityError):
        key.open(replace(total, ciphertext=longer))


def test_the_server_writes_its_sum_without_a_second_copy(consortium):
    group = consortium("ckks", 3)
    upload, *_ = group.upload(vectors(3, 20 * VALUES_PER_CIPHERTEXT))
    running = group.running_sum(upload)
    running.add(upload)
    tracemalloc.start()
    size, (_, peak) = len(running.to_bytes()), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * size
