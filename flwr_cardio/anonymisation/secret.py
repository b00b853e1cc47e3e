"""A site's secret, and the pseudonyms that follow from it by HMAC-SHA-256."""

import hmac
import os
import re
import secrets
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import platformdirs

from flwr_cardio.errors import SettingsError
from flwr_cardio.progress import log

SECRET_BYTES = 32
# Among a million patients, two share a pseudonym once in 36 million such cohorts.
PSEUDONYM_BYTES = 8
MAX_SHIFT_DAYS = 3650


@dataclass(frozen=True)
class Secret:
    key: bytes = field(repr=False)

    @classmethod
    def at(cls, path: Path | None, *, outside: Path) -> Self:
        """With no path, the user's own, which is made on first use. `outside` is what will be handed to others."""
        file = (path or platformdirs.user_config_path("flwr-cardio") / "secret").expanduser().resolve()
        if file.is_relative_to(outside):
            raise SettingsError(f"The secret {file} would leave with the output. Keep it somewhere else.")
        try:
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as new:
                    new.write(f"{secrets.token_hex(SECRET_BYTES)}\n")
                log.warning(
                    "Made a new secret in %s. Back it up and never share it: all pseudonyms follow from it.", file
                )
            text = file.read_bytes().strip()
        except OSError as error:
            raise SettingsError(
                f"Cannot use the secret {file} ({error.strerror}). Give another as `--secret`."
            ) from error
        if not re.fullmatch(rb"[0-9a-fA-F]{%d}" % (2 * SECRET_BYTES), text):
            raise SettingsError(f"{file} is not a secret of 64 hexadecimal digits. Restore it, or name a new file.")
        return cls(bytes.fromhex(text.decode()))

    def token(self, *parts: object) -> str:
        return self._digest("token", *parts)[:PSEUDONYM_BYTES].hex().upper()

    def pseudonym(self, name: str) -> str:
        """The same in tables, DICOM headers and folder names. A spreadsheet cannot take it for a number."""
        return f"P0{self.token(name)}"

    def uid(self, original: str) -> str:
        """Under the root that PS3.5, annex B.2, gives to UUIDs."""
        return f"2.25.{uuid.UUID(bytes=self._digest('uid', original)[:16], version=4).int}"

    def days_back(self, person: str) -> int:
        return 1 + int.from_bytes(self._digest("days", person)) % MAX_SHIFT_DAYS

    def _digest(self, *parts: object) -> bytes:
        return hmac.digest(self.key, "\0".join(map(str, parts)).encode(errors="surrogatepass"), "sha256")
