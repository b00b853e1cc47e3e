"""The key files of `encrypt` and `decrypt`."""

import os
from codecs import BOM_UTF8
from contextlib import ExitStack, suppress
from pathlib import Path

from flwr_cardio.crypto.studies.study_keys import PrivateStudyKey, PublicStudyKey
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import OutputError, PolicyError, ProtocolError, SettingsError

MAX_KEY_FILE_BYTES = 2**14


class KeyFile(WireModel):
    fingerprint: str
    """For people to compare. It also shows damage to a key, with which studies would be encrypted beyond recovery."""
    key: PrivateStudyKey | PublicStudyKey


def public_key_path(private: Path) -> Path:
    return private.with_name(f"{private.name.removesuffix('.key')}.pub")


def write_keys(path: Path, key: PrivateStudyKey) -> None:
    """Both halves or neither."""
    with ExitStack() as undo:
        for file, half, mode in ((path, key, 0o600), (public_key_path(path), key.public, 0o644)):
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as new:
                    undo.callback(file.unlink)
                    new.write(KeyFile(fingerprint=key.public.fingerprint, key=half).to_bytes() + b"\n")
                    new.flush()
                    os.fsync(new.fileno())
            except FileExistsError as error:
                raise OutputError(f"{error.filename} exists, and a key replaces nothing. Give another name.") from error
            except OSError as error:
                raise OutputError(f"Cannot write {file} ({error.strerror}). Give another place.") from error
        undo.pop_all()


def read_private_key(path: Path) -> PrivateStudyKey:
    key = _read_key(path)
    if isinstance(key, PublicStudyKey):
        raise SettingsError(
            f"{path} is a public key. `--key` takes your own private key, which signs and decrypts; give the other "
            "party's public key as `--to` or `--from`."
        )
    return key


def read_public_key(path: Path) -> PublicStudyKey:
    return _public_half(_read_key(path))


def _public_half(key: PrivateStudyKey | PublicStudyKey) -> PublicStudyKey:
    return key.public if isinstance(key, PrivateStudyKey) else key


def _read_key(path: Path) -> PrivateStudyKey | PublicStudyKey:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_KEY_FILE_BYTES).removeprefix(BOM_UTF8)
    except OSError as error:
        raise SettingsError(
            f"Cannot read the key {path} ({error.strerror}). `flwr-cardio keygen` makes one."
        ) from error
    with suppress(ProtocolError, PolicyError, ZeroDivisionError):
        stored = KeyFile.from_bytes(content)
        if _public_half(stored.key).fingerprint == stored.fingerprint:
            return stored.key
    raise SettingsError(f"{path} is damaged, or is not a key from `flwr-cardio keygen`. Restore it, or give another.")
