"""Diagnosis from a cine's measures over the cardiac cycle."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from flwr_cardio.data.study import Case
from flwr_cardio.evaluation.agreement import contour_rows
from flwr_cardio.evaluation.predictions import Predictions
from flwr_cardio.evaluation.scores import Performance
from flwr_cardio.imaging.preprocess import Measured
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.tasks.cine.cycle_task import CycleTask
from flwr_cardio.training.reliability import reliability
from flwr_cardio.training.task import Examples, Summary, Totals
from flwr_cardio.uncertainty.assessment import assess, count_for_assessment
from flwr_cardio.uncertainty.calibration import Calibration, calibration_rows

LABEL_SMOOTHING = 0.05
METHODS = {
    "Class imbalance": "It is not corrected for.",
    "Calibration": "The saved model rescales its probabilities, by one factor fitted on the test patients. A run's "
    "scores are from before that step, and include the studies that it would refer.",
    "Output": "A probability for each class, of which the highest is the answer. A study is referred to a person if "
    "the model is unsure, if it is unlike the training data, or if it fails quality control.",
}


class CineDiagnosis(CycleTask):
    def predictions(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Predictions:
        return replace(super().predictions(model, cases, unseen), contours=contour_rows(self.measure(cases)))

    def evaluate(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Totals:
        assert isinstance(model, Classifier)
        return {**super().evaluate(model, cases, unseen), **count_for_assessment(*self._unseen_outputs(model, cases))}

    def assess(self, evaluation: Totals, calibration: Totals) -> Totals:
        return assess(evaluation, self._calibrate(calibration))

    def summarise(self, totals: Totals, performance: Performance) -> Summary:
        summary = super().summarise(totals, performance)
        return replace(summary, reliability=reliability(totals, self.setup.settings, performance))

    def methods(self) -> Mapping[str, str]:
        return {**super().methods(), **METHODS}

    def _targets(self, cases: Sequence[Case]) -> Tensor:
        return torch.tensor([self._card.classes.index(case.label) for case in cases], dtype=torch.int64)

    def _losses(self, model: Classifier, outputs: Tensor, targets: Tensor, *, private: bool) -> Tensor:
        smoothing = 0 if private else LABEL_SMOOTHING
        return nn.functional.cross_entropy(outputs, targets, label_smoothing=smoothing, reduction="none")

    def _calibration_rows(self, model: Classifier, cases: Sequence[Case], *, private: bool) -> Totals:
        return calibration_rows(*self._unseen_outputs(model, cases), private=private)

    def _calibrate(self, totals: Totals) -> Calibration:
        return Calibration.fit(totals, self.setup.settings.referral)

    def _diagnoses(self, model: Classifier, cases: Sequence[Case]) -> Iterable[tuple[Measured, str]]:
        logits, _, _ = self._unseen_outputs(model, cases)
        return zip(self.measure(cases), (self._card.classes[index] for index in logits.argmax(axis=1)), strict=True)
