"""Finding the studies in a file or folder, without reading their pixels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flwr_cardio.data import acdc, nifti
from flwr_cardio.data.study import Case, Covariates
from flwr_cardio.errors import DataError
from flwr_cardio.progress import log

REASONS_SHOWN = 3


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class Cohort:
    cases: Sequence[Case]
    skipped: Sequence[Skipped] = ()


def open_cohort(path: Path) -> Cohort:
    """Find every study under `path`. One that cannot be opened is listed with its reason, and stops no other."""
    path = path.expanduser().resolve()
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a study, or a folder of studies.")
    root = path if path.is_dir() else path.parent
    folders = defaultdict(list)
    for file in sorted(path.rglob("*") if path.is_dir() else root.iterdir()):
        if file.is_file() and not file.name.startswith("."):
            folders[file.parent].append(file)

    found: dict[Path, Case] = {}
    skipped: dict[Path, str] = {}
    for files in folders.values():
        _search_folder(files, found, skipped)
    if path.is_file():
        found = {file: case for file, case in found.items() if file == path}
        skipped = {file: reason for file, reason in skipped.items() if file == path}
    cohort = Cohort(_name_uniquely(found, root), [Skipped(str(file), reason) for file, reason in skipped.items()])
    if not cohort.cases:
        raise nothing_usable(path, cohort.skipped)
    return cohort


def nothing_usable(path: Path | str, skipped: Sequence[Skipped]) -> DataError:
    if not skipped:
        return DataError(f"{path} holds no cine study. Give 4D NIfTI files or ACDC-style patient folders.")
    reasons = "".join(f"\n  {item.path}: {item.reason}" for item in skipped[:REASONS_SHOWN])
    more = f"\n  and {len(skipped) - REASONS_SHOWN} more" if len(skipped) > REASONS_SHOWN else ""
    return DataError(f"{path} holds no usable cine study.{reasons}{more}")


def warn_of_skipped(skipped: Sequence[Skipped]) -> None:
    """For commands that a user runs on their own data. A site in a federation reports the count alone."""
    for item in skipped:
        log.warning("Left out %s: %s", item.path, item.reason)
    if skipped:
        log.warning("Left out in all: %d", len(skipped))


def _search_folder(files: list[Path], found: dict[Path, Case], skipped: dict[Path, str]) -> None:
    images = [file for file in files if nifti.SUFFIX.search(file.name)]
    frame_files = [file for file in images if acdc.FRAME_FILE.fullmatch(nifti.stem(file))]
    companions = {image: acdc.frame_files(image, frame_files) for image in images}
    claimed = {file for _, own_files in companions.values() for file in own_files}
    cines = []
    for image in images:
        if image not in claimed:
            try:
                nifti.open_cine(image)
                cines.append(image)
            except DataError as error:
                skipped[image] = str(error)

    info = next((file for file in files if file.name.casefold() == acdc.INFO_NAME), None)
    for cine in cines:
        owns_folder = len(cines) == 1 and (info is not None or acdc.cine_name(cine) == cine.parent.name)
        name = cine.parent.name if owns_folder else nifti.stem(cine)
        try:
            label, covariates = acdc.read_info(info) if info and owns_folder else (None, Covariates())
        except DataError as error:
            skipped[cine] = str(error)
            continue
        source = nifti.NiftiSource(cine, tuple(sorted(companions[cine][0].items())))
        found[cine] = Case(name, name, source, label, covariates)


def _name_uniquely(found: dict[Path, Case], root: Path) -> list[Case]:
    """Studies that share a name take their path as their id, since ids name output files.

    Two folders of one name are one patient, scanned twice; two files of one name, such as `cine.nii`, are not.
    """
    uses = Counter(case.id.casefold() for case in found.values())
    cases = []
    for file, case in found.items():
        if uses[case.id.casefold()] > 1:
            by_path = "_".join([*file.parent.relative_to(root).parts, file.name])
            case = replace(case, id=by_path, patient=case.patient if case.id == file.parent.name else by_path)
        cases.append(case)
    return cases
