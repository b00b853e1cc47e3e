"""From cases to masks and measures: cached, on all cores, and one study in memory at a time on each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.cohort import Skipped
from flwr_cardio.data.study import Case, Masks, Structure, Study
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.cache import Cache, Entry
from flwr_cardio.imaging.kmeans import segment_kmeans
from flwr_cardio.imaging.measures import measure
from flwr_cardio.imaging.overlap import dice
from flwr_cardio.parallel import map_on_all_cores

STRUCTURES = {"LV": Structure.LV, "Myocardium": Structure.MYOCARDIUM, "RV": Structure.RV}


class Segmenter(Protocol):
    def fingerprint(self) -> str:
        """Changes whenever the masks would."""

    def __call__(self, study: Study) -> Masks:
        """(frame, slice, row, column), found without the study's reference masks."""


@dataclass(frozen=True)
class AdaptiveKMeans:
    equalised: bool = True

    def fingerprint(self) -> str:
        return repr(self)

    def __call__(self, study: Study) -> Masks:
        return segment_kmeans(study, equalised=self.equalised)


@dataclass(frozen=True, eq=False)
class Measured:
    case: Case
    curves: NDArray[np.float64]
    """(frame, measure), in the order of `MEASURES`."""
    dice: NDArray[np.float64]
    """(frame with a reference mask, structure), in the order of `STRUCTURES`; NaN where the reference lacks one."""


@dataclass(frozen=True)
class Preprocessor:
    segmenter: Segmenter
    cache: Cache | None
    """None leaves nothing on disk."""

    def measure_all(self, cases: Sequence[Case]) -> list[Measured | Skipped]:
        """A result for each case, in order. A study that cannot be read or segmented stops no other."""
        known = [self._look_up(case) for case in cases]
        missing = [case for case, entry in zip(cases, known, strict=True) if entry is None]
        fresh = iter(list(map_on_all_cores(self._measure, missing, "Segmenting")) if missing else ())
        entries = (entry or next(fresh) for entry in known)
        return [
            Skipped(case.id, str(entry["problem"]))
            if "problem" in entry
            else Measured(case, entry["curves"], entry["dice"])
            for case, entry in zip(cases, entries, strict=True)
        ]

    def masks(self, case: Case, study: Study) -> Masks:
        entry = self.cache.get(self._key(case)) if self.cache else None
        return entry["masks"] if entry else self.segmenter(study)

    def _look_up(self, case: Case) -> Entry | None:
        return self.cache.get(self._key(case), without="masks") if self.cache else None

    def _measure(self, case: Case) -> Entry:
        try:
            entry = self._analyse(case.source.read())
        except DataError as error:
            return {"problem": np.array(str(error))}
        if self.cache:
            self.cache.put(self._key(case), entry)
        return {name: array for name, array in entry.items() if name != "masks"}

    def _analyse(self, study: Study) -> Entry:
        masks = self.segmenter(study)
        overlaps = [
            dice(masks[frame] == value, reference == value) if value in reference else np.nan
            for frame, reference in study.masks.items()
            for value in STRUCTURES.values()
        ]
        return {
            "masks": masks,
            "curves": measure(masks, study.spacing),
            "dice": np.reshape(overlaps, (-1, len(STRUCTURES))),
        }

    def _key(self, case: Case) -> list[str]:
        return [case.source.fingerprint(), self.segmenter.fingerprint()]
