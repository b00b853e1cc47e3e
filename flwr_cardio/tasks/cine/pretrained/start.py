"""The network that a cine run starts from: the shipped representation, under a head for the run's own outcome."""

from collections.abc import Sequence

import numpy as np

from flwr_cardio.data.tables.schema import HALF_RANGE
from flwr_cardio.models.pretrained.network import representation, with_head
from flwr_cardio.models.weights import Weights
from flwr_cardio.tasks.cine.pretrained.heads import (
    class_head,
    class_targets,
    logit_gain,
    named_conditions,
    number_head,
    with_constant,
)
from flwr_cardio.training.task import Examples, Totals
from flwr_cardio.uncertainty.calibration import NOISE_VARIANCE, mean_by_patient

EQUATIONS = "normal equations"


class PretrainedStart:
    def __init__(self, classes: Sequence[str], covariates: int = 0) -> None:
        """With no `classes`, the outcome is a number. Its output is `HALF_RANGE` times its target, from -1 to 1."""
        self._classes = len(classes)
        self._traits = representation(covariates)
        self._head = class_head(classes, covariates) if classes else number_head(covariates)
        self.named = [name for name, own in zip(classes, named_conditions(classes), strict=True) if own is not None]
        """The classes that start from a condition of the phantom."""

    def rows(self, examples: Examples) -> Totals:
        """For each patient, the mean over their studies."""
        assert examples.patients is not None
        traits = self._traits.logits(examples.inputs) if examples else np.zeros((0, len(self._head.prior) - 1))
        truth = examples.targets.numpy()
        targets = class_targets(truth, self._classes) if self._classes else HALF_RANGE * truth.reshape(-1, 1)
        rows = self._head.rows(with_constant(traits), targets)
        return {EQUATIONS: mean_by_patient(rows, examples.patients.tolist())}

    def weights(self, sums: Totals | None) -> Weights:
        """`sums` is the noisy sum of all sites' `rows`. Without it, the head is what the classes' names suggest."""
        head = self._head.fit(sums[EQUATIONS], float(sums[NOISE_VARIANCE])) if sums else self._head.prior
        return with_head(self._traits, logit_gain(self._classes) * head if self._classes else head)
