"""A network's weights as named NumPy arrays, and the device it runs on."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

Weights = Mapping[str, NDArray[Any]]


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def get_weights(model: nn.Module) -> Weights:
    """A copy, which later training leaves alone."""
    return {name: tensor.cpu().numpy().copy(order="C") for name, tensor in model.state_dict().items()}


def set_weights(model: nn.Module, weights: Weights) -> None:
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
