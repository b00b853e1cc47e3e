"""The authenticated encrypted sum: sites encrypt, mask and open, and the server adds."""

import hashlib
import hmac
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.sum.authentication import MODULUS, compute_tag
from flwr_cardio.crypto.sum.fixed_point import MAX_SITES, Summands, sum_limit
from flwr_cardio.crypto.sum.keystream import derive
from flwr_cardio.crypto.sum.masks import Mask, pairwise_mask
from flwr_cardio.crypto.sum.scheme import Encryption, Scheme
from flwr_cardio.crypto.sum.schemes import SCHEMES
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import IntegrityError, ProtocolError, RangeError, SmallCohortError

MAX_LENGTH = 2**30
MAX_SUMS = 2**32


class VectorHeader(WireModel):
    """What the server can read of a sum."""

    version: Literal[1, 2] = 2
    """Of the tag. Each version has keys of its own."""
    number: Annotated[int, Field(gt=0, lt=MAX_SUMS)]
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
        return _join(self.header, self.manifest, self.ciphertext)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, manifest, ciphertext = framing.split(data, 3)
        return cls(VectorHeader.from_bytes(bytes(header)), bytes(manifest), ciphertext)


@dataclass(frozen=True)
class Unmasked:
    """A site's upload before it is masked. It never leaves the site, since any member could open it."""

    header: VectorHeader
    manifest: bytes
    ciphertext: framing.Buffer


