"""What a report and a model card show. Plain values, so that drawing knows nothing of tasks or federation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.evaluation.predictions import Outcome, Predictions
from flwr_cardio.evaluation.scores import Performance


@dataclass(frozen=True)
class Reliability:
    """How far the calibrated probabilities and the prediction sets held on unseen patients."""

    cross_checked: bool
    """Whether each fold was calibrated on the other folds. Otherwise these patients are also the calibration's."""
    wanted_coverage: float
    coverage: float
    coverage_interval: tuple[float, float]
    """95%, Wilson's."""
    mean_set_size: float
    unfamiliar: float
    """The share of studies that the distribution check flags."""
    calibration_error: float
    """The mean gap between confidence and accuracy over the bins."""
    studies: Sequence[int]
    """In each bin of confidence that has any, from the least confident."""
    confidence: Sequence[float]
    accuracy: Sequence[float]


@dataclass(frozen=True)
class Round:
    """One encrypted sum, all sites together."""

    seconds: float
    crypto_seconds: float
    """The part of the work spent encrypting, adding, decrypting and authenticating."""
    bytes_up: int
    bytes_down: int
    absent_sites: int = 0


@dataclass(frozen=True)
class Training:
    """One model trained from start to finish."""

    task: str
    """For instance "diagnosis" or "segmentation"."""
    name: str
    """For instance "fold 2" or "all patients"."""
    curves: Mapping[str, Sequence[float]]
    """A title, such as "Training loss" or "Accuracy on test patients", to its value after each round."""
    rounds: Sequence[Round]
    title: str
    """What the page calls its task."""


@dataclass(frozen=True, eq=False)
class Overlay:
    """One slice with its contours. Masks are 1 RV, 2 myocardium, 3 LV cavity."""

    caption: str
    image: NDArray[np.float32]
    """(row, column), from 0 to 1."""
    mask: NDArray[np.uint8]
    reference: NDArray[np.uint8] | None
    pixel_aspect: float
    """Row spacing over column spacing."""


@dataclass(frozen=True)
class Report:
    title: str
    facts: Mapping[str, str]
    """Short statements for the head of the page, such as "Encryption": "CKKS" and "Segmenter": "adaptive k-means"."""
    synthetic: bool
    performance: Performance
    predictions: Predictions | None = None
    """Where the reader may see single patients."""
    warnings: Sequence[str] = ()
    flow: Mapping[str, str] = field(default_factory=dict)
    """From what was found, by way of each reason for leaving some out, to what was scored."""
    reliability: Reliability | None = None
    trainings: Sequence[Training] = ()
    overlays: Sequence[Overlay] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    """Those that applied, by dotted key."""


@dataclass(frozen=True)
class ModelFacts:
    """For the card that travels with a model. It holds nothing that is one deployed site's own."""

    outcome: Outcome
    synthetic: bool
    private: bool
    data: Mapping[str, str]
    methods: Mapping[str, str]
    protection: Mapping[str, str]
    performance: Performance | None
    limits: Sequence[str]
    settings: Mapping[str, str]
