"""Results on disk, found by what they were computed from."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import platformdirs
from numpy.typing import NDArray

from flwr_cardio.errors import SettingsError
from flwr_cardio.files import digest_files, write_atomically

Entry = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Store:
    folder: Path
    code: ClassVar[tuple[Path, ...]] = (Path(__file__).parent,)
    """The packages that compute the entries."""

    @classmethod
    def at(cls, folder: str | Path = "") -> Self:
        return cls(Path(folder) if folder else platformdirs.user_cache_path("flwr-cardio"))

    def get(self, key: Sequence[str], *, without: str = "") -> Entry | None:
        """None for an entry that is absent or damaged. `without` names a large array that is not needed."""
        try:
            with self._path(key).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return {name: arrays[name] for name in arrays if name != without}
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            return None

    def put(self, key: Sequence[str], entry: Entry) -> None:
        content = io.BytesIO()
        np.savez_compressed(content, allow_pickle=False, **entry)
        try:
            write_atomically(self._path(key), content.getvalue())
        except OSError as error:
            raise SettingsError(
                f"Cannot write to the cache in {self.folder} ({error.strerror}). Set `data.cache` to another folder."
            ) from error

    def _path(self, key: Sequence[str]) -> Path:
        digest = hashlib.sha256("\0".join([_code_digest(self.code), *key]).encode()).hexdigest()
        return self.folder / digest[:2] / f"{digest}.npz"


@cache
def _code_digest(folders: tuple[Path, ...]) -> str:
    """Part of every key, so that an upgrade or an edit of that code never meets a stale result."""
    return digest_files(file for folder in folders for file in sorted(folder.rglob("*.py")))