class SiteKey(WireModel):
    """A site's copy of the run's key, and the record of its use. Store it again after every call, failed or not."""

    model_config = ConfigDict(frozen=False)

    encryption: Encryption
    sites: int
    position: int
    min_contributors: int
    cipher_secret: bytes = Field(repr=False)
    tag_secret: bytes = Field(repr=False)
    masking_secret: bytes = Field(repr=False)
    masking_keys: tuple[bytes, ...]
    """The members' public keys, by position."""
    last_encrypted: int = 0
    """The last sum for which this site encrypted anything."""
    purpose: bytes = Field(default=b"", repr=False)
    """A digest of all that the masks of that sum are bound to, but for the cohort."""
    last_opened: int = 0
    retired: bool = False

    @property
    def needs_everyone(self) -> bool:
        """Whether the quorum is the whole roster."""
        return self.min_contributors >= self.sites

    def encrypt(self, number: int, manifest: bytes, values: Summands, basis: bytes = b"") -> Unmasked:
        """`basis` is what the values were computed from. Masks cancel only among sites that name the same."""
        self.check_in_service()
        # Two contents under one mask would show their difference. Two tags under one pad would let the server forge.
        if number <= self.last_encrypted:
            raise ProtocolError(f"This site has already contributed to sum {self.last_encrypted}.")
        if not self._in_range(values):
            raise RangeError("A value is too large to be summed without overflow.")
        run = b"%b:%d" % (self.encryption.encode(), self.sites), self.cipher_secret, self.tag_secret
        purpose = framing.join([*run, b"%d" % number, _digest(manifest, len(values)), basis])
        self.last_encrypted, self.purpose = number, hashlib.sha256(purpose).digest()
        contributors = (self.position,)
        tag = compute_tag(self.tag_secret, number, _digest(manifest, len(values)), contributors, values)
        header = VectorHeader(number=number, length=len(values), contributors=contributors, tag=tag)
        return Unmasked(header, manifest, self._scheme.encrypt(self.cipher_secret, values))

    def check_cohort(self, cohort: tuple[int, ...]) -> None:
        members = set(cohort) & set(range(len(self.masking_keys)))
        if list(cohort) != sorted(members) or self.position not in members:
            raise ProtocolError("The sites asked for the sum leave this one out, or are not all members of the run.")
        if len(cohort) < self.min_contributors:
            raise SmallCohortError(
                f"The server asked {len(cohort)} sites for a sum; this site needs {self.min_contributors}."
            )

    def mask(self, unmasked: Unmasked, cohort: tuple[int, ...]) -> bytes:
        """The upload for that cohort. The same cohort always gives the same bytes, and another one new masks."""
        self.check_in_service()
        self.check_cohort(cohort)
        header, manifest, ciphertext = unmasked.header, unmasked.manifest, unmasked.ciphertext
        if header.number != self.last_encrypted:
            raise ProtocolError(f"This site has gone on to sum {self.last_encrypted}.")
        keys = {position: self.masking_keys[position] for position in cohort}
        mask = pairwise_mask(self.masking_secret, self.position, keys, self.purpose)
        if self.encryption == "masks" and self.position == cohort[0]:
            mask = mask.with_stream(1, self._group_key(header, manifest, cohort))
        header = header.model_copy(update={"tag": (header.tag + mask.tag) % MODULUS})
        # Masked where it lies, since another copy of a large upload would cost more than the masks do.
        upload = io.BytesIO(_join(header, manifest, ciphertext))
        with upload.getbuffer() as view:
            self._scheme.mask(self.cipher_secret, view[-len(ciphertext) :], mask)
        return upload.getvalue()

    def open(self, total: EncryptedVector) -> Summands:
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
            values = self._decrypt(total)
        except ProtocolError as error:
            raise IntegrityError("The sum's ciphertext is malformed.") from error
        digest = _digest(total.manifest, len(values))
        expected = compute_tag(self.tag_secret, header.number, digest, header.contributors, values, header.version)
        if not (hmac.compare_digest(expected.to_bytes(8), header.tag.to_bytes(8)) & self._in_range(values)):
            raise IntegrityError("The sum was altered, or belongs to another round, run or key.")
        self.retired = False
        self.last_opened = header.number
        return values

    @property
    def _scheme(self) -> Scheme:
        return SCHEMES[self.encryption](self.sites)

    def _decrypt(self, total: EncryptedVector) -> Summands:
        header, ciphertext = total.header, total.ciphertext
        if self.encryption == "masks":
            unmask = Mask().with_stream(-1, self._group_key(header, total.manifest, header.contributors))
            ciphertext = memoryview(bytearray(ciphertext))
            self._scheme.mask(self.cipher_secret, ciphertext, unmask)
        return self._scheme.decrypt(self.cipher_secret, ciphertext, header.length)

    def _group_key(self, header: VectorHeader, manifest: bytes, cohort: tuple[int, ...]) -> bytes:
        """Under masks alone, of the mask that stays on the sum: one member adds it, and every site takes it off."""
        members = hashlib.sha256(",".join(map(str, cohort)).encode()).digest()
        context = b"%d" % header.number, _digest(manifest, header.length), members
        return derive(self.cipher_secret, b"flwr-cardio group mask 1", *context)

    def _in_range(self, values: Summands) -> bool:
        limit = sum_limit(self.sites)
        return bool((-limit <= values.min()) & (values.max() <= limit))

    def check_in_service(self) -> None:
        if self.retired:
            raise IntegrityError("The key was retired after a sum failed authentication. Start a new run.")


class RunningSum:
    """The server's side: adds uploads one at a time, with no secret."""

    def __init__(self, encryption: Encryption, sites: int, public_key: bytes, like: EncryptedVector) -> None:
        self._number, self._length, self._manifest = like.header.number, like.header.length, like.manifest
        self._adder = SCHEMES[encryption](sites).adder(public_key, self._length)
        self._tag = 0
        self.contributors: set[int] = set()

    def add(self, upload: EncryptedVector) -> None:
        """Raises ProtocolError for an upload that does not belong, and then leaves the sum as it was."""
        header = upload.header
        if (header.number, header.length, upload.manifest) != (self._number, self._length, self._manifest):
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
        return _join(header, self._manifest, self._adder.total())


def _digest(manifest: bytes, length: int) -> bytes:
    """With the length bound in, zeros cannot be added to or cut from the end."""
    return hashlib.sha256(b"%d:%b" % (length, manifest)).digest()


def _join(header: VectorHeader, manifest: bytes, ciphertext: framing.Buffer | Iterator[framing.Buffer]) -> bytes:
    """Spaces after the header align the ciphertext's words, which NumPy then adds several times as fast."""
    text = header.to_bytes()
    return framing.join([text + b" " * (-(len(text) + len(manifest)) % 8), manifest, ciphertext])
