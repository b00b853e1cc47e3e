"""The flow of patients: what was found, what was left out and why, and what remains."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import OtherClass, OtherView, Skipped, Unlabelled
from flwr_cardio.evaluation.small_cells import is_small
from flwr_cardio.imaging.preprocess import Unoutlined


class TrainedOn(Skipped):
    """A case of a patient whom the model has learnt from."""


class Repeat(Skipped):
    """A further case of a patient who is already counted."""


# A skipped item's own reason may name a patient or a file, so only these are counted.
CAUSES = {
    Skipped: "Could not be read",
    OtherView: "Not a short-axis cine",
    Unlabelled: "No outcome, patient or site given",
    OtherClass: "Of another class",
    Unoutlined: "No heart could be outlined",
    TrainedOn: "The model was trained on the patient",
    Repeat: "Not the patient's first",
}


def count_causes(skipped: Sequence[Skipped]) -> NDArray[np.int64]:
    counts = Counter(type(item) if type(item) in CAUSES else Skipped for item in skipped)
    return np.array([counts[cause] for cause in CAUSES])


def flow(causes: NDArray[Any], remaining: int, unit: str, k: int) -> dict[str, int | None]:
    """What was found, and each cause that occurs. A small count is None, and then so is the total."""
    counts = dict(zip(CAUSES.values(), causes.round().astype(int).tolist(), strict=True))
    left_out = {
        f"Left out: {cause[0].lower()}{cause[1:]}": None if is_small(n, k) else n for cause, n in counts.items() if n
    }
    found = None if None in left_out.values() else remaining + sum(counts.values())
    return {f"{unit.capitalize()} found": found, **left_out}
