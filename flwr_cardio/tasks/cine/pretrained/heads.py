"""The heads that sit on the representation: what is assumed of them beforehand, and where their budget goes.

The numbers were chosen on the phantom. It needs no torch.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.models.pretrained import (
    CONDITIONS,
    MEASURED_TRAITS,
    PERSONAL_TRAITS,
    SAMPLE,
    TRAITS,
    condition_named,
    shipped,
)
from flwr_cardio.privacy.head import Floats, PrivateHead

# One name alone, such as "normal", may well mean something else.
LEAST_NAMED = 2


def class_head(classes: Sequence[str], covariates: int = 0) -> PrivateHead:
    """Its outputs are the probabilities of the classes, less their even share."""
    named = named_conditions(classes)
    shares = np.array([[own == condition for own in named] for condition in range(len(CONDITIONS))], float)
    # A condition that no class names goes to the classes that name none, or else to all.
    shares[~shares.any(axis=1)] = [own is None or None not in named for own in named]
    shares /= shares.sum(axis=1, keepdims=True)
    prior = np.zeros((TRAITS + covariates + 1, len(classes)))
    prior[: len(CONDITIONS)] = shares - 1 / len(classes)
    prior[-1] = shares.mean(axis=0) - 1 / len(classes)
    return PrivateHead(
        prior=prior,
        freedom=0.7 if None in named else 0.3,
        emphasis=_emphasis(conditions=1, measured=0.18, constant=0.2, covariates=covariates),
        sample=_sample(covariates),
        error_limit=0.6,
        products_share=0.1,
    )


def number_head(covariates: int = 0) -> PrivateHead:
    """For a number that is standardised, roughly, to a mean of 0 and a deviation of 1."""
    return PrivateHead(
        prior=np.zeros((TRAITS + covariates + 1, 1)),
        freedom=0.7,
        emphasis=_emphasis(conditions=0.3, measured=0.35, constant=0.5, covariates=covariates),
        sample=_sample(covariates),
        error_limit=1.5,
        products_share=0.25,
    )


def named_conditions(classes: Sequence[str]) -> list[int | None]:
    """For each class, the place in `CONDITIONS` of the one that its name says it is."""
    named = [condition_named(name) for name in classes]
    return named if len(set(named) - {None}) >= LEAST_NAMED else [None] * len(classes)


def class_targets(labels: NDArray[np.int64], classes: int) -> Floats:
    return np.asarray(np.eye(classes)[labels] - 1 / classes)


def logit_gain(classes: int) -> float:
    """From a class head's outputs to logits. An output that is certain then gives a probability of about 0.96."""
    return 3 + math.log2(classes - 1)


def with_constant(traits: Floats) -> Floats:
    return np.column_stack([traits, np.ones(len(traits))])


def _emphasis(*, conditions: float, measured: float, constant: float, covariates: int) -> Floats:
    """Age, sex and build count for little. A user's own covariates together count as much as two measures."""
    own = [2 * measured / math.sqrt(max(covariates, 1))] * covariates
    personal = [measured / 3] * len(PERSONAL_TRAITS)
    return np.array([*[conditions] * len(CONDITIONS), *[measured] * len(MEASURED_TRAITS), *personal, *own, constant])


def _sample(covariates: int) -> Floats:
    """Nothing is known of a user's covariates, so they stand in as independent signs."""
    traits = shipped(SAMPLE)["traits"].astype(np.float64)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(traits), covariates))
    return with_constant(np.hstack([traits, signs]))
