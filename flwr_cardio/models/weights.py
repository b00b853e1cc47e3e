"""A network's weights as named NumPy arrays, and the device it runs on."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from flwr_cardio.errors import SettingsError

Weights = Mapping[str, NDArray[Any]]

DEVICE_VARIABLE = "FLWR_CARDIO_DEVICE"


def best_device() -> torch.device:
    """The accelerator, if there is one and the environment does not ask for the CPU."""
    wanted = os.environ.get(DEVICE_VARIABLE, "").strip().casefold() or "auto"
    if wanted not in ("auto", "cpu"):
        raise SettingsError(f"{DEVICE_VARIABLE} is `{wanted}`. Set it to `cpu`, or to `auto` for any accelerator.")
    accelerator = torch.accelerator.current_accelerator(check_available=True) if wanted == "auto" else None
    return accelerator or torch.device("cpu")


def get_weights(model: nn.Module) -> Weights:
    """A copy, which later training leaves alone."""
    return {name: tensor.cpu().numpy().copy(order="C") for name, tensor in model.state_dict().items()}


def set_weights(model: nn.Module, weights: Weights) -> None:
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
