"""Diagnose studies with a trained model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from flwr_cardio.data.cohort import (
    Skipped,
    nothing_usable,
    open_cohort,
    warn_of_cohort,
    warn_of_skipped,
    warn_of_studies,
)
from flwr_cardio.data.contours import without_contours
from flwr_cardio.data.options import ReadingOptions
from flwr_cardio.data.study import Case, Study
from flwr_cardio.errors import DataError, ModelError
from flwr_cardio.imaging.corrections import measure_corrected
from flwr_cardio.imaging.features import FEATURES, cycle_features
from flwr_cardio.imaging.function import CardiacFunction, cardiac_function
from flwr_cardio.models.classifier import INPUT_LIMIT, Classifier
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.parallel import map_on_all_cores
from flwr_cardio.progress import log

# Half the length of an adult's left ventricle.
MIN_STACK_MM = 40


@dataclass(frozen=True)
class Prediction:
    id: str
    label: str
    probabilities: dict[str, float]
    function: CardiacFunction
    corrected_frames: list[int]
    """From 0: the frames whose contours came from `options.masks`."""
    warnings: list[str]


def predict(path: Path, model: Path, options: ReadingOptions | None = None) -> list[Prediction]:
    """A prediction for each usable study under `path`. Labels play no part, nor do masks outside `options.masks`."""
    trained = TrainedModel.load(model)
    if trained.card.synthetic:
        log.warning("This model was trained on the phantom; its answers say nothing about real patients.")
    cohort = open_cohort(path, options)
    # Each prediction repeats its case's warnings, so those are shown with it.
    warn_of_cohort(replace(cohort, cases=()))
    cases = cohort.cases
    if options is None or options.masks is None:
        cases = [replace(case, source=without_contours(case.source)) for case in cases]
    results = list(map_on_all_cores(partial(_diagnose, trained), cases, "Diagnosing"))
    skipped = [*cohort.skipped, *(result for result in results if isinstance(result, Skipped))]
    predictions = [result for result in results if isinstance(result, Prediction)]
    if not predictions:
        raise nothing_usable(path, skipped)
    if options and options.masks and not any(prediction.corrected_frames for prediction in predictions):
        raise DataError(f"No contours in {options.masks} fit these studies. Name each file as `segment` does.")
    warn_of_studies((prediction.id, prediction.warnings) for prediction in predictions)
    warn_of_skipped(skipped)
    return predictions


def _diagnose(trained: TrainedModel, case: Case) -> Prediction | Skipped:
    try:
        study = case.source.read()
        curves = measure_corrected(study, trained.segmenter)
    except DataError as error:
        return Skipped(case.id, str(error))
    covariates = trained.card.hierarchy.finest(case.covariates) if trained.card.hierarchy else case.covariates
    features = cycle_features(curves, covariates, trained.card.imaging.phases)
    cycle = torch.from_numpy(features)
    values = trained.classifier.probabilities(cycle[None])[0]
    if not values.isfinite().all():
        raise ModelError("The model gives no finite answer, so its weights are damaged. Copy or train it again.")
    corrected = sorted(study.masks)
    return Prediction(
        id=case.id,
        label=trained.card.classes[int(values.argmax())],
        probabilities=dict(zip(trained.card.classes, values.tolist(), strict=True)),
        function=cardiac_function(
            curves, case.covariates.body_surface_m2, corrected if len(corrected) < len(curves) else ()
        ),
        corrected_frames=corrected,
        warnings=[*case.warnings, *study.warnings, *_doubts(study, trained.classifier, cycle)],
    )


def _doubts(study: Study, classifier: Classifier, cycle: torch.Tensor) -> Iterator[str]:
    if (depth := sum(study.spacing.slices)) < MIN_STACK_MM:
        yield f"The slices cover {depth:.0f} mm, too little of a heart: its volumes and its diagnosis are unreliable."
    clipped = classifier.standardise(cycle.to(classifier.mean.device)).abs() >= INPUT_LIMIT
    if odd := [name for name, share in zip(FEATURES, clipped.float().mean(dim=0), strict=True) if share >= 0.5]:
        yield f"Far outside what the model was trained on: {', '.join(odd)}. Check the contours."
