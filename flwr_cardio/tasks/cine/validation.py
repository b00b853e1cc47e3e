"""A finished model's answers for labelled studies, exactly as `predict` gives them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from flwr_cardio.data.study import Case, Skipped
from flwr_cardio.diagnosis.prediction import diagnose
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
    outcome, answered = Outcome.of(trained.card.sheet, trained.card.classes), [own.case for own in studies]
    predictions = Predictions(
        answered,
        outcome.truth_of(answered),
        np.reshape([list(own.probabilities.values()) for own in verdicts], (-1, len(outcome.classes))),
        contours=contour_rows(studies),
        referrals=np.array([own.reason if own.decision == "refer" else "" for own in verdicts], object),
    )
    return Answers(outcome, predictions, [own for own in results if isinstance(own, Skipped)], trained.card.synthetic)
