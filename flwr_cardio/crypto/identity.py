"""A site's identity: an Ed25519 key to sign with, and an X25519 key that others seal to with HPKE (RFC 9180)."""

import hashlib
import secrets
from typing import Annotated, Self

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import Field

from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import IntegrityError

SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)

Bytes32 = Annotated[bytes, Field(min_length=32, max_length=32, repr=False)]


class PublicIdentity(WireModel):
    signing: Bytes32
    sealing: Bytes32

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.signing + self.sealing).hexdigest()

    def seal(self, secret: bytes, purpose: bytes) -> bytes:
        return seal_to(self.sealing, secret, purpose)

    def verify(self, signature: bytes, statement: bytes) -> None:
        try:
            Ed25519PublicKey.from_public_bytes(self.signing).verify(signature, statement)
        except InvalidSignature as error:
            raise IntegrityError("A key was not signed by the site that should have made it.") from error


class Identity(WireModel):
    """The private half, which never leaves its site."""

    signing: Bytes32
    sealing: Bytes32

    @classmethod
    def generate(cls) -> Self:
        return cls(signing=secrets.token_bytes(32), sealing=secrets.token_bytes(32))

    @property
    def public(self) -> PublicIdentity:
        return PublicIdentity(
            signing=Ed25519PrivateKey.from_private_bytes(self.signing).public_key().public_bytes_raw(),
            sealing=public_key_of(self.sealing),
        )

    def sign(self, statement: bytes) -> bytes:
        return Ed25519PrivateKey.from_private_bytes(self.signing).sign(statement)

    def unseal(self, sealed: bytes, purpose: bytes) -> bytes:
        return unseal_with(self.sealing, sealed, purpose)


def public_key_of(private_key: bytes) -> bytes:
    """Of X25519."""
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


def seal_to(public_key: bytes, secret: bytes, purpose: bytes) -> bytes:
    return SUITE.encrypt(secret, X25519PublicKey.from_public_bytes(public_key), info=purpose)


def unseal_with(private_key: bytes, sealed: bytes, purpose: bytes) -> bytes:
    try:
        return SUITE.decrypt(sealed, X25519PrivateKey.from_private_bytes(private_key), info=purpose)
    except InvalidTag as error:
        raise IntegrityError("The key was not sealed to this site.") from error
