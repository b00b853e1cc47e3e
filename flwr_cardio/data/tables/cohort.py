"""The labelled rows of one or more tables, as cases."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from flwr_cardio.data.cohort.hospitals import usual_names
from flwr_cardio.data.cohort.splits import draw_folds
from flwr_cardio.data.site_data import SiteData
from flwr_cardio.data.study import Case, Skipped, Unlabelled
from flwr_cardio.data.tables import synthetic
from flwr_cardio.data.tables.completion import complete
from flwr_cardio.data.tables.folder import is_table_name, read_hospitals
from flwr_cardio.data.tables.reader import BLANKS, Table, blanks_among
from flwr_cardio.data.tables.rows import EncodedRow, as_codes, as_numbers, encode, is_blank, read_cells, refuse, renamed
from flwr_cardio.data.tables.schema import Schema, declared_schema, fold
from flwr_cardio.errors import DataError, LeakError, SettingsError, listing
from flwr_cardio.settings import Settings

# Among fewer different rows than this, or than this share of all rows, equal ones are equal by chance.
VARIED_ROWS = 50
VARIED_SHARE = 0.2
TARGET_BANDS = 10
CUT_SHORT = "Its line has fewer cells than the header. Complete it, with a delimiter for each empty cell."
SPLITS = ("test", "train")
"""In the order of their folds: a run without cross-validation tests on fold 0."""


@dataclass
class TableCohort:
    schema: Schema
    warnings: list[str]
    private: bool
    """Under DP, nothing of a row may depend on another patient's."""
    for_model: bool = False
    """Whether a finished model is to be scored. Classes, categories and targets may then be beyond its schema."""
    cases: list[Case] = field(default_factory=list)
    hospitals: dict[str, str] = field(default_factory=dict)
    """For each patient, their file or subfolder, or their value in the site column."""
    skipped: list[Skipped] = field(default_factory=list)
    given_folds: dict[str, int] = field(default_factory=dict)
    written_ids: dict[str, str] = field(default_factory=dict)
    """Each patient's ID without their hospital. Equal ones share a fold, since they may be one person after all."""

    def keys(self, settings: Settings) -> dict[str, str]:
        """What each patient is dealt by. Under DP never a row's number, which changes when another row is removed."""
        if self.schema.patient:
            return self.written_ids
        contents = {case.patient: f"{case.source.fingerprint()} {case.label}" for case in self.cases}
        if settings.dp.epsilon:
            return contents
        # A row's copies go with it, or the model would be tested on what it was trained on.
        firsts = {content: patient for patient, content in reversed(contents.items())}
        if len(firsts) < max(VARIED_ROWS, VARIED_SHARE * len(contents)):
            return self.written_ids
        return {patient: firsts[content] for patient, content in contents.items()}

    def homes(self) -> dict[str, str]:
        """Each patient's hospital, by its usual spelling. A file's name loses its ending, unless another needs it."""
        names = usual_names(list(self.hospitals.values()))
        if not self.schema.site:
            stems = {name: name.removesuffix(Path(name).suffix) if is_table_name(name) else name for name in names}
            names = stems if len(set(stems.values())) == len(stems) else {name: name for name in names}
        return {patient: names[written] for patient, written in self.hospitals.items()}

    def site_data(self, settings: Settings, agreed: Schema | None = None, *, splits: bool = True) -> SiteData:
        """The model gets the `agreed` schema, even where this site's rows showed a column of patient IDs."""
        schema, folds, facts = agreed or self.schema, self.given_folds, {}
        if not splits:
            folds = dict.fromkeys(self.hospitals, 0)
        elif schema.split:
            facts["Tested on"] = f"the rows that `{schema.split}` marks"
        else:
            keys = self.keys(settings)
            by_key = draw_folds({keys[case.patient]: str(case.label) for case in self.cases}, settings)
            folds = {patient: by_key[key] for patient, key in keys.items()}
        return SiteData(self.cases, folds, schema.classes, self.skipped, self.warnings, schema, "rows", facts)


