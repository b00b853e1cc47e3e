"""A diagnostic network together with the scaling of its input."""

import torch
from torch import Tensor, nn

from flwr_cardio.models.mf_lstm import MfLstm
from flwr_cardio.settings import LstmSettings

# Standard deviations. A failed segmentation gives values far outside, which would otherwise swamp the rest.
INPUT_LIMIT = 4.0


class Classifier(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, features: int, classes: int, sizes: LstmSettings) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("deviation", torch.ones(features))
        self.network = MfLstm(features, classes, sizes)

    def forward(self, cycles: Tensor) -> Tensor:
        logits: Tensor = self.network(((cycles - self.mean) / self.deviation).clamp(-INPUT_LIMIT, INPUT_LIMIT))
        return logits

    @torch.inference_mode()
    def probabilities(self, cycles: Tensor) -> Tensor:
        logits: Tensor = self.eval()(cycles.to(self.mean.device))
        return logits.double().softmax(dim=1).cpu()
