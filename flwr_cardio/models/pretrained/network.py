"""From the shipped representation to a classifier, by folding a head into its last layer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from flwr_cardio.imaging.features import FEATURES
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.mf_lstm import MfLstm
from flwr_cardio.models.pretrained import REPRESENTATION, SIZES, TRAITS, shipped
from flwr_cardio.models.weights import Weights, get_weights, set_weights
from flwr_cardio.settings import LstmSettings

LAST = "network.dense.2"
# A covariate is shrunk to where tanh is nearly straight, and later lifted to where ReLU is.
COVARIATE_SCALE = 0.25
COVARIATE_LIFT = 2.5
OPEN_GATE = 5


def widened(sizes: LstmSettings, covariates: int) -> LstmSettings:
    return replace(sizes, hidden=sizes.hidden + covariates)


def representation(covariates: int = 0) -> Classifier:
    """Its outputs are the traits, and then a user's own covariates, which follow the features in its input.

    Each covariate gets one more unit in every layer, which only hands it on.
    """
    features = len(FEATURES) + covariates
    model = Classifier(MfLstm(features, TRAITS + covariates, widened(SIZES, covariates)), features)
    weights = {name: np.zeros_like(array) for name, array in get_weights(model).items()}
    # An LSTM stacks the rows of its four gates.
    gates = {name: 4 if "_l0" in name else 1 for name in weights}
    blocks = {name: array.reshape(gates[name], -1, *array.shape[1:]) for name, array in weights.items()}
    for name, array in shipped(REPRESENTATION).items():
        own = array.reshape(gates[name], -1, *array.shape[1:])
        blocks[name][tuple(map(slice, own.shape))] = own
    for place in range(-covariates, 0):
        _hand_on(blocks, place)
    set_weights(model, weights)
    return model.eval()


def _hand_on(blocks: Weights, place: int) -> None:
    """Arrays are (gate, unit, ...), and `place` counts from the end of every layer."""
    # The reader has already scaled it by its public range.
    blocks["gain"][0, place] = 1
    lstms = {f"network.parallel.{n}": COVARIATE_SCALE for n in range(SIZES.segments)} | {"network.merging": 1}
    for lstm, weight in lstms.items():
        # The gates are input, forget, candidate and output.
        blocks[f"{lstm}.bias_ih_l0"][:, place] = OPEN_GATE, -OPEN_GATE, 0, OPEN_GATE
        blocks[f"{lstm}.weight_ih_l0"][2, place, place] = weight
    blocks["network.dense.0.weight"][0, place, place] = 1 / COVARIATE_SCALE
    blocks["network.dense.0.bias"][0, place] = COVARIATE_LIFT
    blocks[f"{LAST}.weight"][0, place, place] = 1
    blocks[f"{LAST}.bias"][0, place] = -COVARIATE_LIFT


def with_head(traits: Classifier, head: NDArray[np.float64]) -> Weights:
    """`head` is (trait, output), with a last row for the constant."""
    weights = dict(get_weights(traits))
    layer = head[:-1].T @ np.column_stack([weights[f"{LAST}.weight"], weights[f"{LAST}.bias"]])
    folded = {f"{LAST}.weight": layer[:, :-1], f"{LAST}.bias": layer[:, -1] + head[-1]}
    return weights | {name: array.astype(np.float32) for name, array in folded.items()}


@torch.no_grad()
def rescale(model: Classifier, moments: Mapping[str, NDArray[Any]]) -> None:
    """Standardise by a cohort's own moments, and change the first layers so that they compute what they did."""
    assert isinstance(model.network, MfLstm)
    old_mean, old_gain = model.mean.clone(), model.gain.clone()
    model.fit_scale(moments)
    varies = model.gain > 0
    stretch = torch.where(varies, old_gain / model.gain, 0)
    shift = torch.where(varies, old_gain * (model.mean - old_mean), 0)
    for lstm in model.network.parallel:
        lstm.get_parameter("bias_ih_l0").add_(lstm.get_parameter("weight_ih_l0") @ shift)
        lstm.get_parameter("weight_ih_l0").mul_(stretch)
