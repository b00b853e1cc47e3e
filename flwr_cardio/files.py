"""Writing files whole, and digesting them."""

import errno
import hashlib
import os
import tempfile
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path

from flwr_cardio.errors import writing

DRAFT = ".part"


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that a crash or a full disk leaves the old file whole.

    Only its owner can read the file, since nearly all that this package writes derives from patients.
    """
    write_together([(path, content)])


def write_together(contents: Iterable[tuple[Path, bytes]]) -> None:
    """Each file as `write_atomically` does. Waiting for the disk only after the last is much quicker for many."""
    drafts: list[tuple[Path, Path]] = []
    changed_folders: dict[Path, None] = {}
    try:
        for path, content in contents:
            new_folders = list(takewhile(lambda folder: not folder.exists(), path.parents))
            changed_folders |= dict.fromkeys(entry.parent for entry in (path, *new_folders))
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=DRAFT)
            drafts.append((Path(name), path))
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
        for draft, _ in drafts:
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        for draft, path in drafts:
            draft.replace(path)
    finally:
        for draft, _ in drafts:
            draft.unlink(missing_ok=True)
    for folder in changed_folders:
        sync_folder(folder)


def remove_drafts(folder: Path) -> None:
    """What `write_atomically` left there when its process was killed."""
    for draft in folder.glob(f".*{DRAFT}"):
        draft.unlink(missing_ok=True)


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    write_together((folder / name, content) for name, content in contents.items())


def sync_folder(folder: Path) -> None:
    """Until this returns, a power cut can undo a rename in the folder, and so bring back a pad that was used."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Windows opens no folder, and some network file systems sync none.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


def prepare_output(folder: Path, option: str = "") -> None:
    """Fail before the long work rather than after it."""
    with writing(folder, option):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


def is_replaceable(path: Path, mark: str) -> bool:
    """Whether it is absent or empty, or has the mark that an earlier version of the same output would."""
    try:
        return not path.stat().st_size or mark.encode() in path.read_bytes()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)


def digest_files(paths: Iterable[Path], salt: str = "") -> str:
    """A digest of the files' contents, in order, whatever their names."""
    digest = hashlib.sha256(salt.encode())
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
