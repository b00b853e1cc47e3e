"""Asking a trained surrogate for FFR and iFR."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from flwr_cardio.errors import ModelError
from flwr_cardio.inference.options import Server
from flwr_cardio.models.table import TableModel
from flwr_cardio.physiology.vessels.anatomies import TARGETS, features
from flwr_cardio.physiology.vessels.artery import Artery
from flwr_cardio.physiology.vessels.coronary import Conditions
from flwr_cardio.physiology.vessels.ffr import Indices
from flwr_cardio.tasks.table.prediction import RowEstimate, predict_rows

# A surrogate that strays further from the physics has met a shape that it did not learn.
MOST_DISAGREEMENT = 0.04


def ask_surrogate(
    artery: Artery, conditions: Conditions, exact: Indices, model: Path, server: Server | None
) -> tuple[Indices, list[str]]:
    """The surrogate's indices, or else `exact` and why."""
    inputs = features(artery, conditions)
    if outside := beyond_training(inputs, model):
        return exact, [" ".join(outside)]
    (answer,) = estimate([inputs], model, server)
    ffr, ifr = answer.values["ffr"], answer.values["ifr"]
    if max(abs(ffr - exact.ffr), abs(ifr - exact.ifr)) > MOST_DISAGREEMENT:
        return exact, [f"Its FFR of {ffr:.2f} and iFR of {ifr:.2f} show that it has not learnt this shape."]
    if "ffr" not in answer.intervals:
        return exact, ["It has no interval for FFR. Train it on more anatomies."]
    # Its own interval covers only its distance from the physics, and alone would refer far too few.
    low, high = np.clip(np.add(answer.intervals["ffr"], exact.ffr_interval) - exact.ffr, 0, 1).tolist()
    return Indices(ffr, ifr, (low, high), f"the surrogate's conformal interval, widened by {exact.interval_from}"), []


def beyond_training(inputs: Mapping[str, float], model: Path) -> list[str]:
    """Each input that lies outside the ranges on which the surrogate was trained."""
    schema = TableModel.load(model, layers=False).card.table
    if set(schema.targets) != set(TARGETS) or set(schema.columns) != set(inputs):
        raise ModelError(f"{model} holds no coronary surrogate. Train one with `flwr-cardio coronary-surrogate`.")
    return [
        f"`{name}` is {inputs[name]:g}, but it learnt only {span[0]:g} to {span[1]:g}."
        for name, column in schema.columns.items()
        if (span := column.range) and not span[0] <= inputs[name] <= span[1]
    ]


def estimate(inputs: Sequence[Mapping[str, float]], model: Path, server: Server | None = None) -> Sequence[RowEstimate]:
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(inputs).to_csv(table := Path(folder, "features.csv"), index=False)
        return cast(Sequence[RowEstimate], predict_rows(table, model, server=server))
