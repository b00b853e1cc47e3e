"""How well a segmenter's masks agree with a study's reference masks."""

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Masks, Structure, Study
from flwr_cardio.imaging.function import cardiac_function
from flwr_cardio.imaging.overlap import dice

STRUCTURES = {"LV": Structure.LV, "Myocardium": Structure.MYOCARDIUM, "RV": Structure.RV}
AGREEMENTS = (*(f"{name} Dice" for name in STRUCTURES), "Ejection fraction error (points)")


def compare_with_reference(study: Study, masks: Masks, curves: NDArray[np.float64]) -> NDArray[np.float64]:
    """A value for each of `AGREEMENTS`; NaN where the reference cannot tell.

    Dice is over a whole stack, averaged over the frames with a reference. The reference's ejection fraction is between
    its fullest and its emptiest frame; the segmenter's is between the frames that it picks itself.
    """
    values = []
    for structure in STRUCTURES.values():
        scores = [
            dice(masks[t] == structure, truth == structure) for t, truth in study.masks.items() if structure in truth
        ]
        values.append(np.mean(scores) if scores else np.nan)
    volumes = [np.sum(truth == Structure.LV, axis=(1, 2)) @ study.spacing.slices for truth in study.masks.values()]
    found = cardiac_function(curves).lv.ejection_fraction
    comparable = found is not None and len(volumes) > 1 and max(volumes) > 0
    values.append(abs(found - 100 * (1 - min(volumes) / max(volumes))) if comparable else np.nan)
    return np.array(values)
