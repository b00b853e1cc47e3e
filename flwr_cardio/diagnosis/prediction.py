"""From measured studies to a diagnosis each, and the decision whether to refer it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from flwr_cardio.data.cohort import (
    warn_of_studies,
)
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.results import Results
from flwr_cardio.diagnosis.measurements import DOUBTFUL_WARNINGS
from flwr_cardio.diagnosis.studies import Examined, examine_studies
from flwr_cardio.imaging.features import FEATURES, cycle_features
from flwr_cardio.imaging.function import CardiacFunction
from flwr_cardio.imaging.masks.outlines import MIN_SLICES_OF_WHOLE_HEART
from flwr_cardio.imaging.preprocess import Measured, Unoutlined
from flwr_cardio.imaging.quality.checks import answer_problems, marked
from flwr_cardio.imaging.quality.problems import LOST_SLICES, Problem, misleads
from flwr_cardio.inference.network import Network, open_network
from flwr_cardio.inference.options import Server
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.folder import ModelCard, Preprocessing, TrainedModel
from flwr_cardio.models.scale import INPUT_LIMIT
from flwr_cardio.progress import log
from flwr_cardio.uncertainty.intervals import IntervalCalibration, NumberVerdict, judge_number
from flwr_cardio.uncertainty.referral import Oddity, Verdict, judge, with_problems, without_answer

KEPT_BACK = "Its measures are beyond the range that can be encrypted, so it was not sent. Check the contours."
# The features from here on are the patient's own, and a case report must not hint at their values.
FIRST_COVARIATE = FEATURES.index("age")


@dataclass(frozen=True)
class Identified:
    id: str


@dataclass(frozen=True)
class Prediction(Verdict, Identified):
    """The answer for one study. `predict --json` prints a list of these, with the same keys."""

    function: CardiacFunction | None
    """None if no heart could be outlined."""
    corrected_frames: list[int]
    """From 0: the frames whose contours are the study's own, or came from `options.masks`."""
    warnings: list[str]
    """From reading the study, and about measures that lie far outside the training data."""
    problems: list[Problem]
    """What quality control found. Each refers the study."""
    interpolated: bool
    """Whether only end-diastole and end-systole were measured, and the cycle between them is a typical one."""
    outcome: str = "diagnosis"
    """The name of what is predicted."""

    @property
    def has_diagnosis(self) -> bool:
        """Otherwise `label` is a guess, which is better not shown."""
        return not (self.uncertainty.unfamiliar or misleads(self.problems))


@dataclass(frozen=True, kw_only=True)
class NumberPrediction(Prediction):
    """Of a model that predicts a number. It has no `label`, `probabilities` or `prediction_set`."""

    values: dict[str, float] = field(default_factory=dict)
    """By the number's name. Empty if no heart could be outlined."""
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Conformal, at the model's `referral.coverage`. Empty where that coverage cannot be promised."""


class Reports(Protocol):
    def write(
        self,
        studies: Sequence[Examined],
        predictions: Sequence[Prediction],
        model: Preprocessing,
        classifier: Classifier | None = None,
    ) -> object: ...


def predict_studies(
    path: Path,
    model: Path,
    options: ReadingOptions | None = None,
    reports: Reports | None = None,
    *,
    server: Server | None = None,
) -> Results[Prediction]:
    place: Network | Server
    if server:
        preprocessing, classifier, place = Preprocessing.load(model), None, server
    else:
        trained = TrainedModel.load(model)
        preprocessing, classifier, place = trained.preprocessing, trained.classifier, trained.classifier.network_logits
    with open_network(place, model) as network:
        if preprocessing.card.synthetic:
            log.warning("This model was trained on the phantom; its answers say nothing about real patients.")
        studies = examine_studies(path, preprocessing.segmenter, options, preprocessing.card.sheet)
        predictions = diagnose(studies, preprocessing, network, classifier)
    warn_of_studies((prediction.id, prediction.warnings) for prediction in predictions)
    if reports:
        reports.write(studies, predictions, preprocessing, classifier)
    return Results(predictions, studies.lost)


