"""Learning what ordinary studies look like, so that others can be referred."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from flwr_cardio.data.study import Case
from flwr_cardio.imaging.signs import SIGNS
from flwr_cardio.models.flow import SignFlow
from flwr_cardio.models.scale import feature_moments
from flwr_cardio.settings import TrainSettings
from flwr_cardio.tasks.cine.measuring import MeasuringTask
from flwr_cardio.training.task import Examples, Setup, Totals

# In deviations. It keeps the density of a few dozen patients from closing in on each of them.
NOISE = 0.5
STEPS = TrainSettings(learning_rate=0.02, server_learning_rate=0.025)


class Distribution(MeasuringTask):
    """An example is a study's signs."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        # No covariate is a sign, so there is nothing to generalise.
        self.hierarchy = None

    @property
    def train_settings(self) -> TrainSettings:
        return STEPS

    def examples(self, cases: Sequence[Case]) -> Examples:
        signs = np.reshape([item.analysis.signs for item in self.measure(cases)], (-1, len(SIGNS)))
        return Examples(torch.tensor(signs, dtype=torch.float32), torch.zeros(len(signs)))

    def describe(self, examples: Examples) -> Totals:
        return feature_moments(examples.inputs)

    def build_model(self, description: Totals | None) -> nn.Module:
        model = SignFlow()
        if description is not None:
            model.fit_scale(description)
        return model

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        assert isinstance(model, SignFlow)
        surprises: Tensor = model(model.standardise(inputs) + NOISE * torch.randn_like(inputs))
        return surprises

    def monitor(self, model: nn.Module, unseen: Examples) -> Totals:
        assert isinstance(model, SignFlow)
        surprises = model.surprise(unseen.inputs.numpy())
        return {"Negative log-likelihood on test patients": np.array([surprises.sum(), len(unseen)])}

    def evaluate(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Totals:
        return {}
