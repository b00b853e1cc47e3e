"""Can a table model's loss on a row tell whether the row was trained on? With and without DP, on the UCI heart rows.

python -m simulations.table_membership FOLDER_OF_UCI_FILES [OUT]
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from flwr_cardio.api.predict_table import predict_table
from flwr_cardio.api.simulate import simulate
from simulations.common import print_table
from simulations.heart import flamby_rows, prepare, under_dp

SEEDS = (0, 1)
OVERFITTED = {"model": "mlp", "table.hidden": 64, "table.ridge": 0}
MODELS = {
    "Logistic": {},
    "Logistic, epsilon 1": under_dp(1),
    "MLP": {"model": "mlp"},
    "MLP of 64, no ridge": OVERFITTED,
    "MLP of 64, epsilon 1": OVERFITTED | under_dp(1),
}


def attack(rows: pd.DataFrame, members: pd.Series, changes: Mapping[str, object], out: Path) -> tuple[float, float]:
    """The test accuracy, and the AUC of guessing that the rows with the lowest loss are the members."""
    settings = prepare(rows.assign(split=np.where(members, "train", "test")), out)
    outcome = simulate(settings.replace({"encryption": "none", **changes}))
    truths = np.where(rows["num"].astype(float) > 0, "disease", "healthy")
    answers = predict_table(Path(settings.data.path), outcome.folder)
    confidence = [answer.probabilities[truth] for answer, truth in zip(answers, truths, strict=True)]
    return outcome.metrics["accuracy"], roc_auc_score(members, confidence)


def study(rows: pd.DataFrame, out: Path, seeds: Sequence[int] = SEEDS) -> None:
    """Each random half is trained on in turn, so that one half being easier does not look like a leak."""

    def means(changes: Mapping[str, object]) -> list[str]:
        results = []
        for seed in seeds:
            half = pd.Series(np.random.default_rng(seed).permutation(len(rows)) % 2 == 0)
            for side, members in enumerate((half, ~half)):
                results.append(attack(rows, members, {**changes, "seed": 2 * seed + side}, out))
        return [f"{value:.3f}" for value in np.mean(results, axis=0)]

    print_table(["Model", "Accuracy", "Attack's AUC"], ([name, *means(changes)] for name, changes in MODELS.items()))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or "--help" in sys.argv:
        raise SystemExit(__doc__)
    study(flamby_rows(Path(sys.argv[1])), Path(sys.argv[2] if len(sys.argv) > 2 else "outputs/table-membership"))
