"""Diagnose studies with a trained model."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from flwr_cardio.data.cohort import Skipped, nothing_usable, open_cohort, warn_of_skipped
from flwr_cardio.data.study import Case
from flwr_cardio.errors import DataError, ModelError
from flwr_cardio.imaging.features import cycle_features
from flwr_cardio.imaging.function import CardiacFunction, cardiac_function
from flwr_cardio.imaging.measures import measure
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.parallel import map_on_all_cores
from flwr_cardio.progress import log


@dataclass(frozen=True)
class Prediction:
    id: str
    label: str
    probabilities: dict[str, float]
    function: CardiacFunction


def predict(path: Path, model: Path) -> list[Prediction]:
    """A prediction for each usable study under `path`. Labels and reference masks that lie there play no part."""
    trained = TrainedModel.load(model)
    if trained.card.synthetic:
        log.warning("This model was trained on the phantom; its answers say nothing about real patients.")
    cohort = open_cohort(path)
    results = list(map_on_all_cores(partial(_diagnose, trained), cohort.cases, "Diagnosing"))
    skipped = [*cohort.skipped, *(result for result in results if isinstance(result, Skipped))]
    predictions = [result for result in results if isinstance(result, Prediction)]
    if not predictions:
        raise nothing_usable(path, skipped)
    warn_of_skipped(skipped)
    return predictions


def _diagnose(trained: TrainedModel, case: Case) -> Prediction | Skipped:
    try:
        study = case.source.read()
        curves = measure(trained.segmenter(study), study.spacing)
    except DataError as error:
        return Skipped(case.id, str(error))
    features = cycle_features(curves, case.covariates, trained.card.imaging.phases)
    values = trained.classifier.probabilities(torch.from_numpy(features)[None])[0]
    if not values.isfinite().all():
        raise ModelError("The model gives no finite answer, so its weights are damaged. Copy or train it again.")
    return Prediction(
        id=case.id,
        label=trained.card.classes[int(values.argmax())],
        probabilities=dict(zip(trained.card.classes, values.tolist(), strict=True)),
        function=cardiac_function(curves, case.covariates.body_surface_m2),
    )