def open_tables(settings: Settings, agreed: Schema | None = None) -> TableCohort:
    """With a schema that a consortium `agreed` on, the rows are one hospital's, and may all be of one class."""
    if settings.data.path:
        schema = agreed or declared_schema(settings)
        tables, warnings = read_hospitals(Path(settings.data.path), schema)
    else:
        schema, warnings = synthetic.schema_for(declared_schema(settings).targets), []
        schema = schema.model_copy(update={"positive": settings.data.positive})
        tables = [("synthetic", Table("synthetic", synthetic.synthetic_table(settings.table.rows, settings.seed)))]
    # The first file's spelling of a heading holds for all.
    usual = {fold(name): name for _, table in reversed(tables) for name in table.cells.columns}
    tables = [(place, renamed(table, [usual[fold(name)] for name in table.cells.columns])) for place, table in tables]
    # What a line cut short ends in, such as `sic` for `sick`, must not become a category.
    pooled = pd.concat({table.name: _whole_rows(table, schema) for _, table in tables}).fillna("")
    private = bool(settings.dp.epsilon)
    completed, left_out = complete(schema, pooled, private=private, log=settings.table.log)
    cohort = TableCohort(completed, [*warnings, *left_out], private)
    # Not refused, since `preset=surrogate` sets it and may be given a schema.
    if settings.table.log and settings.data.path and (plain := schema.without_logarithms):
        cohort.warnings.append(
            f"`table.log` does not apply to the schema's ranges of {listing(plain)}. Write `log: true` beside each."
        )
    if cohort.schema.split and (settings.folds > 1 or settings.split == "sites"):
        raise SettingsError("A split column fixes the test rows. Leave out either it, or `folds` and `split`.")
    for hospital, table in tables:
        # At a deployed site, an ID in two files is one patient.
        _add_table(cohort, table, schema, "this site" if agreed else hospital)
    if not (agreed or schema.targets) and len({case.label for case in cohort.cases}) < 2:
        raise DataError(f"Training needs rows of at least two classes of `{cohort.schema.label}`. Check the label.")
    if cohort.schema.split and len(set(cohort.given_folds.values())) < len(SPLITS):
        raise DataError(f"`{cohort.schema.split}` must mark some rows `train` and some `test`. Correct it, or omit it.")
    cohort.warnings += _doubts(cohort)
    return cohort


def open_model_tables(path: Path, schema: Schema, site: str) -> TableCohort:
    """Labelled rows for a finished model, whose columns for patient, hospital and split they need not have.

    `site` names the hospitals' column, if that is not the model's own.
    """
    schema = schema.model_copy(update={"site": site or schema.site})
    tables, warnings = read_hospitals(path, schema)
    absent = [role for role in ("patient", "site") if any(getattr(schema, role) not in own.cells for _, own in tables)]
    absent = [role for role in absent if not (role == "site" and site)]
    cohort = TableCohort(
        schema.model_copy(update=dict.fromkeys([*absent, "split"], "")), warnings, False, for_model=True
    )
    for hospital, table in tables:
        if lacking := [name for name in schema.columns if name not in table.cells]:
            raise DataError(
                f"{table.name} lacks {', '.join(lacking)}. Add each column, with `?` where it is not known."
            )
        _add_table(cohort, table, cohort.schema, hospital)
    return cohort


def _add_table(cohort: TableCohort, table: Table, declared: Schema, hospital: str) -> None:
    whole = _whole_rows(table, declared)
    cut = table.cells.index.difference(whole.index)
    cohort.skipped += [Skipped(f"{table.name}, row {row}", CUT_SHORT) for row in cut]
    _add(cohort, _with_roles_filled(cohort, whole, table.name), table.name, hospital)


def _whole_rows(table: Table, schema: Schema) -> pd.DataFrame:
    """Without the lines that end before a column that is used."""
    used = {*schema.roles, *schema.columns} if schema.columns else set(table.cells.columns)
    return table.cells.drop([row for row, lacking in table.cut_short.items() if used.intersection(lacking)])


def _with_roles_filled(cohort: TableCohort, table: pd.DataFrame, file: str) -> pd.DataFrame:
    """Skips the rows that do not say their label, target, patient, hospital or split."""
    schema = cohort.schema
    for name in schema.roles:
        if name not in table:
            raise DataError(f"{file} has no column `{name}`. Add it, or move the file out of the folder.")
        blanks = BLANKS
        if name == schema.label and schema.threshold is None:
            blanks = BLANKS - set(map(fold, schema.class_of))
        elif name == schema.site and not cohort.private:
            blanks = blanks_among(table[name].unique())
        blank = is_blank(table[name], blanks)
        cohort.skipped += [
            Unlabelled(f"{file}, row {row}", f"Its `{name}` is blank{cell and f' (`{cell}`)'}.")
            for row, cell in table[name][blank].items()
        ]
        table = table[~blank]
    return table


