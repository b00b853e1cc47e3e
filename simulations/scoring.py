"""The product's scores, for probabilities that a study worked out by itself."""

from collections.abc import Sequence

import numpy as np

from flwr_cardio.data.study import Case
from flwr_cardio.evaluation.classification import score, tally
from flwr_cardio.evaluation.predictions import Outcome, Predictions


def class_scores(probabilities: np.ndarray, truth: np.ndarray, classes: Sequence[str]) -> dict[str, float | None]:
    rows, outcome = Predictions([Case("", "", None)] * len(truth), truth, probabilities), Outcome("", classes)
    return {name: own.value for name, own in score(tally(rows, outcome), outcome, rows).estimates.items()}
