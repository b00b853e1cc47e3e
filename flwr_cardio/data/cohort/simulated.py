"""One cohort, real or phantom, dealt out to simulated hospitals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from flwr_cardio.data import phantom
from flwr_cardio.data.cohort import Cohort, Skipped, open_cohort
from flwr_cardio.data.cohort.labels import check_classes
from flwr_cardio.data.cohort.leaks import seal_folds
from flwr_cardio.data.cohort.splits import assign_folds, deal_to_sites, hash_folds, hash_sites
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.store import Store
from flwr_cardio.data.study import Case
from flwr_cardio.errors import DataError, LeakError, SettingsError, TooFewPatientsError
from flwr_cardio.relevance import refuse_idle, schema_rules
from flwr_cardio.settings import DEFAULT_SITES, DataSettings, Settings

if TYPE_CHECKING:
    from flwr_cardio.data.tables.schema import Schema


@dataclass(frozen=True)
class SiteData:
    """One hospital's labelled cases."""

    cases: Sequence[Case]
    folds: Mapping[str, int]
    """Patient to the fold in which they are tested."""
    classes: tuple[str, ...]
    skipped: Sequence[Skipped] = ()
    warnings: Sequence[str] = ()
    """About the cohort as a whole. Like `skipped`, they name patients and must not leave the site."""
    schema: "Schema | None" = None
    """Where the cases are a table's rows."""
    unit: str = "studies"
    facts: Mapping[str, str] = field(default_factory=dict)
    """For the report, where the data itself decided the sites or the test patients."""

    def split(self, fold: int | None) -> tuple[list[Case], list[Case]]:
        """The cases to train on and to test on. With no fold, all are trained on."""
        return (
            [case for case in self.cases if self.folds[case.patient] != fold],
            [case for case in self.cases if self.folds[case.patient] == fold],
        )


def deal_cohort(settings: Settings, sites: int) -> list[SiteData]:
    """Folds are drawn before sites, so runs that differ only in their sites are tested on the same patients."""
    if settings.task == "table":
        return _deal_rows(settings, sites)
    if settings.data.path:
        cohort = labelled_cohort(settings.data)
        cases = cohort.cases
        labels = {case.patient: str(case.label) for case in cases}
    else:
        patients = {f"phantom{n:05}": phantom.draw_patient(settings.seed, n) for n in range(settings.data.patients)}
        labels, cohort = {name: patient.label for name, patient in patients.items()}, Cohort(())
    homes = _homes(labels, sites, settings)
    folds = (hash_folds if settings.dp.epsilon else assign_folds)(labels, settings.parts, settings.split_seed)
    if not settings.data.path:
        scanners = [phantom.draw_scanner(settings.seed, site) for site in range(sites)]
        cases = [
            Case(name, name, phantom.PhantomSource(patient, scanners[homes[name]]), patient.label, patient.covariates)
            for name, patient in patients.items()
        ]

    classes = tuple(sorted({str(case.label) for case in cases}))
    if len(classes) < 2:
        raise DataError(f"Every study is labelled {classes[0]}. Training needs at least two diagnoses.")
    shards: list[list[Case]] = [[] for _ in range(sites)]
    for case in cases:
        shards[homes[case.patient]].append(case)
    folds, copies = seal_folds(cases, folds, Store.at(settings.data.cache)) if settings.data.path else (folds, [])
    if copies and settings.dp.epsilon and settings.secret_noise:
        raise LeakError(f"{copies[0]} DP protects a person only under one ID. Remove the duplicates.")
    if settings.folds == 1 and 0 not in folds.values():
        raise TooFewPatientsError("No patient falls in the part to test on. Add patients, or change `data.split_seed`.")
    # What was never dealt goes to the first site, so that it is counted once.
    first = SiteData(shards[0], folds, classes, cohort.skipped, [*cohort.warnings, *copies])
    return [first, *(SiteData(shard, folds, classes) for shard in shards[1:])]


def _homes(labels: Mapping[str, str], sites: int, settings: Settings) -> dict[str, int]:
    deal = hash_sites if settings.dp.epsilon else deal_to_sites
    return deal(labels, sites, settings.seed, alpha=settings.data.dirichlet_alpha)


def _deal_rows(settings: Settings, sites: int) -> list[SiteData]:
    """Rows stay at their own hospital, unless one site pools them all. With `sites` 0, the tables say how many."""
    from flwr_cardio.data.tables.cohort import open_tables  # pandas is slow to import

    cohort = open_tables(settings)
    refuse_idle(settings, schema_rules(cohort.schema))
    schema, hospitals = cohort.schema, {name: n for n, name in enumerate(sorted(set(cohort.hospitals)))}
    facts = {"Tested on": f"the rows that `{schema.split}` marks"} if schema.split else {}
    if len(hospitals) > 1 and sites != 1:
        each = f"one for each `{schema.site}`" if schema.site else "one for each file"
        if sites not in (0, len(hospitals)) or settings.data.dirichlet_alpha:
            raise SettingsError(
                f"The data has {len(hospitals)} hospitals, {each}, so its rows are not dealt out. Use that many sites "
                "or nodes, or `sites=1` to pool them, and no `data.dirichlet_alpha`."
            )
        sites, homes = len(hospitals), [hospitals[name] for name in cohort.hospitals]
        facts["Sites"] = f"{sites}, simulated, {each}"
    else:
        sites, keys = sites or DEFAULT_SITES, cohort.keys(settings)
        dealt = _homes({keys[case.patient]: str(case.label) for case in cohort.cases}, sites, settings)
        homes = [dealt[keys[case.patient]] for case in cohort.cases]
    shards: list[list[Case]] = [[] for _ in range(sites)]
    for case, home in zip(cohort.cases, homes, strict=True):
        shards[home].append(case)
    first = SiteData(shards[0], cohort.folds(settings), schema.classes, schema=schema, unit="rows", facts=facts)
    others = [replace(first, cases=shard) for shard in shards[1:]]
    return [replace(first, skipped=cohort.skipped, warnings=cohort.warnings), *others]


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
