"""Standardising a network's input by moments that sites can add."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flwr_cardio.data.tables.schema import HALF_RANGE

# Standard deviations. A failed segmentation gives values far outside, which would otherwise swamp the rest.
INPUT_LIMIT = 4.0
MIN_DEVIATION = 1e-4


def feature_moments(inputs: Tensor) -> dict[str, NDArray[Any]]:
    """Sums over (..., feature) from which, once added across sites, each feature's scale follows."""
    rows = inputs.flatten(0, -2).double().numpy()
    return {
        "count": np.isfinite(rows).sum(axis=0),
        "sum": np.nansum(rows, axis=0),
        "squares": np.nansum(rows**2, axis=0),
    }


def mean_and_deviation(moments: Mapping[str, NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
    count = moments["count"].clip(min=1)
    mean = moments["sum"] / count
    return mean, np.sqrt((moments["squares"] / count - mean**2).clip(min=0))


class Standardiser(nn.Module):
    """A value that is unknown, as NaN, counts as the training mean."""

    mean: Tensor
    gain: Tensor
    target: Tensor
    """Of a model of a number: its mean and deviation, on the scale of `NumberRange.to_unit`."""

    def __init__(self, features: int, *, of_number: bool = False) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("gain", torch.ones(features))
        if of_number:
            self.register_buffer("target", torch.tensor([0, 1 / HALF_RANGE]))

    def fit_scale(self, moments: Mapping[str, NDArray[Any]], *, only_new: bool = False) -> None:
        """A feature that never varied, such as an age that no site recorded, taught nothing and is switched off.

        With `only_new`, a feature that a trained network already uses keeps its scale.
        """
        self.set_scale(*mean_and_deviation(moments), only_new=only_new)

    def set_scale(self, mean: NDArray[Any], deviation: NDArray[Any], *, only_new: bool = False) -> None:
        gain = (deviation > MIN_DEVIATION) / deviation.clip(min=MIN_DEVIATION)
        kept = (self.gain > 0) & only_new
        self.mean.copy_(self.mean.where(kept, torch.tensor(mean)))
        self.gain.copy_(self.gain.where(kept, torch.tensor(gain)))

    def to_units(self, outputs: NDArray[np.float64]) -> NDArray[np.float64]:
        """From the (study, 1) outputs of a model of a number to the scale of `NumberRange.to_unit`."""
        mean, deviation = self.target.tolist()
        return np.asarray(mean + deviation * outputs[:, 0])

    def deviations(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.mean) * self.gain).nan_to_num()

    def standardise(self, inputs: Tensor) -> Tensor:
        return self.deviations(inputs).clamp(-INPUT_LIMIT, INPUT_LIMIT)
