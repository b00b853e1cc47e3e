"""How sites come to share a run's key while the server only relays.

Each site shows a card. The first member, the dealer, makes the key, seals it to every card and signs each copy together
with the terms. A card holds a fresh nonce, so a key from an earlier run cannot be replayed. The terms may keep
seats free, and the dealer may later seal the same key to sites that take them.
"""

import hashlib
import secrets
from typing import Annotated

from pydantic import Field

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.identity import Bytes32, Identity, PublicIdentity
from flwr_cardio.crypto.sum.fixed_point import MAX_SITES
from flwr_cardio.crypto.sum.scheme import KEY_BITS, MAX_KEY_BITS, MIN_KEY_BITS
from flwr_cardio.crypto.sum.schemes import SCHEMES, Encryption
from flwr_cardio.crypto.sum.summation import SiteKey
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import IntegrityError


class Card(WireModel):
    identity: PublicIdentity
    nonce: Bytes32
    study: Annotated[str, Field(max_length=200)] = ""
    """What its site takes the run to be. The dealer signs all cards, so members can see that they agree."""


class Terms(WireModel):
    encryption: Encryption
    members: Annotated[tuple[Card, ...], Field(min_length=1, max_length=MAX_SITES)]
    free_seats: Annotated[int, Field(ge=0, le=MAX_SITES)] = 0
    key_bits: Annotated[int, Field(ge=MIN_KEY_BITS, le=MAX_KEY_BITS)] = KEY_BITS

    @property
    def sites(self) -> int:
        """The most that a sum can hold, which is fixed with the key."""
        return len(self.members) + self.free_seats

    def extends(self, earlier: "Terms") -> bool:
        """A position's pads must stay one site's alone, so members are only ever appended."""
        same = (self.encryption, self.key_bits, self.sites) == (earlier.encryption, earlier.key_bits, earlier.sites)
        return same and self.members[: len(earlier.members)] == earlier.members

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


class Deck(WireModel):
    """The key as its dealer keeps it, and the terms on which it was last dealt."""

    terms: Terms
    public_key: bytes
    secret: bytes = Field(repr=False)


def new_card(identity: Identity, study: str = "") -> Card:
    return Card(identity=identity.public, nonce=secrets.token_bytes(32), study=study)


def make_key(terms: Terms, earlier: Deck | None = None) -> Deck:
    if earlier:
        if not terms.extends(earlier.terms):
            raise IntegrityError("The run's key was already dealt on other terms.")
        return earlier.model_copy(update={"terms": terms})
    keys = SCHEMES[terms.encryption](terms.sites).generate_keys(terms.key_bits)
    return Deck(terms=terms, public_key=keys.public, secret=framing.join([keys.secret, secrets.token_bytes(32)]))


def deal_key(dealer: Identity, deck: Deck) -> tuple[Grant, ...]:
    purpose = _purpose(deck.terms, deck.public_key)
    copies = [member.identity.seal(deck.secret, purpose) for member in deck.terms.members]
    return tuple(Grant(public_key=deck.public_key, sealed=c, signature=dealer.sign(purpose + c)) for c in copies)


def accept_key(identity: Identity, card: Card, terms: Terms, grant: Grant, *, min_contributors: int) -> SiteKey:
    position = terms.position_of(card)
    purpose = _purpose(terms, grant.public_key)
    terms.members[0].identity.verify(grant.signature, purpose + grant.sealed)
    cipher_secret, tag_secret = map(bytes, framing.split(identity.unseal(grant.sealed, purpose), 2))
    return SiteKey(
        encryption=terms.encryption,
        sites=terms.sites,
        position=position,
        min_contributors=min_contributors,
        cipher_secret=cipher_secret,
        tag_secret=tag_secret,
    )


def _purpose(terms: Terms, public_key: bytes) -> bytes:
    return hashlib.sha256(framing.join([b"flwr-cardio key 1", terms.to_bytes(), public_key])).digest()
