"""A site's audit log: one JSON object a line, each holding the SHA-256 of the line before.

A second file holds the last line's hash, so that cutting off the end shows too.
"""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from flwr_cardio.errors import DeploymentError, StorageError
from flwr_cardio.files import write_atomically

FORMAT = 1
ORIGIN = "0" * 64
BLOCK = 2**16


@dataclass(frozen=True)
class Audit:
    entries: list[dict[str, Any]]
    head: str
    """The last entry's hash, which vouches for all before it."""


class AuditLog:
    def __init__(self, path: Path) -> None:
        self._path, self._head_path = path, path.with_suffix(".head")

    def append(self, event: str, details: Mapping[str, Any]) -> None:
        """Returns once the entry is on disk."""
        try:
            with open(self._path, "a+b", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                previous, last = self._head(), _last_whole_line(file)
                # A crash came between that line and the note of its hash.
                if f'"previous": "{previous}"'.encode() in last:
                    previous = _hash(last)
                    write_atomically(self._head_path, previous.encode())
                stamp = datetime.now(UTC).isoformat(timespec="milliseconds")
                entry = {"format": FORMAT, "time": stamp, "event": event, **details, "previous": previous}
                rest = line = json.dumps(entry).encode() + b"\n"
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
                write_atomically(self._head_path, _hash(line).encode())
        except OSError as error:
            raise StorageError(f"Cannot write {self._path} ({error.strerror}). Free its disk.") from error

    def entries(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each entry after its hash. Raises where the chain breaks."""
        head, before, previous = self._head(), ORIGIN, ORIGIN
        if head == ORIGIN or not self._path.exists():
            raise DeploymentError(f"{self._path} or {self._head_path.name} is missing. Restore both from a backup.")
        with self._path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            head = self._head()
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    break
                try:
                    entry = json.loads(line)
                    linked = entry["previous"] == previous
                except (ValueError, TypeError, KeyError):
                    linked = False
                if not linked:
                    raise DeploymentError(
                        f"{self._path} was altered: line {number} does not follow from the one before."
                    )
                before, previous = previous, _hash(line)
                yield previous, entry
        if head not in (before, previous):
            raise DeploymentError(f"{self._path} was altered: its end was changed or cut off.")

    def verify(self, head: str = "") -> Audit:
        """`head` is an earlier result's, kept elsewhere, which shows a log that was rewritten whole."""
        chain = dict(self.entries())
        if head and head.strip().casefold() not in chain:
            raise DeploymentError("No entry has that hash, so the log was rewritten since, or the hash is mistyped.")
        return Audit(list(chain.values()), next(reversed(chain)))

    def _head(self) -> str:
        return self._head_path.read_text("ascii", "replace").strip() if self._head_path.exists() else ORIGIN


def _last_whole_line(file: BinaryIO) -> bytes:
    """First drops what a crash or a full disk left of a line, whose message was never dealt with or sent."""
    size = start = file.seek(0, os.SEEK_END)
    tail = b""
    while start and tail.count(b"\n") < 2:
        start = file.seek(max(0, start - BLOCK))
        tail = file.read(size - start)
    whole = tail[: tail.rfind(b"\n") + 1]
    if whole != tail:
        file.truncate(start + len(whole))
    return whole[whole.rfind(b"\n", 0, -1) + 1 :]


def _hash(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()
