"""One cohort, real or phantom, dealt out to simulated hospitals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flwr_cardio.data import phantom
from flwr_cardio.data.cohort import Cohort, Skipped, open_cohort
from flwr_cardio.data.leaks import seal_folds
from flwr_cardio.data.options import ReadingOptions
from flwr_cardio.data.splits import assign_folds, deal_to_sites, hash_folds
from flwr_cardio.data.store import Store
from flwr_cardio.data.study import Case
from flwr_cardio.errors import DataError
from flwr_cardio.settings import DataSettings, Settings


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

    def split(self, fold: int | None) -> tuple[list[Case], list[Case]]:
        """The cases to train on and to test on. With no fold, all are trained on."""
        return (
            [case for case in self.cases if self.folds[case.patient] != fold],
            [case for case in self.cases if self.folds[case.patient] == fold],
        )


def deal_cohort(settings: Settings, sites: int) -> list[SiteData]:
    """Folds are drawn before sites, so runs that differ only in their sites are tested on the same patients."""
    if settings.data.path:
        cohort = _labelled_cohort(settings.data)
        cases = cohort.cases
        labels = {case.patient: str(case.label) for case in cases}
    else:
        patients = {f"phantom{n:05}": phantom.draw_patient(settings.seed, n) for n in range(settings.data.patients)}
        labels, cohort = {name: patient.label for name, patient in patients.items()}, Cohort(())
    homes = deal_to_sites(labels, sites, settings.seed, alpha=settings.data.dirichlet_alpha)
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
    # What was never dealt goes to the first site, so that it is counted once.
    first = SiteData(shards[0], folds, classes, cohort.skipped, [*cohort.warnings, *copies])
    return [first, *(SiteData(shard, folds, classes) for shard in shards[1:])]


def _labelled_cohort(settings: DataSettings) -> Cohort:
    cohort = open_cohort(Path(settings.path), ReadingOptions.of(settings))
    cases = [case for case in cohort.cases if case.label]
    if not cases:
        raise DataError(
            f"No study in {settings.path} has a diagnosis. Give a sheet with the columns patient and label as "
            "`data.labels`, or put each class in a folder of its name."
            + "".join(f"\n  {warning}" for warning in cohort.warnings)
        )
    unlabelled = [Skipped(c.id, " ".join(["It has no diagnosis.", *c.warnings])) for c in cohort.cases if not c.label]
    return replace(cohort, cases=cases, skipped=[*cohort.skipped, *unlabelled])
