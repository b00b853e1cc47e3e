"""A finished model's answers for labelled studies, exactly as `predict` gives them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from flwr_cardio.data.study import Case, Skipped
from flwr_cardio.diagnosis.prediction import NumberPrediction, diagnose
from flwr_cardio.evaluation.agreement import contour_rows
from flwr_cardio.evaluation.predictions import Answers, Outcome, Predictions
from flwr_cardio.imaging.cache import Cache
from flwr_cardio.imaging.preprocess import Measured, Preprocessor
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.settings import Settings


def answer_studies(model: Path, cases: Sequence[Case], settings: Settings) -> Answers:
    """The studies' own contours serve as the reference."""
    trained = TrainedModel.load(model)
    results = Preprocessor(trained.segmenter, Cache.at(settings.data.cache)).measure_all(cases)
    studies = [own for own in results if isinstance(own, Measured)]
    verdicts = diagnose(studies, trained.preprocessing, trained.classifier.network_logits, trained.classifier)
    card, answered = trained.card, [own.case for own in studies]
    outcome = Outcome.of(card.sheet, card.classes, private=bool(card.privacy))
    if card.targets:
        predictions = _estimates(trained, answered, cast(list[NumberPrediction], verdicts))
    else:
        probabilities = np.reshape([list(own.probabilities.values()) for own in verdicts], (-1, len(outcome.classes)))
        predictions = Predictions(answered, outcome.truth_of(answered), probabilities)
    referrals = np.array([own.reason if own.decision == "refer" else "" for own in verdicts], object)
    predictions = replace(predictions, contours=contour_rows(studies), referrals=referrals)
    return Answers(outcome, predictions, [own for own in results if isinstance(own, Skipped)], card.synthetic)


def _estimates(trained: TrainedModel, cases: Sequence[Case], verdicts: Sequence[NumberPrediction]) -> Predictions:
    ((name, scale),) = trained.card.targets.items()
    mean = scale.from_unit(trained.classifier.to_units(np.zeros((len(cases), 1))))
    return Predictions(
        cases,
        truth=np.array([case.target for case in cases], float).reshape(-1, 1),
        answers=np.reshape([own.values[name] for own in verdicts], (-1, 1)),
        baselines=mean.reshape(-1, 1),
        limits=np.reshape([own.intervals.get(name, (np.nan, np.nan)) for own in verdicts], (-1, 1, 2)),
    )
