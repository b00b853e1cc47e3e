"""The files under a path, with zip archives taken as folders. Nothing is unpacked to disk."""

import hashlib
import io
import lzma
import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, TypeVar

from flwr_cardio.data.study import Skipped
from flwr_cardio.errors import DataError

# Nearly every file of one image is smaller, and is thus opened only once.
FIRST_READ_BYTES = 2**20
MAX_FILE_BYTES = 2**30
MAX_ARCHIVE_BYTES = 2**38
MAX_ARCHIVE_MEMBERS = 1_000_000
# Images shrink 2 to 20 times. Small archives are exempt, since masks shrink far more.
MAX_EXPANSION = 200
MAX_ARCHIVE_NESTING = 2
MAX_FOLDER_DEPTH = 32
# Zip's numbers for the compression methods that every Python reads, and for the one that Windows picks.
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
DEFLATE64 = 9

_UNREADABLE = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


class File(NamedTuple):
    """Paths are text with forward slashes, since a cohort has millions."""

    path: str
    members: tuple[str, ...] = ()
    """The way into the archive at `path`, and into any archive in that."""

    def __str__(self) -> str:
        return "/".join((self.path, *self.members)).replace("\\", "/") if self.members else self.path

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def folder(self) -> str:
        return str(self).rpartition("/")[0]

    def read(self, limit: int = -1) -> bytes:
        """The content, or its first `limit` bytes."""
        try:
            if not self.members:
                with open(self.path, "rb") as file:  # noqa: PTH123
                    if limit < 0:
                        self._check_size(os.fstat(file.fileno()).st_size)
                    return file.read(limit)
            archive = _archive(File(self.path, self.members[:-1]))
            size = archive.getinfo(self.members[-1]).file_size
            self._check_size(size)
            with archive.open(self.members[-1]) as member:
                return member.read(size if limit < 0 else limit)
        except (*_UNREADABLE, KeyError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is damaged"
            raise DataError(f"{self.name} cannot be read ({cause}). Copy or unpack it again.") from error

    def read_if(self, wanted: Callable[[bytes], bool]) -> bytes:
        """The content if its start is `wanted`, and otherwise at least that start."""
        start = self.read(FIRST_READ_BYTES)
        return self.read() if len(start) == FIRST_READ_BYTES and wanted(start) else start

    def _check_size(self, size: int) -> None:
        if size > MAX_FILE_BYTES:
            raise DataError(f"{self.name} is over the limit of 1 GiB for one file. Export it in smaller parts.")


def list_files(path: Path) -> tuple[list[File], list[Skipped]]:
    """Every file that is not hidden, in order; and the folders and archives that cannot be listed."""
    entries = list(_walk(path, MAX_FOLDER_DEPTH, {}) if path.is_dir() else _expand(File(path.as_posix())))
    return [e for e in entries if isinstance(e, File)], [e for e in entries if isinstance(e, Skipped)]


def check_archive(archive: zipfile.ZipFile, name: str) -> None:
    """Goes by the sizes that the archive declares, beyond which nothing is ever read."""
    members = archive.infolist()
    size, packed = sum(member.file_size for member in members), sum(member.compress_size for member in members)
    if len(members) > MAX_ARCHIVE_MEMBERS or size > min(MAX_ARCHIVE_BYTES, max(2**28, MAX_EXPANSION * packed)):
        raise DataError(
            f"{name} unpacks to {len(members):,} files and {size:,} bytes, over the limit of {MAX_ARCHIVE_MEMBERS:,} "
            f"files, 256 GiB or {MAX_EXPANSION} times its size. If you trust it, unpack it yourself."
        )


def digest(files: Iterable[File], salt: object = None) -> str:
    """Of the files' contents, in order. One that cannot be read counts as empty: reading its study will say why."""
    total = hashlib.sha256(repr(salt).encode())
    for file in files:
        with suppress(DataError):
            total.update(hashlib.sha256(file.read()).digest())
    return total.hexdigest()


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def common_folder(folders: Iterable[str]) -> str:
    levels = zip(*(folder.split("/") for folder in set(folders)), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def lineage(path: str) -> Iterator[str]:
    """The path, and then each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def _is_hidden(name: str) -> bool:
    return (name.startswith(".") and name != ".") or name in ("__MACOSX", "Thumbs.db")


def _walk(folder: Path, depth: int, seen: dict[Path, Path]) -> Iterator[File | Skipped]:
    if (real := folder.resolve()) in seen:
        if seen[real] not in folder.parents:
            yield Skipped(str(folder), f"It is the same folder as {seen[real]}, which was read. Remove one link.")
        return
    seen[real] = folder
    try:
        entries = sorted((e for e in os.scandir(folder) if not _is_hidden(e.name)), key=lambda entry: entry.name)
    except OSError as error:
        yield Skipped(str(folder), f"The folder cannot be listed ({error.strerror}).")
        return
    prefix = folder.as_posix().rstrip("/")
    for entry in entries:
        if entry.is_symlink() and not Path(entry).exists():
            yield Skipped(entry.path, "The link leads nowhere.")
        elif entry.is_file():
            yield from _expand(File(f"{prefix}/{entry.name}"))
        elif entry.is_dir() and depth:
            yield from _walk(Path(entry), depth - 1, seen)
        elif entry.is_dir():
            yield Skipped(entry.path, f"It lies deeper than the limit of {MAX_FOLDER_DEPTH} folders. Move it up.")


def _expand(file: File) -> Iterator[File | Skipped]:
    if not file.name.casefold().endswith(".zip"):
        yield file
        return
    try:
        if len(file.members) >= MAX_ARCHIVE_NESTING:
            raise DataError(f"Archives are nested past the limit of {MAX_ARCHIVE_NESTING}. Unpack the outer one.")
        names = sorted({member.filename for member in _archive(file).infolist() if not member.is_dir()})
    except DataError as error:
        yield Skipped(str(file), str(error))
        return
    for name in names:
        if not any(_is_hidden(part) and part != ".." for part in name.split("/")):
            yield from _expand(File(file.path, (*file.members, name)))


def _archive(file: File) -> zipfile.ZipFile:
    try:
        status = Path(file.path).stat()
        return _open_archive(file, (os.getpid(), status.st_mtime_ns, status.st_size))
    except _UNREADABLE as error:
        raise DataError(f"{file.name} is damaged or is not a zip archive. Copy or download it again.") from error


@lru_cache(maxsize=MAX_ARCHIVE_NESTING)
def _open_archive(file: File, version: tuple[int, ...]) -> zipfile.ZipFile:
    """Kept open, since listing an archive again for each of its files would take quadratic time."""
    archive = zipfile.ZipFile(io.BytesIO(file.read()) if file.members else file.path)
    check_archive(archive, file.name)
    for member in archive.infolist():
        if member.flag_bits & 1:
            raise DataError(f"{file.name} needs a password. Unpack it yourself, and give the folder.")
        if (method := member.compress_type) not in ZIP_METHODS:
            name = "Deflate64, as Windows does for large archives" if method == DEFLATE64 else f"method {method}"
            raise DataError(
                f"{file.name} is compressed with {name}, which cannot be read here. Unpack it with Windows Explorer, "
                "7-Zip or unzip, and give the folder."
            )
    return archive
