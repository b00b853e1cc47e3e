"""The file of one encrypted study.

    "flwr-cardio encrypted study 1\\n", then framed: header, pixel ciphertexts, ones, sealed part, signature

Only the pixels are under Paillier, whose ciphertexts anyone can alter. So the sender signs the whole file, and the
signature is checked before anything is decrypted. All else is sealed to the recipient with HPKE and bound to the header
and the ciphertexts, so that it cannot be moved to other pixels or signed again by someone else.

The Paillier key has 3072 bits, HPKE uses X25519, HKDF-SHA-256 and AES-256-GCM, and the signature is Ed25519.
"""

import hashlib
import math
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, PositiveInt

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.framing import Buffer
from flwr_cardio.crypto.studies.frames import EncryptedFrames, ciphertexts_per_frame, decrypt_frames, encrypt_frames
from flwr_cardio.crypto.studies.pixels import HEADROOM, MAX_HEADROOM, PixelCoding, Pixels
from flwr_cardio.crypto.studies.study_keys import PrivateStudyKey, PublicStudyKey
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import DataError, IntegrityError, ProtocolError

NAME = b"flwr-cardio encrypted study "
MAGIC = NAME + b"1\n"
MAX_BYTES = 2**30
# The sealed part is padded to a multiple of this, so that its size tells neither a label nor that there are masks.
PADDING = 2**16
FINGERPRINT_SHOWN = 16
ALTERED = "It was damaged or altered after it was encrypted. Copy it again, or ask its sender to."

Fingerprint = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class StudyHeader(WireModel):
    """All that is in the clear."""

    sender: Fingerprint
    recipient: Fingerprint
    frames: PositiveInt
    headroom: Annotated[int, Field(ge=0, le=MAX_HEADROOM)]


class SealedDetails(WireModel):
    shape: Annotated[tuple[PositiveInt, ...], Field(min_length=2)]
    coding: PixelCoding
    attachment: Annotated[bytes, Field(repr=False)]


def write_study(
    pixels: Pixels, attachment: bytes, *, sender: PrivateStudyKey, recipient: PublicStudyKey, headroom: int = HEADROOM
) -> bytes:
    """`pixels` has frames on its first axis. `attachment` is whatever else the recipient alone may read."""
    coding = PixelCoding.fit(pixels, headroom)
    sealed = SealedDetails(shape=pixels.shape, coding=coding, attachment=attachment).to_bytes()
    sealed += b" " * (-len(sealed) % PADDING)
    if (size := _ciphertext_bytes(recipient, coding, pixels.shape) + len(sealed) + PADDING) > MAX_BYTES:
        raise DataError(
            f"Encrypted, it would take {size / 2**30:.1f} GiB, over the limit of 1 GiB. Crop it to the chest"
            + (", or give `--headroom 0`." if coding.headroom else ".")
        )
    frames = encrypt_frames(recipient, pixels, coding)
    header = StudyHeader(
        sender=sender.public.fingerprint, recipient=recipient.fingerprint, frames=frames.count, headroom=frames.headroom
    )
    parts = [header.to_bytes(), frames.ciphertexts, frames.ones]
    parts.append(recipient.identity.seal(sealed, _digest(b"sealed", parts)))
    return b"".join([MAGIC, *framing.pieces([*parts, sender.identity.sign(_digest(b"signed", parts))])])


@dataclass(frozen=True)
class StudyFile:
    """A file whose signature holds. Getting one takes no private key."""

    frames: EncryptedFrames
    _sealed: Buffer
    _binding: bytes

    @classmethod
    def verified(cls, content: bytes, *, sender: PublicStudyKey, recipient: PublicStudyKey) -> Self:
        if not content.startswith(NAME):
            raise ProtocolError("It is not an encrypted study. Give a file that `flwr-cardio encrypt` wrote.")
        if not content.startswith(MAGIC):
            raise ProtocolError("It is damaged, or in another version of the format. Use the sender's flwr-cardio.")
        try:
            *parts, signature = framing.split(memoryview(content)[len(MAGIC) :], 5)
            header = StudyHeader.from_bytes(bytes(parts[0]))
        except ProtocolError as error:
            raise IntegrityError(ALTERED) from error
        if header.recipient != recipient.fingerprint:
            raise IntegrityError(
                f"It is encrypted to key {header.recipient[:FINGERPRINT_SHOWN]}, not to "
                f"{recipient.fingerprint[:FINGERPRINT_SHOWN]}. Give its recipient's private key as `--key`."
            )
        if header.sender != sender.fingerprint:
            raise IntegrityError(
                f"It claims to be from key {header.sender[:FINGERPRINT_SHOWN]}, not from "
                f"{sender.fingerprint[:FINGERPRINT_SHOWN]}. Give its sender's public key as `--from`."
            )
        try:
            sender.identity.verify(bytes(signature), _digest(b"signed", list(parts)))
        except IntegrityError as error:
            raise IntegrityError(ALTERED) from error
        _, ciphertexts, ones, sealed = parts
        frames = EncryptedFrames(header.frames, header.headroom, ciphertexts, ones)
        return cls(frames, sealed, _digest(b"sealed", list(parts[:3])))

    def unseal(self, key: PrivateStudyKey) -> SealedDetails:
        """Quick: it decrypts no pixel."""
        try:
            sealed = SealedDetails.from_bytes(key.identity.unseal(bytes(self._sealed), self._binding))
        except ProtocolError as error:
            raise IntegrityError(ALTERED) from error
        size = _ciphertext_bytes(key.public, sealed.coding, sealed.shape)
        if (sealed.shape[0], size) != (self.frames.count, len(self.frames.ciphertexts)):
            raise IntegrityError(ALTERED)
        return sealed

    def pixels(self, key: PrivateStudyKey) -> Pixels:
        sealed = self.unseal(key)
        return decrypt_frames(key, self.frames, sealed.coding, sealed.shape)


def _ciphertext_bytes(key: PublicStudyKey, coding: PixelCoding, shape: tuple[int, ...]) -> int:
    per_frame = ciphertexts_per_frame(key.paillier, coding, math.prod(shape[1:]))
    return shape[0] * per_frame * key.paillier.ciphertext_bytes


def _digest(purpose: bytes, parts: list[Buffer]) -> bytes:
    digest = hashlib.sha256()
    for piece in framing.pieces(parts):
        digest.update(piece)
    return MAGIC + purpose + digest.digest()
