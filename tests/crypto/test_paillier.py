"""Against python-paillier, an independent implementation."""

import gmpy2
import numpy as np
import pytest
from phe import PaillierPrivateKey, PaillierPublicKey

from flwr_cardio.crypto.sum.fixed_point import sum_bits, sum_limit
from flwr_cardio.crypto.sum.paillier import Paillier, private_key
from flwr_cardio.errors import PolicyError, ProtocolError

SCHEME = Paillier(5)
BITS, SLOTS, CIPHERTEXT_BYTES = sum_bits(5), 133, 768
VALUES = np.append([sum_limit(5), -sum_limit(5), 0], np.random.default_rng(0).integers(-(10**6), 10**6, SLOTS - 3))


@pytest.fixture(scope="module")
def keys():
    return SCHEME.generate_keys()


@pytest.fixture(scope="module")
def theirs(keys):
    ours = private_key(keys.secret)
    return PaillierPrivateKey(PaillierPublicKey(int.from_bytes(keys.public)), int(ours.p), int(ours.q))


def message(values, n):
    return sum(int(value) << (BITS * place) for place, value in enumerate(values)) % n


def test_keys_are_standard_and_never_small(theirs):
    assert theirs.public_key.n.bit_length() == 3072
    assert all(gmpy2.is_prime(prime) and prime.bit_length() == 1536 for prime in (theirs.p, theirs.q))
    with pytest.raises(PolicyError, match="at least 2048"):
        SCHEME.generate_keys(2046)


@pytest.mark.parametrize("sign", [1, -1])
def test_they_decrypt_ours(keys, theirs, sign):
    ciphertext = SCHEME.encrypt(keys.secret, sign * VALUES)
    assert len(ciphertext) == CIPHERTEXT_BYTES
    assert theirs.raw_decrypt(int.from_bytes(ciphertext)) == message(sign * VALUES, theirs.public_key.n)


def test_we_decrypt_theirs_and_add_it_to_ours(keys, theirs):
    ciphertext = theirs.public_key.raw_encrypt(message(VALUES, theirs.public_key.n)).to_bytes(CIPHERTEXT_BYTES)
    assert np.array_equal(SCHEME.decrypt(keys.secret, ciphertext, SLOTS), VALUES)
    adder = SCHEME.adder(keys.public, SLOTS)
    adder.add(ciphertext)
    adder.add(SCHEME.encrypt(keys.secret, -(VALUES // 2)))
    assert np.array_equal(SCHEME.decrypt(keys.secret, b"".join(adder.total()), SLOTS), VALUES - VALUES // 2)


def test_each_randomiser_is_fresh_modulo_both_primes(keys, theirs):
    zeros = [int.from_bytes(SCHEME.encrypt(keys.secret, np.zeros(1, np.int64))) for _ in range(20)]
    assert len({zero % theirs.p for zero in zeros}) == len({zero % theirs.q for zero in zeros}) == 20


@pytest.mark.parametrize("length", [1, SLOTS + 1, 100 * SLOTS], ids=["one", "two ciphertexts", "worker processes"])
def test_any_length_comes_back(keys, length):
    values = np.resize(VALUES[1:], length)
    assert np.array_equal(SCHEME.decrypt(keys.secret, SCHEME.encrypt(keys.secret, values), length), values)


@pytest.mark.parametrize("byte", [b"\x00", b"\xff"])
def test_the_server_refuses_a_number_that_is_no_ciphertext(keys, byte):
    with pytest.raises(ProtocolError):
        SCHEME.adder(keys.public, 1).add(byte * CIPHERTEXT_BYTES)


def test_an_addition_above_the_last_value_is_refused(keys, theirs):
    ciphertext = theirs.public_key.raw_encrypt(message([*VALUES, 1], theirs.public_key.n)).to_bytes(CIPHERTEXT_BYTES)
    with pytest.raises(ProtocolError):
        SCHEME.decrypt(keys.secret, ciphertext, SLOTS)