def diagnose(
    studies: Sequence[Examined], model: Preprocessing, network: Network, local: Classifier | None = None
) -> list[Prediction]:
    """`local` is the classifier, where its weights are at hand. Only model uncertainty needs them."""
    card, measured = model.card, [study for study in studies if isinstance(study, Measured)]
    features = [cycle_features(study.curves, card.banded(study.case), card.imaging.phases) for study in measured]
    cycles = torch.tensor(np.reshape(features, (-1, card.imaging.phases, len(card.inputs))), dtype=torch.float32)
    inputs = model.scale.standardise(cycles.to(model.scale.mean.device)).cpu().numpy()
    logits = network(inputs) if measured else np.zeros(0)
    answers = zip(cycles, inputs, logits, strict=True)
    predictions = []
    for study in studies:
        if isinstance(study, Unoutlined):
            predictions.append(_unanswered(study, card))
            continue
        cycle, own_inputs, own_logits = next(answers)
        if np.isnan(own_logits).any():
            verdict = without_answer(card.classes, KEPT_BACK)
        elif isinstance(card.calibration, IntervalCalibration):
            unit = float(model.scale.to_units(own_logits[None])[0])
            verdict = judge_number(card.targets, card.calibration, unit, _oddity(study, model))
        else:
            draws = local.dropout_logits(cycle) if local else None
            verdict = judge(card.classes, card.calibration, own_logits, _oddity(study, model), draws, card.title)
        predictions.append(_checked(study, verdict, list(_extremes(own_inputs)), card))
    return predictions


def _unanswered(study: Unoutlined, card: ModelCard) -> Prediction:
    return (NumberPrediction if card.targets else Prediction)(
        study.case.id,
        **vars(without_answer(card.classes, study.reason)),
        function=None,
        corrected_frames=[],
        warnings=[*study.case.warnings, *study.warnings],
        problems=[LOST_SLICES] if study.lost else [],
        interpolated=False,
        outcome=card.outcome,
    )


def _checked(study: Measured, verdict: Verdict, warnings: Sequence[str], card: ModelCard) -> Prediction:
    """Quality control has the last word."""
    analysis, patient = study.analysis, study.case.covariates
    function = analysis.function(patient.body_surface_m2)
    wall_mm = float(analysis.thickest_segment_mm)
    of_answer = answer_problems(verdict.label, function, wall_mm, patient, of_children=card.children)
    problems = [*study.problems, *of_answer]
    doubts = [text for text in study.warnings if text in DOUBTFUL_WARNINGS]
    reasons = [*(problem.reason for problem in problems), *doubts, *study.case.doubts]
    if verdict.label or isinstance(verdict, NumberVerdict):
        verdict = with_problems(verdict, reasons, misleading=misleads(problems))
    if isinstance(verdict, NumberVerdict) and misleads(problems):
        verdict = replace(verdict, intervals={})
    return (NumberPrediction if card.targets else Prediction)(
        study.case.id,
        **vars(verdict),
        function=marked(function, problems).renumbered(analysis.frames.tolist()),
        corrected_frames=analysis.frames[analysis.corrected].tolist(),
        warnings=[*study.case.warnings, *study.warnings, *warnings],
        problems=problems,
        interpolated=analysis.is_pair,
        outcome=card.outcome,
    )


def _oddity(study: Measured, model: Preprocessing) -> Oddity:
    if study.analysis.slices < MIN_SLICES_OF_WHOLE_HEART:
        return Oddity(math.inf, "One or two slices are too little of a heart to diagnose.")
    if model.flow is None:
        return Oddity(0.0, "")
    signs = model.flow.signs_of(study.analysis)
    cause = f"The study is unlike the training data, most of all in {model.flow.oddest(signs)}."
    return Oddity(float(model.flow.surprise(signs[None])[0]), cause)


def _extremes(inputs: NDArray[np.float32]) -> Iterator[str]:
    extreme = (np.abs(inputs) >= INPUT_LIMIT).mean(axis=0) >= 0.5
    if odd := list(compress(FEATURES, extreme[:FIRST_COVARIATE])):
        yield f"Far outside what the model was trained on: {', '.join(odd)}. Check the contours."
    if extreme[FIRST_COVARIATE : len(FEATURES)].any():
        yield "The model was trained on hardly any patient of this age, sex or build."
    if extreme[len(FEATURES) :].any():
        yield "The model was trained on hardly any patient with these covariates."
