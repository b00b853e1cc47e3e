"""The coronary surrogate, federated under CKKS, against the physics on arteries that no hospital saw.

python -m simulations.vessels [OUT]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from flwr_cardio.api.coronary import coronary_surrogate
from flwr_cardio.api.coronary.surrogate import MOST_DISAGREEMENT, estimate
from flwr_cardio.physiology.vessels.anatomies import TARGETS, synthetic_rows
from flwr_cardio.physiology.vessels.coronary import FFR_THRESHOLD, hybrid_rule
from simulations.common import print_table

UNSEEN = 3000
UNSEEN_SEED = 2
NAMES = {"ffr": "FFR", "ifr": "iFR"}


def study(out: Path, unseen: int = UNSEEN, seed: int = UNSEEN_SEED) -> None:
    """Every artery counts, also those for which `coronary` would let the physics answer."""
    rows = synthetic_rows(unseen, seed)
    truth = rows[list(TARGETS)]
    answers = estimate(rows.drop(columns=list(TARGETS)).to_dict("records"), out / "model")
    guess = pd.DataFrame(answer.values for answer in answers)
    errors = guess - truth
    near = truth["ffr"].between(FFR_THRESHOLD - 0.1, FFR_THRESHOLD + 0.1)
    covered = pd.DataFrame(
        {name: low <= truth[name][n] <= high for name, (low, high) in answer.intervals.items()}
        for n, answer in enumerate(answers)
    )
    figures = {
        "Pearson's r": (guess.corrwith(truth), ".5f"),
        "Bias": (errors.mean(), "+.4f"),
        "Standard deviation of the error": (errors.std(), ".4f"),
        "The same, where FFR is 0.70 to 0.90": (errors[near].std(), ".4f"),
        "99th percentile of its size": (errors.abs().quantile(0.99), ".3f"),
        "Largest error": (errors.abs().max(), ".3f"),
        "Within the conformal interval": (covered.mean().reindex(TARGETS), ".1%"),
        "Same decision (FFR 0.80; the hybrid rule)": ((_decisions(guess) == _decisions(truth)).mean(), ".1%"),
    }
    print_table(
        ["", *NAMES.values()], ([name, *(f"{own[t]:{form}}" for t in TARGETS)] for name, (own, form) in figures.items())
    )
    outside = np.array([bool(answer.warnings) for answer in answers])
    strayed = ~outside & (errors.abs().max(axis=1) > MOST_DISAGREEMENT)
    print(
        f"\nOf {unseen} arteries, {near.mean():.0%} have an FFR of 0.70 to 0.90 and {(truth['ffr'] < 0.7).mean():.0%} "
        f"less. The physics would answer for {outside.sum()} out of range, and for {strayed.sum()} that strayed."
    )
    _plot(truth, errors).savefig(out / "agreement.png", dpi=150)


def _decisions(indices: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"ffr": indices["ffr"] <= FFR_THRESHOLD, "ifr": indices["ifr"].map(hybrid_rule)})


def _plot(truth: pd.DataFrame, errors: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    figure.suptitle("Unseen synthetic arteries: bias and 95% limits of agreement")
    for axes, name in zip(figure.subplots(1, 2, sharey=True), TARGETS, strict=True):
        axes.scatter(truth[name], errors[name], s=3, alpha=0.4)
        for deviations in (-1.96, 0, 1.96):
            axes.axhline(errors[name].mean() + deviations * errors[name].std(), color="black", linewidth=0.7)
        axes.set(xlabel=f"{NAMES[name]} by the physics", ylabel="Surrogate minus physics")
    return figure


if __name__ == "__main__":
    if len(sys.argv) > 2 or "--help" in sys.argv:
        raise SystemExit(__doc__)
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "outputs/vessels")
    coronary_surrogate(folder)
    study(folder)
