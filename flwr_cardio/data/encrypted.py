"""Studies to encrypted files, and back to folders that every command reads."""

import os
import secrets
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from flwr_cardio.crypto.studies.study_file import NAME, StudyFile, write_study
from flwr_cardio.crypto.studies.study_keys import PrivateStudyKey, PublicStudyKey
from flwr_cardio.data.cohort import Cohort
from flwr_cardio.data.readers.record import Record
from flwr_cardio.data.study import Case, Skipped, check_voxel_count
from flwr_cardio.data.tree import File, list_files
from flwr_cardio.errors import DataError, ProtocolError, writing
from flwr_cardio.files import prepare_output, write_atomically
from flwr_cardio.progress import log, progress

SUFFIX = ".cine"


@dataclass(frozen=True)
class Converted:
    written: dict[str, Path]
    """By study id for `encrypt`, and by file for `decrypt`."""
    failed: list[Skipped]


def encrypt_cohort(
    cohort: Cohort, out: Path, sender: PrivateStudyKey, public: PublicStudyKey, headroom: int
) -> Converted:
    """For the holder of the `public` key."""
    if any(out.glob(f"*{SUFFIX}")):
        log.warning("%s holds encrypted studies already. They stay, also where one is now encrypted again.", out)
    # The files' times would otherwise give the order of the ids, which often follows the diagnosis.
    cases = secrets.SystemRandom().sample(cohort.cases, len(cohort.cases))
    done = _each({case.id: partial(_encrypt_case, case, sender, public, headroom, out) for case in cases}, out)
    return Converted(dict(sorted(done.written.items())), [*cohort.skipped, *done.failed])


def decrypt_files(path: Path, out: Path, private: PrivateStudyKey, public: PublicStudyKey) -> Converted:
    """Those that the holder of the `public` key signed."""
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
    with writing(out, "--out"), progress("Studies", len(jobs)) as advance:
        for name, job in jobs.items():
            try:
                done.written[name] = job()
            except (DataError, ProtocolError) as error:
                done.failed.append(Skipped(name, str(error)))
            advance("")
    return done


def _encrypt_case(case: Case, sender: PrivateStudyKey, recipient: PublicStudyKey, headroom: int, out: Path) -> Path:
    study = case.source.read()
    prepare_output(out, "--out")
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
    prepare_output(out, "--out")
    images = encrypted.pixels(key)
    # The folder appears whole or not at all, and renaming fails if one with files in it has appeared meanwhile.
    with tempfile.TemporaryDirectory(dir=out, prefix=".") as scratch:
        (draft := Path(scratch, "study")).mkdir(mode=0o700)
        record.write(images, draft)
        draft.rename(folder)
    return folder
