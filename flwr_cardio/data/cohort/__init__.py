"""Finding the studies in a file or folder, without decoding their pixels."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from flwr_cardio.data.cohort.labels import Sheets, label_by_folder
from flwr_cardio.data.readers import acdc, nifti, pictures, views
from flwr_cardio.data.readers.contours import Contoured, ContourIndex
from flwr_cardio.data.readers.dicom import exams
from flwr_cardio.data.readers.dicom.source import DicomSource
from flwr_cardio.data.readers.findings import Findings, Found
from flwr_cardio.data.readers.nifti import folders as nifti_folders
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.readers.scan import Contents, scan
from flwr_cardio.data.readers.spacing import check_spacing
from flwr_cardio.data.study import Case, OtherView
from flwr_cardio.data.study import Skipped as Skipped
from flwr_cardio.data.tables.sheet import SheetRow, read_manifest, read_sheet, usual_spellings
from flwr_cardio.data.tree import File, common_folder, group_by, list_files
from flwr_cardio.errors import DataError, listing
from flwr_cardio.progress import log
from flwr_cardio.settings import FOLDERS

MANIFEST_NAME = "manifest.csv"
REASONS_SHOWN = 3
MAX_ID_LENGTH = 120
STRAY = "It is not DICOM, NIfTI, PNG or JPEG."
STRAY_TABLE = "It is a table. If it holds the labels, give it as `--labels` or `data.labels`."
STRAYS = {
    **dict.fromkeys((".csv", ".tsv", ".xlsx", ".xls"), STRAY_TABLE),
    ".cine": "It is an encrypted study. Open it with `flwr-cardio decrypt` first.",
}
# Files that may well hold a study, so that leaving one out counts as a loss.
UNREAD = {
    **dict.fromkeys((".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar"), "It is packed, and not as zip. Unpack it."),
    **dict.fromkeys((".nrrd", ".mha", ".mhd", ".img", ".rec"), "Its image format is not read. Convert it to NIfTI."),
}
# Sheets that are read unasked, if they lie at the top. The second is M&Ms-2's.
SHEET_NAMES = ("labels.csv", "dataset_information.csv")


@dataclass(frozen=True)
class Cohort:
    cases: Sequence[Case]
    skipped: Sequence[Skipped] = ()
    """Studies, or parts of them, that cannot be used."""
    set_aside: Sequence[Skipped] = ()
    """What is no short-axis cine: other views and sequences, reports and stray files."""
    warnings: Sequence[str] = ()
    """About the cohort as a whole. Each case has its own besides."""


def open_cohort(path: Path, options: ReadingOptions | None = None, *, any_view: bool = False) -> Cohort:
    """Find every study under `path`. One that cannot be opened is listed with its reason, and stops no other.

    An examination without a short-axis cine is left out too, unless `any_view` is set.
    """
    options = options or ReadingOptions()
    path = path.expanduser().resolve()
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a study, or a folder of studies.")
    if path.name.upper() == "DICOMDIR":
        path = path.parent
    findings = Findings()
    files = _list(path, options.masks, findings)
    tables = _read_tables(files, path, options, findings)
    sheets = Sheets([row for rows in tables.values() for row in rows])
    _check_columns(tables, options, findings)
    loose = _search([file for file in files if file not in tables], sheets, options, findings)
    if nifti.SUFFIX.search(path.name):
        findings, loose = _only(path.as_posix(), findings), Contents()

    found = _name_uniquely(findings.found, path.as_posix())
    if options.outcome:
        found = [replace(item, case=replace(item.case, label=None)) for item in found]
    cases = _label(found, sheets, files, path, options, findings)
    if options.site == FOLDERS:
        cases = _in_top_folders(found, cases)
    cases = _attach_contours([replace(f, case=c) for f, c in zip(found, cases, strict=True)], loose, options, findings)
    if options.spacing:
        findings.warnings += check_spacing([case for case in cases if case.view == "short-axis"], options.spacing)
    if not any_view:
        findings.skipped += [OtherView(c.id, views.REFUSALS[c.view]) for c in cases if c.view != "short-axis"]
        cases = [case for case in cases if case.view == "short-axis"]
    if not cases:
        raise nothing_usable(path, [*findings.skipped, *findings.set_aside])
    return Cohort(cases, findings.skipped, findings.set_aside, list(dict.fromkeys(findings.warnings)))


def nothing_usable(path: Path | str, skipped: Sequence[Skipped]) -> DataError:
    if not skipped:
        return DataError(f"{path} holds no cine study. Give DICOM files, 4D NIfTI files or folders of PNG frames.")
    reasons = "".join(f"\n  {item.path}: {item.reason}" for item in skipped[:REASONS_SHOWN])
    more = f"\n  and {len(skipped) - REASONS_SHOWN} more" if len(skipped) > REASONS_SHOWN else ""
    return DataError(f"{path} holds no usable cine study.{reasons}{more}")


def warn_of_skipped(skipped: Sequence[Skipped]) -> None:
    """For commands that a user runs on their own data. A site in a federation reports the count alone."""
    for reason, items in group_by(skipped, lambda item: item.reason).items():
        for item in items[:REASONS_SHOWN]:
            log.warning("Left out %s: %s", item.path, reason)
        if len(items) > REASONS_SHOWN:
            log.warning("Left out for the same reason: %d more", len(items) - REASONS_SHOWN)
    if skipped:
        log.warning("Left out in all: %d", len(skipped))


def warn_of_studies(warnings: Iterable[tuple[str, Sequence[str]]]) -> None:
    """Takes each study's id and warnings. Studies with the same warnings share a line."""
    for text, own in group_by(warnings, lambda pair: " ".join(pair[1])).items():
        if text:
            log.warning("%s: %s", listing([name for name, _ in own]), text)


