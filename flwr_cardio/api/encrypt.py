"""Store and send studies under packed Paillier."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from flwr_cardio.api.study_keys import read_private_key, read_public_key
from flwr_cardio.crypto.studies.pixels import HEADROOM, MAX_HEADROOM
from flwr_cardio.crypto.studies.study_file import NAME, StudyFile, write_study
from flwr_cardio.crypto.studies.study_keys import PrivateStudyKey, PublicStudyKey
from flwr_cardio.data.cohort import open_cohort, warn_of_cohort
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.readers.record import Record
from flwr_cardio.data.readers.tree import File, list_files
from flwr_cardio.data.study import Case, Skipped, check_voxel_count
from flwr_cardio.errors import DataError, OutputError, ProtocolError, SettingsError
from flwr_cardio.files import write_atomically
from flwr_cardio.progress import log, progress

SUFFIX = ".cine"


@dataclass(frozen=True)
class Converted:
    written: dict[str, Path]
    """By study id for `encrypt`, and by file for `decrypt`."""
    failed: list[Skipped]


def encrypt(
    path: Path,
    out: Path,
    *,
    key: Path,
    recipient: Path | None = None,
    headroom: int = HEADROOM,
    options: ReadingOptions | None = None,
) -> Converted:
    """A file of a random name in `out` for each study, signed with `key`, which is the default recipient."""
    if not 0 <= headroom <= MAX_HEADROOM:
        raise SettingsError(f"The headroom is from 0 to {MAX_HEADROOM} bits, not {headroom}.")
    sender, public = read_private_key(key), read_public_key(recipient or key)
    out = out.expanduser().resolve()
    if key.expanduser().resolve().is_relative_to(out):
        raise OutputError(
            f"The private key would leave with the files in {out}. Give an `--out` that does not hold it."
        )
    if any(out.glob(f"*{SUFFIX}")):
        log.warning("%s holds encrypted studies already. They stay, also where one is now encrypted again.", out)
    cohort = open_cohort(path, options, any_view=True)
    warn_of_cohort(cohort)
    # The files' times would otherwise give the order of the ids, which often follows the diagnosis.
    cases = secrets.SystemRandom().sample(cohort.cases, len(cohort.cases))
    done = _each({case.id: partial(_encrypt_case, case, sender, public, headroom, out) for case in cases}, out)
    return Converted(dict(sorted(done.written.items())), [*cohort.skipped, *done.failed])


def decrypt(path: Path, out: Path, *, key: Path, sender: Path | None = None) -> Converted:
    """A new folder in `out` for each encrypted study under `path`. Without a sender, `key` must have signed it."""
    private, public = read_private_key(key), read_public_key(sender or key)
    path, out = path.expanduser(), out.expanduser()
    if not os.path.exists(path):  # noqa: PTH110  (False where its folder is locked)
        raise DataError(f"{path} does not exist. Give a file that `flwr-cardio encrypt` wrote, or a folder of them.")
    files, unlisted = list_files(path)
    studies = [file for file in files if len(files) == 1 or _may_be_encrypted(file)]
    if not studies and not unlisted:
        raise DataError(f"{path} holds no encrypted study. Give the files that `flwr-cardio encrypt` wrote.")
    done = _each({str(file): partial(_decrypt_file, file, private, public, out) for file in studies}, out)
    return Converted(done.written, [*unlisted, *done.failed])


def _each(jobs: Mapping[str, Callable[[], Path]], out: Path) -> Converted:
    """One study at a time, since each takes every core. A bad one stops no other."""
    done = Converted({}, [])
    with _writing(out), progress("Studies", len(jobs)) as advance:
        for name, job in jobs.items():
            try:
                done.written[name] = job()
            except (DataError, ProtocolError) as error:
                done.failed.append(Skipped(name, str(error)))
            advance("")
    return done


def _encrypt_case(case: Case, sender: PrivateStudyKey, recipient: PublicStudyKey, headroom: int, out: Path) -> Path:
    study = case.source.read()
    _check_writable(out)
    record = Record.of(case, study).to_bytes()
    file = out / f"{secrets.token_hex(16)}{SUFFIX}"
    write_atomically(file, write_study(study.images, record, sender=sender, recipient=recipient, headroom=headroom))
    return file


def _may_be_encrypted(file: File) -> bool:
    try:
        return file.name.casefold().endswith(SUFFIX) or file.read(len(NAME)) == NAME
    except DataError:
        return True


def _decrypt_file(file: File, key: PrivateStudyKey, sender: PublicStudyKey, out: Path) -> Path:
    encrypted = StudyFile.verified(file.read(), sender=sender, recipient=key.public)
    sealed = encrypted.unseal(key)
    record = Record.from_bytes(sealed.attachment)
    if record.facts.shape != sealed.shape:
        raise DataError("Its geometry does not fit its pixels. Encrypt the study again.")
    frames, slices, rows, columns = record.facts.shape
    check_voxel_count(frames * slices * rows * columns)
    folder = out / record.id
    if os.path.lexists(folder):
        raise DataError(
            f"{folder} exists, perhaps from another file of the same study, and was left as it is. Give another "
            "`--out`, or move it away."
        )
    _check_writable(out)
    images = encrypted.pixels(key)
    # The folder appears whole or not at all, and renaming fails if one with files in it has appeared meanwhile.
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:
        (draft := Path(scratch, "study")).mkdir(mode=0o700)
        record.write(images, draft)
        draft.rename(folder)
    return folder


def _check_writable(out: Path) -> None:
    """Before the slow part."""
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write to {out} ({error.strerror}). Give another `--out`, or make room.") from error
