"""One cohort, real or phantom, dealt out to simulated hospitals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from flwr_cardio.data import phantom
from flwr_cardio.data.cohort import Skipped, open_cohort
from flwr_cardio.data.splits import assign_folds, deal_to_sites
from flwr_cardio.data.study import Case
from flwr_cardio.errors import DataError
from flwr_cardio.settings import HOLD_OUT_PARTS, Settings


@dataclass(frozen=True)
class SiteData:
    """One hospital's labelled cases."""

    cases: Sequence[Case]
    folds: Mapping[str, int]
    """Patient to the fold in which they are tested."""
    classes: tuple[str, ...]
    skipped: Sequence[Skipped] = ()

    def split(self, fold: int | None) -> tuple[list[Case], list[Case]]:
        """The cases to train on and to test on. With no fold, all are trained on."""
        return (
            [case for case in self.cases if self.folds[case.patient] != fold],
            [case for case in self.cases if self.folds[case.patient] == fold],
        )


def deal_cohort(settings: Settings, sites: int) -> list[SiteData]:
    """Folds are drawn before sites, so runs that differ only in their sites are tested on the same patients."""
    if settings.data.path:
        cases, skipped = _labelled_cases(Path(settings.data.path))
        labels = {case.patient: str(case.label) for case in cases}
    else:
        patients = {f"phantom{n:05}": phantom.draw_patient(settings.seed, n) for n in range(settings.data.patients)}
        labels, skipped = {name: patient.label for name, patient in patients.items()}, []
    homes = deal_to_sites(labels, sites, settings.seed, alpha=settings.data.dirichlet_alpha)
    split_seed = settings.seed if settings.data.split_seed < 0 else settings.data.split_seed
    folds = assign_folds(labels, settings.folds if settings.folds > 1 else HOLD_OUT_PARTS, split_seed)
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
    # A study that cannot be opened was never dealt; the first site answers for it, so that it is counted once.
    return [SiteData(shard, folds, classes, skipped if site == 0 else ()) for site, shard in enumerate(shards)]


def _labelled_cases(path: Path) -> tuple[list[Case], list[Skipped]]:
    cohort = open_cohort(path)
    cases = [case for case in cohort.cases if case.label]
    if not cases:
        raise DataError(f"No study in {path} has a diagnosis. Put an Info.cfg with a `Group:` line beside each.")
    unlabelled = [Skipped(case.id, "It has no diagnosis.") for case in cohort.cases if not case.label]
    return cases, [*cohort.skipped, *unlabelled]
