"""Reading labelled cine studies for a run. pandas is slow to import, and the server needs none of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flwr_cardio.data import phantom
from flwr_cardio.data.cohort import Cohort, Skipped, open_cohort
from flwr_cardio.data.cohort.hospitals import with_hospitals
from flwr_cardio.data.cohort.labels import check_classes
from flwr_cardio.data.cohort.leaks import seal_folds
from flwr_cardio.data.cohort.simulated import deal_by_chance, deal_by_hospital
from flwr_cardio.data.cohort.splits import draw_folds
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.site_data import Codebook, Reader, SiteData
from flwr_cardio.data.store import Store
from flwr_cardio.data.study import Case, OtherClass, Unlabelled
from flwr_cardio.data.tables.schema import Schema, declared_schema, fold
from flwr_cardio.errors import DataError, LeakError, SettingsError, TooFewPatientsError, listing
from flwr_cardio.settings import FOLDERS, Settings

COPY = "It shares images with a patient of another hospital, so it would be both trained and tested on."


@dataclass(frozen=True)
class StudyReader(Reader):
    splits: bool = True
    """Whether patients are dealt to folds. A run that trains nothing needs none, and so takes any cohort."""
    model: Schema | None = None
    """The outcome and covariates of a finished model, for which `deal` is to read."""

    def read(self, settings: Settings, codebook: Codebook, position: int) -> SiteData:
        sheet = codebook.sheet or Schema(classes=codebook.classes)
        cohort = _with_outcome(_open(settings, sheet), sheet, settings)
        folds = self._folds(_labels(cohort), settings, position)
        return _site_data(cohort, sheet, folds, settings)

    def deal(self, settings: Settings, sites: int) -> list[SiteData]:
        cohort, sheet = self._cohort(settings)
        if settings.data.site:
            dealt = _at_own_hospitals(cohort, sheet, settings, sites, self._folds)
        else:
            whole = _site_data(cohort, sheet, self._folds(_labels(cohort), settings), settings)
            dealt = deal_by_chance(_with_patients_to_test(whole, settings), settings, sites)
        if not settings.data.path:
            return [_scanned_at(n, site, settings) for n, site in enumerate(dealt)]
        found = bool(sheet.classes) and not (self.model or declared_schema(settings).classes)
        return [replace(site, found_classes=found) for site in dealt]

    def agree(self, settings: Settings, classes: Sequence[str]) -> Codebook:
        from flwr_cardio.data.cohort.outcome import NEEDS_RANGES, declared_sheet

        if settings.table.schema:
            raise SettingsError("Give either `--classes`, for cine studies, or `task=table` with `table.schema=FILE`.")
        sheet, undeclared = declared_sheet(settings)
        if undeclared or not all(own.range for own in sheet.targets.values()):
            raise SettingsError(f"Sites must agree on their columns in advance. {NEEDS_RANGES}")
        if classes and sheet.targets:
            raise SettingsError("Give either `--classes` or a number to predict, as `data.target`.")
        sheet = sheet.model_copy(update={"classes": tuple(classes) or sheet.classes})
        sheet = sheet.with_positive() if sheet.classes else sheet
        return Codebook(sheet.classes, sheet=None if sheet == Schema(classes=sheet.classes) else sheet)

    def faults(self, codebook: Codebook) -> Iterator[str]:
        sheet = codebook.sheet or Schema(classes=codebook.classes)
        if codebook.schema:
            yield "`task=table` and `table.schema` go together."
        elif sheet.targets:
            if len(sheet.targets) > 1 or not all(own.range for own in sheet.targets.values()):
                yield "A cine model predicts one number, whose range the plan must state."
        elif not 2 <= len(set(map(fold, sheet.classes))) == len(sheet.classes) or sheet.classes != codebook.classes:
            yield "Name the diagnoses, at least two and each once, as in `--classes DCM,HCM,NOR`."

    def _cohort(self, settings: Settings) -> tuple[Cohort, Schema]:
        if self.model:
            cohort = _open(settings, self.model) if settings.data.path else _phantom_cohort(settings)[0]
            return _with_outcome(cohort, self.model, settings, strict=False), self.model
        cohort, sheet = _pooled_cohort(settings) if settings.data.path else _phantom_cohort(settings)
        if len(sheet.classes) == 1 and self.splits:
            raise DataError(f"Every study is labelled {sheet.classes[0]}. Training needs at least two diagnoses.")
        return cohort, sheet

    def _folds(self, labels: Mapping[str, str], settings: Settings, position: int = 0) -> dict[str, int]:
        return draw_folds(labels, settings, position) if self.splits else dict.fromkeys(labels, 0)


def open_for_model(path: Path, options: ReadingOptions | None, sheet: Schema | None) -> Cohort:
    """Studies that a trained model is to answer for, with the covariates that it takes."""
    sheet = sheet or Schema()
    cohort = open_cohort(path, replace(options or ReadingOptions(), columns=tuple(sheet.columns)))
    return _with_covariates(cohort, sheet, strict=False)


def _with_covariates(cohort: Cohort, sheet: Schema, *, strict: bool, alone: bool = False) -> Cohort:
    if not (sheet.columns or sheet.roles):
        return cohort
    from flwr_cardio.data.cohort.outcome import with_covariates

    return replace(cohort, cases=with_covariates(cohort.cases, sheet, strict=strict, alone=alone))


def _open(settings: Settings, sheet: Schema, more_columns: Sequence[str] = ()) -> Cohort:
    """Without the studies that have no label, where the outcome is a class."""
    columns = (*sheet.targets, *sheet.columns, *more_columns)
    options = replace(ReadingOptions.of(settings.data), outcome=sheet.label, columns=columns, site=settings.data.site)
    cohort = open_cohort(Path(settings.data.path), options)
    if sheet.targets:
        return cohort
    cases, name = [case for case in cohort.cases if case.label], f"`{sheet.label}`" if sheet.label else "diagnosis"
    if not cases:
        raise DataError(
            f"No study in {settings.data.path} has a {name}. Give a sheet with the columns patient and "
            f"{sheet.label or 'label'} as `data.labels`, or put each class in a folder of its name."
            + "".join(f"\n  {warning}" for warning in cohort.warnings)
        )
    check_classes(cases)
    unlabelled = [Unlabelled(c.id, " ".join([f"It has no {name}.", *c.warnings])) for c in cohort.cases if not c.label]
    return replace(cohort, cases=cases, skipped=[*cohort.skipped, *unlabelled])


def _pooled_cohort(settings: Settings) -> tuple[Cohort, Schema]:
    """What the settings leave open is taken from the cohort."""
    from flwr_cardio.data.cohort.outcome import NEEDS_RANGES, complete_sheet, declared_sheet

    sheet, undeclared = declared_sheet(settings)
    unranged = undeclared or not all(own.range for own in sheet.targets.values())
    if unranged and settings.dp.epsilon:
        raise SettingsError(f"Under DP no range may be learnt from the patients. {NEEDS_RANGES}")
    cohort = _open(settings, sheet, undeclared)
    sheet = complete_sheet(sheet, undeclared, cohort.cases)
    if not sheet.targets:
        sheet = _with_classes(sheet, cohort)
    return _with_outcome(cohort, sheet, settings), sheet


def _phantom_cohort(settings: Settings) -> tuple[Cohort, Schema]:
    scanner = phantom.draw_scanner(settings.seed, 0)
    patients = {f"phantom{n:05}": phantom.draw_patient(settings.seed, n) for n in range(settings.data.patients)}
    cohort = Cohort([Case(n, n, phantom.PhantomSource(p, scanner), p.label, p.covariates) for n, p in patients.items()])
    sheet = _with_classes(Schema(positive=settings.data.positive), cohort)
    return _with_outcome(cohort, sheet, settings), sheet


def _with_classes(sheet: Schema, cohort: Cohort) -> Schema:
    classes = sheet.classes or tuple(sorted({str(case.label) for case in cohort.cases}))
    return sheet.model_copy(update={"classes": classes}).with_positive()


def _with_outcome(cohort: Cohort, sheet: Schema, settings: Settings, *, strict: bool = True) -> Cohort:
    """Each case with its class or number and its covariates, as `sheet` describes them."""
    alone = bool(settings.dp.epsilon)
    if sheet.targets:
        from flwr_cardio.data.cohort.outcome import with_targets

        cohort = with_targets(cohort, sheet, alone=alone)
    else:
        cohort = _of_classes(cohort, sheet)
    if not cohort.cases:
        raise DataError(f"No study has a value of `{sheet.outcome}`. Check the IDs in the sheet.")
    return _with_covariates(cohort, sheet, strict=strict, alone=alone)


def _of_classes(cohort: Cohort, sheet: Schema) -> Cohort:
    planned = {fold(value): name for value, name in sheet.class_of.items()}
    cases = [replace(case, label=planned[name]) for case in cohort.cases if (name := fold(str(case.label))) in planned]
    others = [case for case in cohort.cases if fold(str(case.label)) not in planned]
    classes = ", ".join(sheet.class_of)
    if not cases:
        found = listing(sorted({str(case.label) for case in others}))
        raise DataError(f"The classes are {classes}, but the labels here are {found}. Relabel them.")
    unplanned = [
        OtherClass(case.id, f"Its label, {case.label}, is not among the classes {classes}.") for case in others
    ]
    return replace(cohort, cases=cases, skipped=[*cohort.skipped, *unplanned])


def _at_own_hospitals(
    cohort: Cohort,
    sheet: Schema,
    settings: Settings,
    sites: int,
    draw: Callable[[Mapping[str, str], Settings], dict[str, int]],
) -> list[SiteData]:
    column = settings.data.site
    cohort, homes, written = with_hospitals(cohort, column)
    if settings.split == "sites":
        numbers = {name: number for number, name in enumerate(sorted(set(homes.values())))}
        whole = _site_data(cohort, sheet, {patient: numbers[home] for patient, home in homes.items()}, settings)
        # A copy was given its twin's fold, which here is another hospital.
        copies = {case.id for case in whole.cases if whole.folds[case.patient] != numbers[homes[case.patient]]}
        skipped = [*whole.skipped, *(Skipped(case_id, COPY) for case_id in sorted(copies))]
        cases = [case for case in whole.cases if case.id not in copies]
        whole = replace(whole, cases=cases, skipped=skipped, warnings=cohort.warnings)
    else:
        # Each hospital gives its share to every fold. Equal IDs share one, since they may be one person after all.
        strata = {written[case.patient]: f"{homes[case.patient]} {case.label}" for case in cohort.cases}
        by_id = draw(strata, settings)
        whole = _site_data(cohort, sheet, {patient: by_id[name] for patient, name in written.items()}, settings)
        whole = _with_patients_to_test(whole, settings)
    return deal_by_hospital(whole, settings, sites, homes, written, "folder" if column == FOLDERS else f"`{column}`")


def _labels(cohort: Cohort) -> dict[str, str]:
    return {case.patient: str(case.label) for case in cohort.cases}


def _site_data(cohort: Cohort, sheet: Schema, folds: Mapping[str, int], settings: Settings) -> SiteData:
    copies: list[str] = []
    if settings.data.path:
        folds, copies = seal_folds(cohort.cases, folds, Store.at(settings.data.cache))
    if copies and settings.dp.epsilon and settings.secret_noise:
        raise LeakError(f"{copies[0]} DP protects a person only under one ID. Remove the duplicates.")
    return SiteData(cohort.cases, folds, sheet.classes, cohort.skipped, [*cohort.warnings, *copies], sheet=sheet)


def _with_patients_to_test(whole: SiteData, settings: Settings) -> SiteData:
    if settings.folds == 1 and 0 not in whole.folds.values():
        raise TooFewPatientsError("No patient falls in the part to test on. Add patients, or change `data.split_seed`.")
    return whole


def _scanned_at(index: int, site: SiteData, settings: Settings) -> SiteData:
    """Each simulated site has a scanner of its own."""
    scanner, cases = phantom.draw_scanner(settings.seed, index), []
    for case in site.cases:
        assert isinstance(case.source, phantom.PhantomSource)
        cases.append(replace(case, source=replace(case.source, scanner=scanner)))
    return replace(site, cases=cases)
