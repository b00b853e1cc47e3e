"""The key pair for encrypted studies: Paillier for the pixels, and an identity to seal the rest and to sign."""

import hashlib
from functools import lru_cache
from typing import Annotated, Literal, Self

from gmpy2 import mpz
from pydantic import Field

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.identity import Identity, PublicIdentity
from flwr_cardio.crypto.sum import paillier
from flwr_cardio.crypto.sum.scheme import KEY_BITS, MAX_KEY_BITS
from flwr_cardio.crypto.wire import WireModel

Number = Annotated[bytes, Field(max_length=MAX_KEY_BITS // 8, repr=False)]


class PublicStudyKey(WireModel):
    format: Literal["flwr-cardio public key 1"]
    n: Number
    h: Number
    identity: PublicIdentity

    @property
    def fingerprint(self) -> str:
        parts = self.n, self.h, self.identity.signing, self.identity.sealing
        return hashlib.sha256(framing.join(parts)).hexdigest()

    @property
    def paillier(self) -> paillier.PublicKey:
        return paillier.PublicKey(mpz.from_bytes(self.n))


class PrivateStudyKey(WireModel):
    format: Literal["flwr-cardio private key 1"]
    secret: Annotated[bytes, Field(repr=False)]
    identity: Identity

    @classmethod
    def generate(cls, bits: int = KEY_BITS) -> Self:
        secret = paillier.Paillier(sites=1).generate_keys(bits).secret
        return cls(format="flwr-cardio private key 1", secret=secret, identity=Identity.generate())

    @property
    def paillier(self) -> paillier.PrivateKey:
        return paillier.private_key(self.secret)

    @property
    def public(self) -> PublicStudyKey:
        n, h = paillier.to_bytes(self.paillier.n), paillier.to_bytes(self.paillier.h)
        return PublicStudyKey(format="flwr-cardio public key 1", n=n, h=h, identity=self.identity.public)


@lru_cache(maxsize=1)
def encryption_key(key: PublicStudyKey) -> paillier.EncryptionKey:
    """Kept for its table, which takes as long to build as 400 ciphertexts."""
    return paillier.EncryptionKey(mpz.from_bytes(key.n), mpz.from_bytes(key.h))
