"""Analysing many cases: cached, on all cores, and with one study in memory at a time on each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from flwr_cardio.data.cohort import warn_of_studies
from flwr_cardio.data.readers.contours import Contoured, without_contours
from flwr_cardio.data.study import Case, Masks, Skipped, Study
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.analysis import Analysis, analyse
from flwr_cardio.imaging.cache import Cache, Entry
from flwr_cardio.imaging.masks.agreement import AGREEMENTS, COMPARED, compare_with_reference, reference_figures
from flwr_cardio.imaging.measures import Floats
from flwr_cardio.imaging.quality.checks import case_problems
from flwr_cardio.imaging.quality.problems import Problem, misleads
from flwr_cardio.imaging.segmenters import AdaptiveKMeans as AdaptiveKMeans
from flwr_cardio.imaging.segmenters import OwnContours, Segmenter
from flwr_cardio.parallel import Result, map_on_all_cores

EMPTY_MASKS = "The masks given for it are empty, so the segmenter's contours were used."


@dataclass(frozen=True, eq=False)
class Measured:
    case: Case
    analysis: Analysis
    agreement: Floats
    """Of the segmenter with the reference masks, in the order of `AGREEMENTS`."""
    reference: Floats
    """The reference masks' own figures, in the order of `COMPARED`."""
    warnings: Sequence[str]
    """About its pixels and masks."""
    lost: Sequence[str]
    contoured: bool
    """Whether it came with any mask."""

    @property
    def curves(self) -> Floats:
        return self.analysis.curves

    @property
    def problems(self) -> list[Problem]:
        """Those that do not depend on a model."""
        return case_problems(self.analysis.codes.tolist(), self.analysis.function(), self.case.covariates)


@dataclass(frozen=True)
class Unoutlined(Skipped):
    """A study that was read, but in which no heart could be outlined."""

    case: Case
    warnings: Sequence[str] = ()
    lost: Sequence[str] = ()
    contoured: bool = False


@dataclass(frozen=True)
class Preprocessor:
    segmenter: Segmenter
    cache: Cache | None = None
    corrects: bool = False
    """Whether a case's masks correct the segmenter's. Otherwise they serve only `Measured.agreement`."""

    def measure_all(self, cases: Sequence[Case]) -> list[Measured | Skipped]:
        """A result for each case, in order. A study that cannot be read or segmented stops no other."""
        known = [self._cached(case, without="packed_masks") for case in cases]
        missing = [case for case, entry in zip(cases, known, strict=True) if entry is None]
        fresh = iter(self.map(self.measure, missing))
        return [_result(case, entry) if entry else next(fresh) for case, entry in zip(cases, known, strict=True)]

    def map(self, function: Callable[[Case], Result], cases: Sequence[Case]) -> list[Result]:
        """On all cores, for work that is mostly this segmenter's."""
        # A network lets go of the GIL, and a new process would take seconds to import torch.
        threads = not isinstance(self.segmenter, AdaptiveKMeans)
        return list(map_on_all_cores(function, cases, "Segmenting", threads=threads))

    def measure(self, case: Case) -> Measured | Skipped:
        """Afresh. The masks go to the cache if there is one, and otherwise stay in the result."""
        try:
            entry = dict(self._analyse(case, self._read(case)))
        except DataError as error:
            return Skipped(case.id, str(error))
        if self.cache:
            self.cache.put(self._key(case), entry)
            entry.pop("packed_masks", None)
        return _result(case, entry)

    def outlined(self, case: Case) -> tuple[Study, Masks]:
        """The measured frames of a case that could be measured, and their masks."""
        study = self._read(case)
        return _analysis(self._cached(case) or self._analyse(case, study)).outlined(study)

    @property
    def _uses_masks(self) -> bool:
        return self.corrects or isinstance(self.segmenter, OwnContours)

    def _read(self, case: Case) -> Study:
        """Masks that serve only for comparison must not cost a study its place."""
        try:
            return case.source.read()
        except DataError as error:
            if self._uses_masks or not isinstance(case.source, Contoured):
                raise
            study = without_contours(case.source).read()
            return replace(study, warnings=(*study.warnings, f"Its contours were not used: {error}"))

    def _analyse(self, case: Case, study: Study) -> Entry:
        empty = self.corrects and isinstance(case.source, Contoured) and not study.masks
        notes = {
            "warnings": np.array([*study.warnings, *[EMPTY_MASKS] * empty], np.str_),
            "lost": np.array(study.lost, np.str_),
            "contoured": np.array(bool(study.masks)),
        }
        try:
            analysis = analyse(study if self._uses_masks else replace(study, masks={}), self.segmenter)
        except DataError as error:
            return notes | {"unoutlined": np.array(str(error))}
        agreement, reference = np.full(len(AGREEMENTS), np.nan), np.full(len(COMPARED), np.nan)
        if study.masks and not self._uses_masks:
            agreement = compare_with_reference(*analysis.outlined(study), analysis.curves)
            reference = reference_figures(study)
        return vars(analysis) | notes | {"agreement": agreement, "reference": reference}

    def _cached(self, case: Case, without: str = "") -> Entry | None:
        return self.cache.get(self._key(case), without=without) if self.cache else None

    def _key(self, case: Case) -> list[str]:
        return [case.source.fingerprint(), self.segmenter.fingerprint(), str(self.corrects)]


def warn_of_problems(results: Iterable[Measured | Skipped]) -> None:
    """Names the studies that training will leave out. For a user's own terminal, never for a site's log."""
    measured = [(result.case.id, result.problems) for result in results if isinstance(result, Measured)]
    warn_of_studies(
        (name, ["Tested, but not trained on.", *(problem.reason for problem in problems)])
        for name, problems in measured
        if misleads(problems)
    )


def _result(case: Case, entry: Entry) -> Measured | Skipped:
    notes = entry["warnings"].tolist(), entry["lost"].tolist(), bool(entry["contoured"])
    if "unoutlined" in entry:
        return Unoutlined(case.id, str(entry["unoutlined"]), case, *notes)
    return Measured(case, _analysis(entry), entry["agreement"], entry["reference"], *notes)


def _analysis(entry: Entry) -> Analysis:
    return Analysis(**{field.name: entry[field.name] for field in fields(Analysis) if field.name in entry})
