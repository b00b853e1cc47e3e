"""How sites come to share a run's key, and to know each other's masking keys, while the server only relays.

Each site shows a card: two X25519 keys made for this run, signed by its identity. The first member, the dealer, makes
the run's key, seals it to every card and signs each copy together with the terms. Identities only ever sign, so one
that is stolen later opens nothing. The terms may keep seats free, for sites to which the dealer deals the key later.
"""

import hashlib
import secrets
from typing import Annotated

from pydantic import Field

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.identity import Bytes32, Identity, PublicIdentity, public_key_of, seal_to, unseal_with
from flwr_cardio.crypto.sum.fixed_point import MAX_SITES
from flwr_cardio.crypto.sum.scheme import KEY_BITS, MAX_KEY_BITS, MIN_KEY_BITS, Encryption
from flwr_cardio.crypto.sum.schemes import SCHEMES
from flwr_cardio.crypto.sum.summation import SiteKey
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import IntegrityError


class Card(WireModel):
    identity: PublicIdentity
    sealing: Bytes32
    """The public key to which the dealer seals the run's key."""
    masking: Bytes32
    """The public key from which each other member derives the masks that it shares with this one."""
    study: Annotated[str, Field(max_length=200)]
    """What its site takes the run to be, so that members can see that they agree."""
    signature: bytes = b""

    @property
    def statement(self) -> bytes:
        parts = self.identity.signing, self.sealing, self.masking, self.study.encode()
        return framing.join([b"flwr-cardio card 1", *parts])


class CardSecrets(WireModel):
    """The private halves of a card's keys."""

    sealing: Bytes32
    masking: Bytes32


class Terms(WireModel):
    encryption: Encryption
    members: Annotated[tuple[Card, ...], Field(min_length=1, max_length=MAX_SITES)]
    free_seats: Annotated[int, Field(ge=0, le=MAX_SITES)] = 0
    key_bits: Annotated[int, Field(ge=MIN_KEY_BITS, le=MAX_KEY_BITS)] = KEY_BITS

    @property
    def sites(self) -> int:
        """The most that a sum can hold, which is fixed with the key."""
        return len(self.members) + self.free_seats

    @property
    def masking_keys(self) -> tuple[bytes, ...]:
        return tuple(member.masking for member in self.members)

    def verify(self, earlier: "Terms | None" = None) -> None:
        """A position's pads and masks must stay one site's alone, so members are only ever appended to `earlier`."""
        known = earlier.members if earlier else ()
        if earlier and (self._fixed, self.members[: len(known)]) != (earlier._fixed, known):
            raise IntegrityError("The run's key was already dealt on other terms.")
        if len({member.identity for member in self.members}) != len(self.members):
            raise IntegrityError("One site is listed twice among the run's members.")
        for member in self.members[len(known) :]:
            member.identity.verify(member.signature, member.statement)

    def position_of(self, card: Card) -> int:
        if card not in self.members:
            raise IntegrityError("The key was made for another run, or for other sites.")
        return self.members.index(card)

    @property
    def _fixed(self) -> tuple[str, int, int]:
        return self.encryption, self.key_bits, self.sites


class Grant(WireModel):
    """One member's copy of the key."""

    public_key: bytes
    sealed: bytes
    signature: bytes


class DealtKey(WireModel):
    """The key as its dealer keeps it, and the terms on which it was last dealt."""

    terms: Terms
    public_key: bytes
    secret: bytes = Field(repr=False)


def new_card(identity: Identity, study: str = "") -> tuple[Card, CardSecrets]:
    own = CardSecrets(sealing=secrets.token_bytes(32), masking=secrets.token_bytes(32))
    sealing, masking = public_key_of(own.sealing), public_key_of(own.masking)
    card = Card(identity=identity.public, sealing=sealing, masking=masking, study=study)
    return card.model_copy(update={"signature": identity.sign(card.statement)}), own


def make_key(terms: Terms, earlier: DealtKey | None = None) -> DealtKey:
    terms.verify(earlier.terms if earlier else None)
    if earlier:
        return earlier.model_copy(update={"terms": terms})
    keys = SCHEMES[terms.encryption](terms.sites).generate_keys(terms.key_bits)
    return DealtKey(terms=terms, public_key=keys.public, secret=framing.join([keys.secret, secrets.token_bytes(32)]))


def deal_key(dealer: Identity, key: DealtKey) -> tuple[Grant, ...]:
    purpose = _purpose(key.terms, key.public_key)
    copies = [seal_to(member.sealing, key.secret, purpose) for member in key.terms.members]
    return tuple(Grant(public_key=key.public_key, sealed=c, signature=dealer.sign(purpose + c)) for c in copies)


def accept_key(card: Card, own: CardSecrets, terms: Terms, grant: Grant, *, min_contributors: int) -> SiteKey:
    terms.verify()
    position, purpose = terms.position_of(card), _purpose(terms, grant.public_key)
    terms.members[0].identity.verify(grant.signature, purpose + grant.sealed)
    cipher_secret, tag_secret = map(bytes, framing.split(unseal_with(own.sealing, grant.sealed, purpose), 2))
    return SiteKey(
        encryption=terms.encryption,
        sites=terms.sites,
        position=position,
        min_contributors=min_contributors,
        cipher_secret=cipher_secret,
        tag_secret=tag_secret,
        masking_secret=own.masking,
        masking_keys=terms.masking_keys,
    )


def _purpose(terms: Terms, public_key: bytes) -> bytes:
    return hashlib.sha256(framing.join([b"flwr-cardio key 2", terms.to_bytes(), public_key])).digest()
