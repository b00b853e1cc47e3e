"""A classifier as the explanations ask it questions."""

import copy

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from flwr_cardio.models.classifier import Classifier


class Probe:
    """It needs nothing of a network but logits and their gradients, so any model or plugin will do."""

    def __init__(self, classifier: Classifier) -> None:
        # On the CPU, since cuDNN gives an LSTM's gradients only while it trains.
        self.classifier = copy.deepcopy(classifier).cpu().eval().requires_grad_(False)

    def inputs(self, cycles: ArrayLike) -> Tensor:
        """(..., phase, feature) as the network takes them: in standard deviations from the training mean.

        Covariates of the sheet that `cycles` lacks, as an invented heart does, count as unknown.
        """
        known = torch.tensor(np.asarray(cycles), dtype=torch.float32)
        lacking = len(self.classifier.mean) - known.shape[-1]
        return self.classifier.standardise(torch.nn.functional.pad(known, (0, lacking), value=torch.nan))

    def logits(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.classifier.network(inputs)
        return logits

    def log_odds(self, inputs: Tensor, diagnosis: int) -> Tensor:
        """Of one class against the others, (study,). Unlike a probability, it still moves when the model is sure."""
        logits = self.logits(inputs)
        return logits[:, diagnosis] - logits[:, torch.arange(logits.shape[1]) != diagnosis].logsumexp(dim=1)
