"""What a segmenter is, and the two that need no network."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from flwr_cardio.data.study import Masks, Structure, Study
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.kmeans import segment_kmeans
from flwr_cardio.imaging.masks.outlines import outlines_whole_heart

DRAWS_NOTHING = "`contours` reads masks and draws none. Choose another segmenter, such as `builtin`."
NO_CONTOURS = (
    "`segmenter=contours` takes a study's own masks, and this one has none. Put them beside it, or give their folder "
    "as `--masks` or `data.masks`."
)
PARTIAL_CONTOURS = (
    "`segmenter=contours` needs the LV, the myocardium and the RV on adjacent slices, at end-diastole and at "
    "end-systole. Complete the masks, or choose another segmenter."
)


class Segmenter(Protocol):
    """It may be called from several threads at once."""

    def fingerprint(self) -> str:
        """Changes whenever the masks would."""

    def __call__(self, study: Study) -> Masks:
        """(frame, slice, row, column), with the values of `Structure`. Raises `DataError` if it finds no heart."""


@dataclass(frozen=True)
class AdaptiveKMeans:
    equalised: bool = True

    def fingerprint(self) -> str:
        return repr(self)

    def __call__(self, study: Study) -> Masks:
        return segment_kmeans(study, equalised=self.equalised)


@dataclass(frozen=True)
class OwnContours:
    """The hospital's masks, with nothing added. A cine that has them in only some frames is measured as a pair."""

    def fingerprint(self) -> str:
        return repr(self)

    def __call__(self, study: Study) -> Masks:
        raise DataError(DRAWS_NOTHING)

    def frames(self, study: Study) -> list[int]:
        """All of them, or else the fullest and the emptiest of those that are wholly outlined."""
        whole = [frame for frame, mask in sorted(study.masks.items()) if outlines_whole_heart(mask)]
        if len(whole) == len(study.images):
            return whole
        if not whole[1:]:
            raise DataError(PARTIAL_CONTOURS if study.masks else NO_CONTOURS)
        areas = {frame: np.count_nonzero(study.masks[frame] == Structure.LV, axis=(1, 2)) for frame in whole}
        emptiest, *_, fullest = sorted(whole, key=lambda frame: areas[frame] @ study.spacing.slices)
        return [fullest, emptiest]


def run_segmenter(segmenter: Segmenter, study: Study) -> Masks:
    """It never sees the study's own masks. What it returns is checked, since it may be another package's."""
    masks = np.asarray(segmenter(replace(study, masks={})))
    if masks.shape != study.images.shape or masks.dtype != np.uint8 or masks.max() > max(Structure):
        raise DataError("The segmenter must give uint8 masks of the study's shape, from 0 to 3. Tell its author.")
    return masks
