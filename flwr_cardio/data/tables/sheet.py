"""The rows of a labels sheet or a manifest."""

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.study import Covariates, Cuff
from flwr_cardio.data.tables.reader import BLANKS, Table, blanks_among, read_book
from flwr_cardio.data.tables.schema import fold
from flwr_cardio.data.tree import File
from flwr_cardio.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

HEADER_BYTES = 4096
USUAL = ReadingOptions()
# Headings for each column, best first, without case, spaces or punctuation.
HEADINGS = {
    "path": ("path", "filepath", "file", "filename", "folder", "directory"),
    "patient": (
        *("patientid", "patient", "subjectid", "subject", "participantid", "externalcode", "mrn", "caseid", "id"),
        *("subjectcode", "patientcode", "participant", "eid"),
    ),
    "label": (
        *("label", "diagnosis", "dx"),
        *(kind + word for kind in ("final", "primary", "main", "clinical", "cmr") for word in ("diagnosis", "dx")),
        *("diagnose", "pathology", "disease", "class", "group", "condition", "phenotype"),
    ),
    "age": ("age", "ageyears", "agey", "patientage"),
    "sex": ("sex", "gender", "patientsex"),
    "height_cm": ("height", "heightcm", "heightm", "heightin", "heightinches"),
    "weight_kg": ("weight", "weightkg", "weightlb", "weightlbs", "patientweight"),
    **{
        column: tuple(name + unit for name in names for unit in ("", "mmhg"))
        for column, names in {
            "pressure": ("bloodpressure", "bp", "cuffpressure", "pressure"),
            "systolic": ("systolic", "systolicbp", "systolicpressure", "systolicbloodpressure", "sbp"),
            "diastolic": ("diastolic", "diastolicbp", "diastolicpressure", "diastolicbloodpressure", "dbp"),
        }.items()
    },
    "heart_rate": tuple(name + unit for name in ("heartrate", "hr", "pulse") for unit in ("", "bpm", "min")),
}
UNITS = {
    "age": {"": 1.0, "y": 1.0, "years": 1.0},
    "height_cm": {"": 1.0, "cm": 1.0, "m": 100.0, "in": 2.54, "inches": 2.54},
    "weight_kg": {"": 1.0, "kg": 1.0, "lb": 0.45359237, "lbs": 0.45359237},
}
SEXES: Mapping[str, Literal["F", "M"]] = {
    "f": "F",
    "female": "F",
    "w": "F",
    "woman": "F",
    "m": "M",
    "male": "M",
    "man": "M",
}
UNSTATED_SEX = ("o", "other", "u", "unknown", "x")
_SPLIT = re.compile(
    r"(train(ing)?|tr|test(ing)?|ts|val(id(ation)?)?|dev|tun(e|ing)|hold.?out|held.?out|(in|ex)ternal|fold|split"
    r"|derivation|development|eval(uation)?|calibration|discovery|replication)([ _-]?(set|\d+))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SheetRow:
    sheet: str
    number: int
    path: str
    """Absolute; empty in a sheet that is keyed by patient."""
    patient: str
    label: str
    covariates: Covariates
    cuff: Cuff | None = None
    cells: tuple[tuple[str, str], ...] = ()
    """Of the columns that were asked for, and that its sheet has."""
    texts: frozenset[str] = frozenset()
    """Where hospitals are asked for: all its cells, folded, since any may name the hospital's folder."""
    folder: str = ""
    """A hospital's, if the sheet lies there and so describes no other's patients."""

    def __str__(self) -> str:
        return f"row {self.number} of {self.sheet}"


def find_columns(names: Sequence[str]) -> dict[str, str]:
    """The table's own name for each of the columns in `HEADINGS` that it has."""
    plain = {_plain(name): name for name in reversed(names)}
    found = {column: [plain[h] for h in headings if h in plain] for column, headings in HEADINGS.items()}
    return {column: own[0] for column, own in found.items() if own}


def same_heading(one: str, other: str) -> bool:
    return _plain(one) == _plain(other)


def read_sheet(file: File, warnings: list[str], options: ReadingOptions = USUAL) -> list[SheetRow]:
    """Paths are relative to the sheet's own folder. Cells that cannot be understood are named in `warnings`."""
    book = read_book(file, header=partial(is_header, needed=options.needed_columns))
    warnings += book.warnings
    rows = [row for table in book.tables for row in _read_rows(table, file.folder, warnings, options)]
    spellings = usual_spellings([row.label for row in rows])
    return [replace(row, label=spellings[row.label]) for row in rows]


def _read_rows(sheet: Table, folder: str, warnings: list[str], options: ReadingOptions) -> list[SheetRow]:
    table, needed = sheet.cells, options.needed_columns
    columns = find_columns(list(table.columns))
    if not is_header(list(table.columns), needed):
        raise DataError(
            f"{sheet.name} needs a column named `patient` or `path`, and another such as `{(*needed, 'label')[0]}`, "
            f"but its columns are: {', '.join(table.columns[:10])}. Rename them in its header row."
        )
    asked = {name: own for name in needed if (own := _heading_of(name, list(table.columns), sheet.name))}
    if (absent := [name for name in needed if name not in asked]) and not ("path" in columns and options.labels):
        warnings.append(f"{sheet.name} has no column `{absent[0]}`. It has: {', '.join(table.columns[:30])}.")
    columns.pop("label", None)
    if heading := asked.get(options.outcome) if options.outcome else _label_column(table, sheet.name, warnings, needed):
        columns["label"] = heading
    elif not (needed or columns.keys() & {"pressure", "systolic"}):
        warnings.append(f"{sheet.name} has no column named `label` or `diagnosis`, so it gives no labels.")
    records = [dict(zip(columns, row, strict=True)) for row in table[list(columns.values())].to_numpy().tolist()]
    blanks = blanks_among(record.get("label", "") for record in records)
    rows, cut = [], []
    for number, record, line in zip(table.index, records, table.to_dict("records"), strict=True):
        cells = without_blanks(record)
        label = record["label"] if record.get("label", "").casefold() not in blanks else ""
        # The label of a line that stops right after it may have been cut too.
        if label and (lacking := sheet.cut_short.get(number)) and table.columns[-len(lacking) - 1] == columns["label"]:
            cut.append((number, label))
        covariates, doubts = read_covariates(cells, columns, f"row {number} of {sheet.name}")
        warnings += doubts
        path = cells.get("path", "").replace("\\", "/")
        if path and not re.match(r"[A-Za-z]:/", path):
            path = posixpath.normpath(posixpath.join(folder, path))
        pressure = cells.get("pressure") or "/".join(cells[key] for key in ("systolic", "diastolic") if key in cells)
        cuff = Cuff(pressure, rate) if (rate := cells.get("heart_rate", "")) or pressure else None
        path = unicodedata.normalize("NFC", path)
        # A file that ends in the middle of a line may end in the middle of a number.
        last = table.columns[-len(lacking) - 1] if (lacking := sheet.cut_short.get(number)) else ""
        if last in map(asked.get, options.columns) and list(sheet.cut_short) == [table.index[-1]]:
            warnings.append(f"Row {number} of {sheet.name} is cut short, so its `{last}` was ignored.")
            line[last] = ""
        written = tuple((name, line[heading]) for name, heading in asked.items())
        texts = frozenset(map(fold, line.values()) if options.site else ())
        rows.append(
            SheetRow(sheet.name, number, path, cells.get("patient", ""), label, covariates, cuff, written, texts)
        )
    whole = {row.label for row in rows if row.number not in sheet.cut_short}
    # `DC` beside `DCM`. A label that is simply followed by no empty cells is kept.
    doubtful = {n for n, label in cut if label not in whole and any(other.startswith(label) for other in whole)}
    warnings += [f"Row {n} of {sheet.name} is cut short, so its label was ignored." for n in sorted(doubtful)]
    return [replace(row, label="") if row.number in doubtful else row for row in rows]


def read_manifest(file: File, warnings: list[str], options: ReadingOptions = USUAL) -> list[SheetRow] | None:
    """None for another tool's file of the same name, such as the one in each of UK Biobank's archives."""
    try:
        return read_sheet(file, warnings, options)
    except DataError:
        lines = file.read(HEADER_BYTES).decode(errors="ignore").replace("\0", "").splitlines()
        rows = [re.split(r"[,;\t|]", line) for line in lines]
        header = next(filter(is_header, rows), [])
        known = find_columns(header)
        if "label" in known or 2 * len(known) > len(header) > 0:
            raise
        return None


def is_split(value: str) -> bool:
    return bool(_SPLIT.fullmatch(_tidy(value)))


def _heading_of(name: str, headings: Sequence[str], sheet: str) -> str | None:
    found = [name] if name in headings else [heading for heading in headings if same_heading(heading, name)]
    if found[1:]:
        raise DataError(f"`{name}` may mean `{found[0]}` or `{found[1]}` in {sheet}. Spell it as the sheet does.")
    return next(iter(found), None)


def _label_column(table: "pd.DataFrame", name: str, warnings: list[str], needed: Sequence[str]) -> str | None:
    """The best-named column that holds something else than `train` and `test`."""
    free = [column for column in table.columns if _plain(column) not in map(_plain, needed)]
    named = [column for heading in HEADINGS["label"] for column in free if _plain(column) == heading]
    values = {column: {cell for cell in table[column] if cell.casefold() not in BLANKS} for column in named}
    # Most are enough, since such a column may also say `excluded`.
    usable = [
        column for column in named if values[column] and 2 * sum(map(is_split, values[column])) <= len(values[column])
    ]
    if not usable and needed:
        return None
    if not usable and (splits := [column for column in named if values[column]]):
        raise DataError(
            f"The column `{splits[0]}` of {name} divides training from testing, and holds no diagnosis. Which of its "
            f"columns does: {', '.join(table.columns[:10])}? Name that one `label`, or give it as `data.outcome`."
        )
    if usable[1:]:
        warnings.append(f"Labels were taken from `{usable[0]}` in {name}, not from `{'` or `'.join(usable[1:])}`.")
    return next(iter(usable or named), None)


def without_blanks(record: Mapping[str, str]) -> dict[str, str]:
    return {column: cell for column, cell in record.items() if cell.casefold() not in BLANKS}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).split()).removesuffix(".")


