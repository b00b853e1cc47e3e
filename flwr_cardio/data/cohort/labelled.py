"""Reading labelled cine studies for a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from flwr_cardio.data import phantom
from flwr_cardio.data.cohort import Cohort, Skipped, open_cohort
from flwr_cardio.data.cohort.labels import check_classes
from flwr_cardio.data.cohort.leaks import seal_folds
from flwr_cardio.data.cohort.simulated import deal_by_chance
from flwr_cardio.data.cohort.splits import draw_folds
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.site_data import Codebook, Reader, SiteData
from flwr_cardio.data.store import Store
from flwr_cardio.data.study import Case
from flwr_cardio.data.tables.schema import fold
from flwr_cardio.errors import DataError, LeakError, SettingsError, TooFewPatientsError, listing
from flwr_cardio.settings import DataSettings, Settings


class StudyReader(Reader):
    def read(self, settings: Settings, codebook: Codebook, position: int) -> SiteData:
        cohort, planned = labelled_cohort(settings.data), {fold(name): name for name in codebook.classes}
        cases = [replace(c, label=planned[name]) for c in cohort.cases if (name := fold(str(c.label))) in planned]
        others = [case for case in cohort.cases if fold(str(case.label)) not in planned]
        if not cases:
            classes, found = ", ".join(codebook.classes), listing(sorted({str(case.label) for case in others}))
            raise DataError(f"The plan's classes are {classes}, but the labels here are {found}. Relabel them.")
        unplanned = [Skipped(case.id, f"Its label, {case.label}, is not among the plan's classes.") for case in others]
        cohort = replace(cohort, cases=cases, skipped=[*cohort.skipped, *unplanned])
        return _with_folds(cohort, codebook.classes, settings, position)

    def deal(self, settings: Settings, sites: int) -> list[SiteData]:
        cohort = labelled_cohort(settings.data) if settings.data.path else _phantom_cohort(settings)
        classes = tuple(sorted({str(case.label) for case in cohort.cases}))
        if len(classes) < 2:
            raise DataError(f"Every study is labelled {classes[0]}. Training needs at least two diagnoses.")
        whole = _with_folds(cohort, classes, settings)
        if settings.folds == 1 and 0 not in whole.folds.values():
            raise TooFewPatientsError(
                "No patient falls in the part to test on. Add patients, or change `data.split_seed`."
            )
        dealt = deal_by_chance(whole, settings, sites)
        return dealt if settings.data.path else [_scanned_at(n, site, settings) for n, site in enumerate(dealt)]

    def agree(self, settings: Settings, classes: Sequence[str]) -> Codebook:
        if settings.table.schema:
            raise SettingsError("Give either `--classes`, for cine studies, or `task=table` with `table.schema=FILE`.")
        return Codebook(tuple(classes))

    def faults(self, codebook: Codebook) -> Iterator[str]:
        if codebook.schema:
            yield "`task=table` and `table.schema` go together."
        elif not 2 <= len(set(map(fold, codebook.classes))) == len(codebook.classes):
            yield "Name the diagnoses, at least two and each once, as in `--classes DCM,HCM,NOR`."


def labelled_cohort(settings: DataSettings) -> Cohort:
    cohort = open_cohort(Path(settings.path), ReadingOptions.of(settings))
    cases = [case for case in cohort.cases if case.label]
    if not cases:
        raise DataError(
            f"No study in {settings.path} has a diagnosis. Give a sheet with the columns patient and label as "
            "`data.labels`, or put each class in a folder of its name."
            + "".join(f"\n  {warning}" for warning in cohort.warnings)
        )
    check_classes(cases)
    unlabelled = [Skipped(c.id, " ".join(["It has no diagnosis.", *c.warnings])) for c in cohort.cases if not c.label]
    return replace(cohort, cases=cases, skipped=[*cohort.skipped, *unlabelled])


def _with_folds(cohort: Cohort, classes: tuple[str, ...], settings: Settings, position: int = 0) -> SiteData:
    folds = draw_folds({case.patient: str(case.label) for case in cohort.cases}, settings, position)
    copies: list[str] = []
    if settings.data.path:
        folds, copies = seal_folds(cohort.cases, folds, Store.at(settings.data.cache))
    if copies and settings.dp.epsilon and settings.secret_noise:
        raise LeakError(f"{copies[0]} DP protects a person only under one ID. Remove the duplicates.")
    return SiteData(cohort.cases, folds, classes, cohort.skipped, [*cohort.warnings, *copies])


def _phantom_cohort(settings: Settings) -> Cohort:
    scanner = phantom.draw_scanner(settings.seed, 0)
    patients = {f"phantom{n:05}": phantom.draw_patient(settings.seed, n) for n in range(settings.data.patients)}
    return Cohort([Case(n, n, phantom.PhantomSource(p, scanner), p.label, p.covariates) for n, p in patients.items()])


def _scanned_at(index: int, site: SiteData, settings: Settings) -> SiteData:
    """Each simulated site has a scanner of its own."""
    scanner, cases = phantom.draw_scanner(settings.seed, index), []
    for case in site.cases:
        assert isinstance(case.source, phantom.PhantomSource)
        cases.append(replace(case, source=replace(case.source, scanner=scanner)))
    return replace(site, cases=cases)
