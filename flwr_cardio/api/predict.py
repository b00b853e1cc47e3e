"""Diagnose studies with a trained model."""

from dataclasses import dataclass
from pathlib import Path

import torch

from flwr_cardio.data.cohort import Skipped, nothing_usable, open_cohort, warn_of_skipped
from flwr_cardio.imaging.features import cycle_features
from flwr_cardio.imaging.preprocess import Preprocessor
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.progress import log


@dataclass(frozen=True)
class Prediction:
    id: str
    label: str
    probabilities: dict[str, float]


def predict(path: Path, model: Path) -> list[Prediction]:
    """A prediction for each usable study under `path`. Labels and reference masks that lie there play no part."""
    trained = TrainedModel.load(model)
    if trained.card.synthetic:
        log.warning("This model was trained on the phantom; its answers say nothing about real patients.")
    cohort = open_cohort(path)
    predictions, skipped = [], list(cohort.skipped)
    for result in Preprocessor(trained.card.build_segmenter(), cache=None).measure_all(cohort.cases):
        if isinstance(result, Skipped):
            skipped.append(result)
            continue
        features = cycle_features(result.curves, result.case.covariates, trained.card.imaging.phases)
        values = trained.classifier.probabilities(torch.from_numpy(features)[None])[0].tolist()
        probabilities = dict(zip(trained.card.classes, values, strict=True))
        predictions.append(Prediction(result.case.id, max(probabilities, key=probabilities.__getitem__), probabilities))
    if not predictions:
        raise nothing_usable(path, skipped)
    warn_of_skipped(skipped)
    return predictions
