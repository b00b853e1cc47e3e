"""The files that people pass to each other, and the fingerprints by which they confirm them."""

import hashlib
import re
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import DeploymentError, StorageError
from flwr_cardio.files import write_atomically

# 160 bits: a coordinator would need 2^80 tries to make two plans with one fingerprint.
FINGERPRINT_DIGITS = 40

Document = TypeVar("Document", bound=WireModel)


def fingerprint_of(content: bytes) -> str:
    """Of a document's compact JSON, so that mail that rewraps the file does not change it."""
    return "-".join(re.findall("....", hashlib.sha256(content).hexdigest()[:FINGERPRINT_DIGITS]))


def same_fingerprint(typed: str, fingerprint: str) -> bool:
    return re.sub(r"[\s:-]", "", typed).casefold() == fingerprint.replace("-", "")


def read(path: Path, kind: type[Document], what: str) -> Document:
    """`what` completes "is not ..."."""
    try:
        return kind.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise DeploymentError(f"Cannot read {path} ({error.strerror}). It should be {what}.") from error
    except ValueError as error:
        cause = f" ({problems_of(error)[0]})" if isinstance(error, ValidationError) else ""
        raise DeploymentError(f"{path} is not {what}, or is damaged or from another version{cause}.") from error


def write(path: Path, document: WireModel, *, as_read: bool = False) -> None:
    """`as_read` leaves out the fields that the file from which it was read did not have."""
    save(path, document.model_dump_json(indent=1, exclude_unset=as_read).encode() + b"\n")


def save(path: Path, content: bytes) -> None:
    try:
        write_atomically(path, content)
    except OSError as error:
        raise StorageError(f"Cannot write {path} ({error.strerror}). Free its disk, or check its owner.") from error


def problems_of(error: ValidationError) -> list[str]:
    places = (f"`{'.'.join(map(str, each['loc']))}`: " if each["loc"] else "" for each in error.errors())
    return [
        place + each["msg"].removeprefix("Value error, ") for place, each in zip(places, error.errors(), strict=True)
    ]