def _add(cohort: TableCohort, table: pd.DataFrame, file: str, hospital: str) -> None:
    schema, alone = cohort.schema, cohort.private
    cells, outside = read_cells(table, schema, file, strict=not cohort.for_model, alone=alone)
    lacking = [name for name in outside if name not in table or (len(table) and (table[name] == "").all())]
    cohort.warnings += [f"{file} has no `{name}`, so it counts as missing." for name in lacking]
    cohort.warnings += [
        f"In {file}, values of `{name}` beyond its range, which a model takes as its ends: {count}."
        for name, count in outside.sum().items()
        if count
    ]
    ids = [f"{file}, row {row}" for row in table.index]
    hospitals = table[schema.site].tolist() if schema.site else [hospital] * len(table)
    places = list(map(fold, hospitals)) if schema.site else hospitals
    written = table[schema.patient].map(fold).tolist() if schema.patient else ids
    # Hospitals often each number their patients from 1.
    patients = [f"{own} at {place}" for own, place in zip(written, places, strict=True)] if schema.patient else ids
    cohort.written_ids.update(zip(patients, written, strict=True))
    if schema.targets:
        targets, labels = _targets(table, schema, file, alone=alone, strict=not cohort.for_model)
    else:
        targets, labels = (
            [()] * len(table),
            _labels(table[schema.label], schema, file, alone=alone, strict=not cohort.for_model),
        )
    cohort.cases += map(Case, ids, patients, map(EncodedRow, encode(cells, schema), cells, targets), labels)
    cohort.hospitals.update(zip(patients, hospitals, strict=True))
    if schema.split:
        folds = as_codes(table[schema.split], SPLITS)
        refuse(table[schema.split], folds < 0, file, "`train` or `test`")
        for row, patient, own in zip(ids, patients, folds.tolist(), strict=True):
            if cohort.given_folds.setdefault(patient, own) != own:
                raise LeakError(f"The patient of {row} has both training and test rows. Put all on one side.")


def _labels(cells: "pd.Series[str]", schema: Schema, file: str, *, alone: bool, strict: bool) -> list[str]:
    if schema.threshold is None:
        labels, classes = list(schema.class_of), list(schema.class_of.values())
        codes = as_codes(cells, labels)
        refuse(cells, (codes < 0) & strict, file, f"one of {', '.join(labels)}")
        return [classes[code] if code >= 0 else cell for code, cell in zip(codes.tolist(), cells, strict=True)]
    values = as_numbers(cells, alone=alone)
    refuse(cells, np.isnan(values), file, "a number")
    codes = (values > schema.threshold).astype(np.intp)
    return [schema.classes[code] for code in codes.tolist()]


def _targets(
    table: pd.DataFrame, schema: Schema, file: str, *, alone: bool, strict: bool
) -> tuple[list[tuple[float, ...]], list[str]]:
    """Also a band of the first target, which stands in for the class when patients are dealt to folds and sites."""
    columns = [as_numbers(table[name], scale.range, alone=alone) for name, scale in schema.targets.items()]
    for values, (name, scale) in zip(columns, schema.targets.items(), strict=True):
        assert scale.range
        low, high = scale.range
        refuse(
            table[name],
            ~((low <= values) & (values <= high) if strict else np.isfinite(values)),
            file,
            f"a number from {low:g} to {high:g}",
        )
    bands = np.floor(TARGET_BANDS / 2 * next(iter(schema.targets.values())).to_unit(columns[0]))
    return list(map(tuple, np.transpose(columns).tolist())), bands.astype(str).tolist()


def _doubts(cohort: TableCohort) -> Iterator[str]:
    owners = Counter(row for row, _ in {(case.source.fingerprint(), case.patient) for case in cohort.cases})
    if copies := owners.total() - len(owners):
        yield f"Rows whose inputs repeat another patient's: {copies}. Remove any copies, which can raise the scores."
    sides = {(cohort.written_ids[patient], side) for patient, side in cohort.given_folds.items()}
    if shared := len(sides) - len(dict(sides)):
        yield (
            f"IDs that are trained on at one hospital and tested on at another: {shared}. If each is one person, the "
            "scores are too high."
        )
