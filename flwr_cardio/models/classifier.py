"""A diagnostic network together with the scaling of its input."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flwr_cardio.models.scale import Standardiser

DROPOUT_DRAWS = 32


class Classifier(Standardiser):
    def __init__(self, network: nn.Module, features: int, *, of_number: bool = False) -> None:
        super().__init__(features, of_number=of_number)
        self.network = network

    def forward(self, cycles: Tensor) -> Tensor:
        logits: Tensor = self.network(self.standardise(cycles))
        return logits

    def logits(self, cycles: Tensor) -> NDArray[np.float64]:
        return self.network_logits(self.standardise(cycles.to(self.mean.device)).cpu().numpy())

    @torch.inference_mode()
    def network_logits(self, standardised: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.asarray(self.eval().network(torch.from_numpy(standardised).to(self.mean.device)).cpu(), np.float64)

    def probabilities(self, cycles: Tensor) -> Tensor:
        """Before calibration."""
        return torch.from_numpy(self.logits(cycles)).softmax(dim=1)

    @torch.inference_mode()
    def dropout_logits(self, cycle: Tensor) -> NDArray[np.float64]:
        """Monte Carlo dropout on one (phase, feature) study: (draw, class), the same at every call."""
        for layer in self.eval().modules():
            layer.training = isinstance(layer, nn.Dropout | nn.RNNBase)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            logits: Tensor = self(cycle.to(self.mean.device).repeat(DROPOUT_DRAWS, 1, 1))
        self.eval()
        return np.asarray(logits.cpu(), np.float64)
