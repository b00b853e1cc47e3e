"""A member of a consortium: the public keys and the demands that a site signs and sends to the coordinator."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.identity import Identity, PublicIdentity
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.deployment.documents import fingerprint_of
from flwr_cardio.errors import DeploymentError, IntegrityError

Name = Annotated[str, Field(pattern=r"^\w[\w .'&-]{0,62}$")]
NAME_RULE = "A name has up to 63 letters, digits, spaces, dots and hyphens, and starts with a letter or a digit."


class Demands(WireModel):
    """The part of a site's policy that a plan must meet."""

    budget: float | None
    min_contributors: int
    min_k: int
    release_totals: bool
    accept_member_coordinator: bool
    # Left out unless it is set, so that requests of version 0.1.0 keep their signatures and fingerprints.
    allow_absent_sites: bool = Field(default=False, exclude_if=lambda allowed: not allowed)


class RosterEntry(WireModel):
    format: Literal[1] = 1
    name: Name
    identity: PublicIdentity
    node_key: str
    """The public key, in PEM, by which the SuperLink knows the site's SuperNode."""
    demands: Demands
    signature: bytes

    @classmethod
    def signed(cls, name: str, identity: Identity, node_key: str, demands: Demands) -> Self:
        signature = identity.sign(_statement(name, identity.public, node_key, demands))
        return cls(name=name, identity=identity.public, node_key=node_key, demands=demands, signature=signature)

    @model_validator(mode="after")
    def _verify(self) -> Self:
        try:
            self.identity.verify(self.signature, _statement(self.name, self.identity, self.node_key, self.demands))
        except IntegrityError as error:
            raise ValueError(f"the entry of {self.name} was altered after that site signed it") from error
        return self

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.to_bytes())


def check_roster(members: Sequence[RosterEntry]) -> None:
    for values in zip(*((m.name.casefold(), m.identity, m.node_key) for m in members), strict=True):
        if len(set(values)) < len(members):
            raise DeploymentError("Two members share a name or a key. Each site must run its own `site init`.")


def is_member(name: str, members: Sequence[RosterEntry]) -> bool:
    return name.casefold() in {member.name.casefold() for member in members}


def _statement(name: str, identity: PublicIdentity, node_key: str, demands: Demands) -> bytes:
    parts = [name.encode(), identity.to_bytes(), node_key.encode(), demands.to_bytes()]
    return framing.join([b"flwr-cardio member 1", *parts])
