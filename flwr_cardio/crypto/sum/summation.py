"""The authenticated encrypted sum: sites seal and open, the server adds."""

import hashlib
import hmac
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.sum.authentication import MODULUS, compute_tag
from flwr_cardio.crypto.sum.fixed_point import MAX_SITES, Integers, sum_limit
from flwr_cardio.crypto.sum.schemes import SCHEMES, Encryption
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import IntegrityError, ProtocolError, RangeError

MAX_LENGTH = 2**30


class VectorHeader(WireModel):
    """What the server can read of a sum."""

    version: Literal[1] = 1
    number: Annotated[int, Field(gt=0, lt=2**32)]
    """Counts the sums of one run."""
    length: Annotated[int, Field(gt=0, le=MAX_LENGTH)]
    contributors: Annotated[tuple[int, ...], Field(min_length=1, max_length=MAX_SITES)]
    """Positions among the run's members."""
    tag: Annotated[int, Field(ge=0, lt=MODULUS)]


@dataclass(frozen=True)
class EncryptedVector:
    """One site's upload, or the sum of several."""

    header: VectorHeader
    manifest: bytes
    """What the values mean. Public, and authenticated with them."""
    ciphertext: framing.Buffer

    def to_bytes(self) -> bytes:
        return framing.join([self.header.to_bytes(), self.manifest, self.ciphertext])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, manifest, ciphertext = framing.split(data, 3)
        return cls(VectorHeader.from_bytes(bytes(header)), bytes(manifest), ciphertext)


class SiteKey(WireModel):
    """A site's copy of the run's key, and the record of its use. Store it again after every call, failed or not."""

    model_config = ConfigDict(frozen=False)

    encryption: Encryption
    sites: int
    position: int
    min_contributors: int
    cipher_secret: bytes = Field(repr=False)
    tag_secret: bytes = Field(repr=False)
    last_sealed: int = 0
    last_opened: int = 0
    retired: bool = False

    def seal(self, number: int, manifest: bytes, values: Integers) -> EncryptedVector:
        self.check_in_service()
        # Two tags under one pad would let the server forge.
        if number <= self.last_sealed:
            raise ProtocolError(f"This site has already contributed to sum {self.last_sealed}.")
        if not self._in_range(values):
            raise RangeError("A value is too large to be summed without overflow.")
        self.last_sealed = number
        contributors = (self.position,)
        tag = self._tag(number, manifest, contributors, values)
        header = VectorHeader(number=number, length=len(values), contributors=contributors, tag=tag)
        return EncryptedVector(
            header, manifest, SCHEMES[self.encryption](self.sites).encrypt(self.cipher_secret, values)
        )

    def open(self, total: EncryptedVector) -> Integers:
        """Decrypt and authenticate. Whether a sum passes says something about the key, so one failure retires it."""
        self.check_in_service()
        self.retired = True
        header = total.header
        # Two sums of one round over different sites could be subtracted.
        if header.number <= self.last_opened:
            raise IntegrityError(f"Sum {header.number} comes after sum {self.last_opened} was opened.")
        members = set(header.contributors) & set(range(self.sites))
        if len(members) != len(header.contributors):
            raise IntegrityError("The sum counts a site twice, or one that is no member.")
        if len(members) < self.min_contributors:
            raise IntegrityError(f"The sum has {len(members)} contributors; this site needs {self.min_contributors}.")
        try:
            values = SCHEMES[self.encryption](self.sites).decrypt(self.cipher_secret, total.ciphertext, header.length)
        except ProtocolError as error:
            raise IntegrityError("The sum's ciphertext is malformed.") from error
        expected = self._tag(header.number, total.manifest, header.contributors, values)
        if not (hmac.compare_digest(expected.to_bytes(8), header.tag.to_bytes(8)) & self._in_range(values)):
            raise IntegrityError("The sum was altered, or belongs to another round, run or key.")
        self.retired = False
        self.last_opened = header.number
        return values

    def _tag(self, number: int, manifest: bytes, contributors: tuple[int, ...], values: Integers) -> int:
        # With the length bound in, zeros cannot be added to or cut from the end.
        digest = hashlib.sha256(b"%d:%b" % (len(values), manifest)).digest()
        return compute_tag(self.tag_secret, number, digest, contributors, values)

    def _in_range(self, values: Integers) -> bool:
        limit = sum_limit(self.sites)
        return bool((-limit <= values.min()) & (values.max() <= limit))

    def check_in_service(self) -> None:
        if self.retired:
            raise IntegrityError("The key was retired after a sum failed authentication. Start a new run.")


class RunningSum:
    """The server's side: adds uploads one at a time, with no secret."""

    def __init__(self, encryption: Encryption, sites: int, public_key: bytes, like: EncryptedVector) -> None:
        self._number, self._length, self._subject = like.header.number, like.header.length, like.manifest
        self._adder = SCHEMES[encryption](sites).adder(public_key, self._length)
        self._tag = 0
        self.contributors: set[int] = set()

    def add(self, upload: EncryptedVector) -> None:
        """Raises ProtocolError for an upload that does not belong, and then leaves the sum as it was."""
        header = upload.header
        if (header.number, header.length, upload.manifest) != (self._number, self._length, self._subject):
            raise ProtocolError("The upload is for another round, or holds other arrays than the rest.")
        if self.contributors & set(header.contributors):
            raise ProtocolError("The site has already contributed to this sum.")
        self._adder.add(upload.ciphertext)
        self._tag = (self._tag + header.tag) % MODULUS
        self.contributors.update(header.contributors)

    def to_bytes(self) -> bytes:
        """As `EncryptedVector.to_bytes`, without a second copy of the ciphertext."""
        contributors = tuple(sorted(self.contributors))
        header = VectorHeader(number=self._number, length=self._length, contributors=contributors, tag=self._tag)
        return framing.join([header.to_bytes(), self._subject, self._adder.total()])
