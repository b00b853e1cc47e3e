"""The two networks' sizes, and the weights that the package ships."""

import threading
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import safetensors.numpy
import torch
from torch import Tensor

from flwr_cardio.models.builtin.views import CHANNELS
from flwr_cardio.models.unet import UNet
from flwr_cardio.models.weights import Weights, best_device, set_weights

FOLDER = Path(__file__).parent
# Larger batches fall out of a CPU's cache, and are slower.
SLICES_AT_ONCE = 12

# Frames are outlined in threads, and calls from several at once can crash Apple's GPU backend.
_accelerator_turn = threading.Lock()


@dataclass(frozen=True)
class Network:
    name: str
    widths: tuple[int, ...]
    side: int
    """Of the square that it sees, in pixels."""

    @property
    def file_name(self) -> str:
        return f"{self.name}.safetensors"

    def build(self, weights: Weights | None = None) -> UNet:
        network = UNet(CHANNELS, self.widths)
        if weights is not None:
            set_weights(network, weights)
        return network.to(best_device())


LOCATOR = Network("locator", (16, 32, 48, 64), side=64)
OUTLINER = Network("outliner", (24, 48, 72, 96), side=96)


@cache
def shipped_weights(network: Network = OUTLINER) -> Weights:
    return safetensors.numpy.load_file(FOLDER / network.file_name)


@torch.inference_mode()
def probabilities(network: UNet, slices: Tensor) -> Tensor:
    """From (slice, channel, row, column) to (slice, structure, row, column)."""
    device = best_device()
    with nullcontext() if device.type == "cpu" else _accelerator_turn:
        logits = [network(batch.to(device)).cpu() for batch in torch.split(slices, SLICES_AT_ONCE)]
    return torch.cat(logits).contiguous().softmax(dim=1)
