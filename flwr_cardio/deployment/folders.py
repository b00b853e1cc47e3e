"""What a site and a coordinator keep on disk. Each has one folder, which only its owner can open."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, ClassVar, Self

from flwr_cardio.errors import DeploymentError

A_PLAN = "the plan.json that `consortium plan` wrote"


class Folder:
    command: ClassVar[str]
    marker: ClassVar[str]
    """The file that `init` writes last."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.plan_file = self.path / "plan.json"
        self.app_file = self.path / "app.fab"
        self.runs = self.path / "runs"
        self.service = self.path / "service"
        """What the services make anew at each start."""
        self._lock_file = self.path / ".lock"

    @classmethod
    def open(cls, path: Path, *, only_to_read: bool = False) -> Self:
        folder = cls(path)
        try:
            (folder.path / cls.marker).stat()
        except OSError as error:
            raise DeploymentError(
                f"{folder.path} is not a {cls.command} folder of this user ({cls.marker}: {error.strerror}). "
                f"`flwr-cardio {cls.command} init` makes one."
            ) from error
        if (owner := folder.path.stat().st_uid) != os.geteuid() and not only_to_read:
            raise DeploymentError(
                f"{folder.path} belongs to another user, whose service could not read what this command writes. "
                f"Run it as that user, for instance with `sudo -u '#{owner}'`."
            )
        return folder

    @classmethod
    def create(cls, path: Path) -> Self:
        folder = cls(path)
        try:
            folder.path.mkdir(parents=True, exist_ok=True)
            if any(folder.path.iterdir()):
                raise DeploymentError(f"{folder.path} is not empty, and its keys must not be lost. Name a new folder.")
            folder.path.chmod(0o700)
        except OSError as error:
            raise DeploymentError(f"Cannot make {folder.path} ({error.strerror}). Name another folder.") from error
        return folder

    @contextmanager
    def started(self) -> Iterator[None]:
        """Held by the running service. The system lets go of it however that ends."""
        with self._lock() as lock:
            if self.is_started():
                raise DeploymentError(f"`{self.command} start` is already running for {self.path}.")
            # It waits, since `is_started` in another process holds the lock for an instant.
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def is_started(self) -> bool:
        if not self._lock_file.exists():
            return False
        with self._lock() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _lock(self) -> BinaryIO:
        return open(self._lock_file, "ab", opener=partial(os.open, mode=0o600))
