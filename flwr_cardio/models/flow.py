"""The distribution check: a normalising flow over a study's signs."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
import zuko
from numpy.typing import NDArray
from torch import Tensor, nn

from flwr_cardio.imaging.analysis import Analysis
from flwr_cardio.imaging.signs import CINE_SIGNS, SIGNS
from flwr_cardio.models.scale import Standardiser, mean_and_deviation
from flwr_cardio.models.weights import Weights, set_weights

TRANSFORMS = 2
HIDDEN = 16
# Of a sign's typical deviation. K-means always draws a closed, smooth wall, and a clinician's must not seem absurd.
LEAST_DEVIATION = 0.75


class SignFlow(Standardiser):
    """A masked autoregressive flow that starts as the identity, and so as independent Gaussians."""

    def __init__(self) -> None:
        super().__init__(len(SIGNS))
        # A bounded activation keeps the tails Gaussian: however far out a study lies, the flow cannot follow it.
        self.density = zuko.flows.MAF(len(SIGNS), transforms=TRANSFORMS, hidden_features=[HIDDEN], activation=nn.Tanh)
        for transform in self.density.transform.transforms:
            for parameter in transform.hyper[-1].parameters():
                nn.init.zeros_(parameter)
        # Masks and orders are no weights, and must not be averaged.
        for layer in self.density.modules():
            for name, buffer in list(layer.named_buffers(recurse=False)):
                layer.register_buffer(name, buffer, persistent=False)
        self.set_scale(*self._typical())

    @classmethod
    def of(cls, weights: Weights) -> Self:
        flow = cls()
        set_weights(flow, weights)
        return flow

    def fit_scale(self, moments: Mapping[str, NDArray[Any]], *, only_new: bool = False) -> None:
        mean, deviation = mean_and_deviation(moments)
        # A sign that no study had, as when all are pairs, is switched off.
        self.set_scale(mean, np.maximum(deviation, LEAST_DEVIATION * self._typical()[1]) * (moments["count"] > 0))

    def signs_of(self, analysis: Analysis) -> NDArray[np.float64]:
        """Contours count by their worst frame, so a flow that knows only pairs is shown a cine as a pair."""
        return analysis.signs if self.gain[list(SIGNS).index(CINE_SIGNS[0])] else analysis.pair_signs

    def forward(self, deviations: Tensor) -> Tensor:
        """The negative log-likelihood of each row, in nats."""
        likelihood: Tensor = self.density().log_prob(deviations)
        return -likelihood

    @torch.inference_mode()
    def surprise(self, signs: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each row of (study, sign)."""
        if not len(signs):
            return np.zeros(0)
        inputs = torch.tensor(signs, dtype=torch.float32, device=self.mean.device)
        return np.asarray(self(self.deviations(inputs)).cpu(), np.float64)

    def oddest(self, signs: NDArray[np.float64]) -> str:
        """The meaning of the sign of one study that lies furthest out."""
        deviations = self.deviations(torch.tensor(signs, dtype=torch.float32, device=self.mean.device))
        return list(SIGNS.values())[int(deviations.abs().argmax())].meaning

    @staticmethod
    def _typical() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        mean, deviation = np.transpose([(sign.mean, sign.deviation) for sign in SIGNS.values()])
        return mean, deviation