def warn_of_cohort(cohort: Cohort) -> None:
    """Like `warn_of_skipped`, for all that is known before pixels are read, except what was skipped."""
    for warning in cohort.warnings:
        log.warning("%s", warning)
    warn_of_studies((case.id, case.warnings) for case in cohort.cases)
    if cohort.set_aside:
        log.info("Other series and files set aside: %d. `flwr-cardio inspect` lists them.", len(cohort.set_aside))


def _list(path: Path, masks: Path | None, findings: Findings) -> list[File]:
    if path.is_file() and nifti.SUFFIX.search(path.name):
        # Its masks and its Info.cfg lie beside it.
        beside = (File(file.as_posix()) for file in sorted(path.parent.iterdir()))
        return [
            f for f in beside if nifti.SUFFIX.search(f.name) or f.name.casefold() in (acdc.INFO_NAME, MANIFEST_NAME)
        ]
    files, unlisted = list_files(path)
    findings.skipped += unlisted
    if masks and path in masks.resolve().parents:
        inside = f"{masks.resolve().as_posix()}/"
        return [file for file in files if not str(file).startswith(inside)]
    return files


def _read_tables(
    files: Sequence[File], root: Path, options: ReadingOptions, findings: Findings
) -> dict[File, list[SheetRow]]:
    given = [File(options.labels.resolve().as_posix())] if options.labels else []
    tables = {}
    for file in (file for file in files if file not in given):
        name, at_top = file.name.casefold(), file.folder == root.as_posix()
        if name == MANIFEST_NAME:
            rows = read_manifest(file, findings.warnings, options)
            if rows is None:
                reason = "It is no manifest that can be read, with the columns path, patient and label."
                findings.set_aside.append(Skipped(str(file), reason))
            tables[file] = rows or []
        elif name in SHEET_NAMES and not given and (options.needed_columns if at_top else options.site):
            rows = read_sheet(file, findings.warnings, options)
            tables[file] = rows if at_top else [replace(row, folder=file.folder) for row in rows]
    return tables | {file: read_sheet(file, findings.warnings, options) for file in given}


def _check_columns(tables: Mapping[File, Sequence[SheetRow]], options: ReadingOptions, findings: Findings) -> None:
    present = {name for rows in tables.values() for row in rows for name, _ in row.cells}
    if absent := [name for name in options.needed_columns if name not in present]:
        by_folder = f" For hospitals that each have a folder, set `data.site={FOLDERS}`." * (options.site in absent)
        raise DataError(
            f"No sheet has the column `{'`, `'.join(absent)}`. Give one that has it beside `patient`, with a row for "
            f"each, as `--labels` or `data.labels`.{by_folder}"
            + "".join(f"\n  {warning}" for warning in findings.warnings[:REASONS_SHOWN])
        )


def _in_top_folders(found: Sequence[Found], cases: Sequence[Case]) -> list[Case]:
    """A folder that only wraps the others does not count."""
    places = [item.paths[0].rpartition("/")[0] for item in found]
    wrapper = common_folder(places)
    tops = (place.removeprefix(wrapper).strip("/").partition("/")[0] for place in places)
    return [
        replace(case, cells=(*case.cells, (FOLDERS, top.removesuffix(".zip"))))
        for case, top in zip(cases, tops, strict=True)
    ]


