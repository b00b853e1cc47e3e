"""How sites come to share a run's key while the server only relays.

Each site shows a card. The first member, the dealer, makes the key, seals it to every card and signs each copy together
with the terms. A card holds a fresh nonce, so a key from an earlier run cannot be replayed.
"""

import hashlib
import secrets
from typing import Annotated

from pydantic import Field

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.fixed_point import MAX_SITES
from flwr_cardio.crypto.identity import Bytes32, Identity, PublicIdentity
from flwr_cardio.crypto.schemes import SCHEMES, Encryption
from flwr_cardio.crypto.summation import SiteKey
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import IntegrityError


class Card(WireModel):
    identity: PublicIdentity
    nonce: Bytes32


class Terms(WireModel):
    encryption: Encryption
    members: Annotated[tuple[Card, ...], Field(min_length=1, max_length=MAX_SITES)]

    def position_of(self, card: Card) -> int:
        if len({member.identity for member in self.members}) != len(self.members):
            raise IntegrityError("One site is listed twice among the run's members.")
        if card not in self.members:
            raise IntegrityError("The key was made for another run, or for other sites.")
        return self.members.index(card)


class Grant(WireModel):
    """One member's copy of the key."""

    public_key: bytes
    sealed: bytes
    signature: bytes


def new_card(identity: Identity) -> Card:
    return Card(identity=identity.public, nonce=secrets.token_bytes(32))


def deal_key(dealer: Identity, terms: Terms) -> tuple[Grant, ...]:
    keys = SCHEMES[terms.encryption](len(terms.members)).generate_keys()
    secret = framing.join([keys.secret, secrets.token_bytes(32)])
    purpose = _purpose(terms, keys.public)
    copies = [member.identity.seal(secret, purpose) for member in terms.members]
    return tuple(Grant(public_key=keys.public, sealed=copy, signature=dealer.sign(purpose + copy)) for copy in copies)


def accept_key(identity: Identity, card: Card, terms: Terms, grant: Grant, *, min_contributors: int) -> SiteKey:
    position = terms.position_of(card)
    purpose = _purpose(terms, grant.public_key)
    terms.members[0].identity.verify(grant.signature, purpose + grant.sealed)
    cipher_secret, tag_secret = framing.split(identity.unseal(grant.sealed, purpose), 2)
    return SiteKey(
        encryption=terms.encryption,
        sites=len(terms.members),
        position=position,
        min_contributors=min_contributors,
        cipher_secret=cipher_secret,
        tag_secret=tag_secret,
    )


def _purpose(terms: Terms, public_key: bytes) -> bytes:
    return hashlib.sha256(framing.join([b"flwr-cardio key 1", terms.to_bytes(), public_key])).digest()