def is_header(names: Sequence[str], needed: Sequence[str] = ()) -> bool:
    columns = find_columns(names)
    says_more = len(columns) > 1 or not set(map(_plain, names)).isdisjoint(map(_plain, needed))
    return says_more and ("path" in columns or "patient" in columns)


def usual_spellings(labels: Sequence[str]) -> dict[str, str]:
    """`Normal` and `normal` are one class, as are `1` and `1.0`."""
    usual: dict[str, str] = {}
    tidy = {label: re.sub(r"^(\d+)[.,]0+$", r"\1", _tidy(label)) for label in set(labels)}
    for label, _ in Counter(tidy[label] for label in labels).most_common():
        usual.setdefault(label.casefold(), label)
    return {label: usual[tidied.casefold()] for label, tidied in tidy.items()}


def read_covariates(cells: Mapping[str, str], columns: Mapping[str, str], place: str) -> tuple[Covariates, list[str]]:
    """With a warning for each cell that makes no sense."""
    values: dict[str, float] = {}
    for column, units in UNITS.items():
        match = re.fullmatch(r"\+?(\d+(?:[.,]\d*)?(?:e[+-]?\d+)?) ?([a-z]*)", _tidy(cells.get(column, "")).casefold())
        if match and match[2] in units:
            in_heading = re.sub(r"^(patient)?(age|height|weight)", "", _plain(columns[column]))
            values[column] = round(float(match[1].replace(",", ".")) * units[match[2] or in_heading], 4)
    sex = _tidy(cells.get("sex", "")).casefold()
    covariates = Covariates.plausible(
        values.get("age"), SEXES.get(sex), values.get("height_cm"), values.get("weight_kg")
    )
    unclear = [column for column, value in vars(covariates).items() if value is None and column in cells]
    return covariates, [
        f"`{cells[column]}` in {place} is not a plausible `{columns[column]}`, and was ignored."
        for column in unclear
        if column != "sex" or sex not in UNSTATED_SEX
    ]
