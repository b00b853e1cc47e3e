"""The assisted mode's two halves of a network: named affine maps for the service, and the rest for the client."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.inference.protocol import AffineMap
from flwr_cardio.inference.tiles import Floats

Apply = Callable[[str, Floats], Floats]
"""The named map, from (row, group, input) to (row, group, output). Each call is one exchange with the service."""
Program = Callable[[Apply, Mapping[str, AffineMap], Floats], Floats]
"""From standardised inputs to the network's outputs."""


def affine_maps(weights: Mapping[str, NDArray[Any]]) -> dict[str, Floats]:
    """Of a `state_dict`: each nn.Linear under its own name, and layer k of an nn.LSTM as `name.lk`.

    An LSTM's takes the input and then the hidden state; `name.lk.first` is for the first step, which has no state yet.
    The LSTMs of one nn.ModuleList are one map's groups.
    """
    groups: dict[str, dict[int, Floats]] = defaultdict(dict)
    for key, weight in weights.items():
        if lstm := re.fullmatch(r"(\w+)(?:\.(\d+))?\.weight_ih_(l\d+)", key):
            hidden, *biases = (weights[key.replace("weight_ih", part)] for part in ("weight_hh", "bias_ih", "bias_hh"))
            name, group, bias = f"{lstm[1]}.{lstm[3]}", int(lstm[2] or 0), np.add(*biases)
            groups[name][group] = np.column_stack([weight, hidden, bias])
            groups[f"{name}.first"][group] = np.column_stack([weight, bias])
        elif (name := key.removesuffix(".weight")) != key:
            groups[name][0] = np.column_stack([weight, weights[f"{name}.bias"]])
    return {name: np.array([own[n] for n in sorted(own)], np.float64) for name, own in groups.items()}


def mf_lstm(apply: Apply, maps: Mapping[str, AffineMap], cycles: Floats) -> Floats:
    segments = cycles.reshape(len(cycles), maps["parallel.l0"].groups, -1, cycles.shape[2])
    summaries = _last_output(apply, maps, "parallel", segments)
    return _dense_head(apply, _last_output(apply, maps, "merging", summaries[:, None]))


def plain_lstm(apply: Apply, maps: Mapping[str, AffineMap], cycles: Floats) -> Floats:
    return _dense_head(apply, _last_output(apply, maps, "lstm", cycles[:, None]))


def perceptron(apply: Apply, maps: Mapping[str, AffineMap], rows: Floats, activation: str) -> Floats:
    """A table's model. Its hidden layers alternate with activations, and so have the even numbers."""
    values = rows[:, None]
    for depth in range(len(maps) - 1):
        values = apply(f"body.{2 * depth}", values)
        values = values * _sigmoid(values) if activation == "silu" else np.maximum(values, 0)
    return apply("head", values)[:, 0]


PROGRAMS = {"mf_lstm": mf_lstm, "lstm": plain_lstm}
"""By `model`. Each maps (study, phase, feature) to logits, (study, class)."""


def program_for(model: str, activation: str) -> Program:
    return partial(perceptron, activation=activation) if model == "table" else PROGRAMS[model]


def _last_output(apply: Apply, maps: Mapping[str, AffineMap], name: str, sequences: Floats) -> Floats:
    """Of stacked LSTMs, from (study, group, step, input) to (study, group, hidden)."""
    steps = list(np.moveaxis(sequences, 2, 0))
    for layer in _layers(maps, name):
        cell = np.zeros((*sequences.shape[:2], maps[layer].outputs // 4))
        for time, step in enumerate(steps):
            gates = apply(layer, np.dstack([step, steps[time - 1]])) if time else apply(f"{layer}.first", step)
            admit, keep, candidate, emit = np.split(gates, 4, axis=2)
            cell = _sigmoid(keep) * cell + _sigmoid(admit) * np.tanh(candidate)
            steps[time] = _sigmoid(emit) * np.tanh(cell)
    return np.asarray(steps[-1])


def _layers(names: Collection[str], name: str) -> list[str]:
    return [layer for depth in range(len(names)) if (layer := f"{name}.l{depth}") in names]


def _dense_head(apply: Apply, merged: Floats) -> Floats:
    return apply("dense.2", np.maximum(apply("dense.0", merged), 0))[:, 0]


def _sigmoid(values: Floats) -> Floats:
    return np.asarray((1 + np.tanh(values / 2)) / 2)
