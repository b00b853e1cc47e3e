"""One hospital's labelled cases, of whatever kind, and what reads them."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from flwr_cardio.data.study import Case, Skipped
from flwr_cardio.data.tables.schema import Schema
from flwr_cardio.settings import Settings


@dataclass(frozen=True)
class Codebook:
    """What deployed sites agree on in advance, since no one sees all their data."""

    classes: tuple[str, ...] = ()
    schema: Schema | None = None
    """Of a table."""
    sheet: Schema | None = None
    """Of the labels sheet of cine studies, where more than its classes must be agreed."""


@dataclass(frozen=True)
class SiteData:
    cases: Sequence[Case]
    folds: Mapping[str, int]
    """Patient to the fold in which they are tested."""
    classes: tuple[str, ...]
    skipped: Sequence[Skipped] = ()
    warnings: Sequence[str] = ()
    """About the cohort as a whole. Like `skipped`, they name patients and must not leave the site."""
    schema: Schema | None = None
    """Where the cases are a table's rows."""
    unit: str = "studies"
    facts: Mapping[str, str] = field(default_factory=dict)
    """For the report, where the data itself decided the sites or the test patients."""
    name: str = "this site"
    real: bool = False
    """Whether a simulated site is one of the data's own hospitals, and was not dealt by chance."""
    sheet: Schema | None = None
    """Where the cases are cine studies: the outcome, and the covariates that were asked for."""
    found_classes: bool = False
    """Whether `classes` were read from the labels of real studies, and not declared beforehand."""

    def split(self, fold: int | None) -> tuple[list[Case], list[Case]]:
        """The cases to train on and to test on. With no fold, all are trained on."""
        return (
            [case for case in self.cases if self.folds[case.patient] != fold],
            [case for case in self.cases if self.folds[case.patient] == fold],
        )

    def held_out(self, settings: Settings, fold: int | None) -> str | None:
        """Equal names mean the same patients on each side. A seed would not do: one more patient reshuffles them."""
        if fold is None:
            return None
        if settings.dp.epsilon and settings.split == "sites":
            return f"site {fold + 1} of {settings.parts}"
        if settings.dp.epsilon:
            # Here a patient's fold follows from their ID, and a digest in the model would tell who took part.
            return f"fold {fold + 1} of {settings.parts} by hash, split seed {settings.split_seed}"
        digest = hashlib.sha256(repr(sorted(self.folds.items())).encode()).hexdigest()
        return f"fold {fold + 1} of split {digest[:12]}"

    def digest(self) -> str:
        """Changes with any patient, label, image or fold."""
        facts = ((c.source.fingerprint(), c.label, c.target, c.covariates, self.folds[c.patient]) for c in self.cases)
        return hashlib.sha256("".join(map(repr, facts)).encode()).hexdigest()


class Reader(ABC):
    """Finds one kind of data at `data.path`."""

    @abstractmethod
    def read(self, settings: Settings, codebook: Codebook, position: int) -> SiteData:
        """A deployed site's own data. `position` is the site's on the roster."""

    @abstractmethod
    def deal(self, settings: Settings, sites: int) -> list[SiteData]:
        """One cohort, real or synthetic, as simulated sites. With `sites` 0, the data or the default says how many."""

    @abstractmethod
    def agree(self, settings: Settings, classes: Sequence[str]) -> Codebook:
        """From what a coordinator typed."""

    @abstractmethod
    def faults(self, codebook: Codebook) -> Iterator[str]:
        """Why a plan's codebook does not suit this kind of data."""
