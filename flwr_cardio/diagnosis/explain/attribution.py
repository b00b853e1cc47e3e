"""Integrated gradients: how much each measure at each phase moved the model from the average heart to this answer."""

import numpy as np
from captum.attr import IntegratedGradients
from torch import Tensor

from flwr_cardio.diagnosis.explain.probe import Probe
from flwr_cardio.imaging.measures import Floats

STEPS = 64


def attribute(model: Probe, inputs: Tensor, baseline: Tensor, diagnosis: int) -> Floats:
    """(phase, feature), like the inputs. The values add up to the change in the diagnosis's log-odds."""
    method = IntegratedGradients(lambda batch: model.log_odds(batch, diagnosis))
    return np.asarray(method.attribute(inputs[None], baseline[None], n_steps=STEPS)[0].detach().numpy(), np.float64)