def _label(
    found: Sequence[Found],
    sheets: Sheets,
    files: Sequence[File],
    root: Path,
    options: ReadingOptions,
    findings: Findings,
) -> list[Case]:
    """From the first source that gives any label: sheets and manifests, `Info.cfg`, a sheet at the top, folders."""
    paths = [str(file) for file in files]
    cases = sheets.apply(found)
    if not nifti.SUFFIX.search(root.name):
        findings.warnings += sheets.unmatched(cases, paths)
    top = [file for file in files if file.folder == root.as_posix() and file.name.casefold() in SHEET_NAMES]
    if top and not (options.labels or options.needed_columns) and not any(case.label for case in cases):
        with suppress(DataError):
            sheets = Sheets(read_sheet(top[0], findings.warnings, options))
            cases = sheets.apply([replace(item, case=case) for item, case in zip(found, cases, strict=True)])
            findings.warnings += [f"Labels were taken from {top[0].name}."] * any(case.label for case in cases)
            findings.warnings += sheets.unmatched(cases, paths)
            findings.set_aside[:] = [item for item in findings.set_aside if item.path != str(top[0])]
    # A sheet that is given for other columns may leave the labels to the folders.
    sheet_labels = options.outcome or (options.labels and not options.needed_columns)
    if by_folder := not sheet_labels and not any(case.label for case in cases):
        cases = label_by_folder(found, cases, root.as_posix(), findings.warnings)
    spellings = usual_spellings([case.label for case in cases if case.label])
    if by_folder and spellings:
        classes = listing(sorted(set(spellings.values())))
        findings.warnings.append(f"Labels were taken from the names of folders: {classes}.")
    return [replace(case, label=spellings[case.label]) if case.label else case for case in cases]


def _search(files: Sequence[File], sheets: Sheets, options: ReadingOptions, findings: Findings) -> Contents:
    """Runs each reader, and returns the contours that are not yet with a study."""
    contents = scan(files)
    findings.skipped += contents.damaged
    infos = {file.folder: file for file in contents.others if file.name.casefold() == acdc.INFO_NAME}
    exams.find_studies(contents.images, contents.damaged_images, sheets.patient_at, findings)
    masks = nifti_folders.find_studies(contents.volumes, infos, options, findings)
    pictures.find_studies(contents.pictures, options.spacing, findings)
    findings.set_aside += contents.set_aside
    described = {path.rpartition("/")[0] for item in findings.found if nifti.SUFFIX.search(path := item.paths[0])}
    for file in contents.others:
        suffix = Path(file.name).suffix.casefold()
        if suffix in UNREAD:
            findings.skipped.append(Skipped(str(file), UNREAD[suffix]))
        elif infos.get(file.folder) != file:
            findings.set_aside.append(Skipped(str(file), STRAYS.get(suffix, STRAY)))
        elif file.folder not in described:
            findings.set_aside.append(Skipped(str(file), "It lies beside no NIfTI study, and describes none."))
    return Contents(volumes=masks, segmentations=contents.segmentations)


def _only(path: str, findings: Findings) -> Findings:
    skipped, set_aside = ([i for i in items if i.path == path] for items in (findings.skipped, findings.set_aside))
    return Findings([item for item in findings.found if path in item.paths], skipped, set_aside, findings.warnings)


def _name_uniquely(found: Sequence[Found], root: str) -> list[Found]:
    """Ids name output files, so they are made safe for that, and studies that share one take their path instead.

    Two folders of one name are one patient, scanned twice; two files of one name, such as `cine.nii`, are not.
    """
    uses = Counter(item.case.id.casefold() for item in found)
    taken: set[str] = set()
    unique = []
    for item in sorted(found, key=lambda item: (item.case.id, item.paths[0])):
        case = item.case
        if uses[case.id.casefold()] > 1 and not isinstance(case.source, DicomSource):
            frames = isinstance(case.source, pictures.PictureSource)
            place = common_folder(path.rpartition("/")[0] for path in item.paths) if frames else item.paths[0]
            by_path = place.removeprefix(root).strip("/").replace("/", "_")
            named = case.id == place.split("/")[-2] and not item.named_by_folder
            same_person = not frames and (named or case.id != case.patient)
            case = replace(case, id=by_path, patient=case.patient if same_person else by_path)
        safe = name = re.sub(r'^\.|[\x00-\x1f\x7f/\\:*?"<>|]', "_", case.id)[-MAX_ID_LENGTH:] or "study"
        for number in range(2, len(found) + 2):
            if name.casefold() not in taken:
                break
            name = f"{safe}_{number}"
        taken.add(name.casefold())
        unique.append(replace(item, case=replace(case, id=name)))
    return unique


def _attach_contours(
    found: Sequence[Found], loose: Contents, options: ReadingOptions, findings: Findings
) -> list[Case]:
    cases = [item.case for item in found]
    if options.masks:
        index = ContourIndex.of(options.masks, options.label_map)
        dealt = index.deal(found)
        findings.skipped += index.damaged
        findings.set_aside += index.unused()
        if unused := [item.path.rpartition("/")[2] for item in index.unused()]:
            findings.warnings.append(f"Masks that match no study's id or images: {listing(unused)}.")
        return [replace(case, source=files.attach(case.source)) for case, files in zip(cases, dealt, strict=True)]
    index = ContourIndex(loose.volumes, loose.segmentations, options.label_map)
    bare = [n for n, case in enumerate(cases) if not isinstance(case.source, Contoured)]
    for n, files in zip(bare, index.deal([found[n] for n in bare]), strict=True):
        cases[n] = replace(cases[n], source=replace(files, optional=True).attach(cases[n].source))
    findings.set_aside += [*index.damaged, *index.unused()]
    return cases
