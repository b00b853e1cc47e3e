"""Predicting a number from a cine's measures over the cardiac cycle."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from flwr_cardio.data.study import Case
from flwr_cardio.data.tables.schema import NumberRange
from flwr_cardio.evaluation.agreement import contour_rows
from flwr_cardio.evaluation.predictions import Predictions
from flwr_cardio.evaluation.scores import Performance
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.scale import MIN_DEVIATION, feature_moments, mean_and_deviation
from flwr_cardio.tasks.cine.cycle_task import CycleTask
from flwr_cardio.training.task import Examples, Summary, Totals
from flwr_cardio.uncertainty.calibration import Floats
from flwr_cardio.uncertainty.intervals import IntervalCalibration, interval_rows

OF_TARGET = "target "
OUTPUT = (
    "A number within its range, and a conformal interval of one width for every patient. A study is referred to a "
    "person if it is unlike the training data, or if it fails quality control."
)


class CineEstimation(CycleTask):
    """An example's target is on the scale of `NumberRange.to_unit`. The network's one output is that, standardised."""

    def describe(self, examples: Examples) -> Totals:
        moments = feature_moments(examples.targets[:, None])
        return {**super().describe(examples), **{OF_TARGET + name: sums for name, sums in moments.items()}}

    def build_model(self, description: Totals | None) -> nn.Module:
        model = super().build_model(description)
        assert isinstance(model, Classifier)
        if description and not self._warm:
            own = {name.removeprefix(OF_TARGET): sums for name, sums in description.items() if OF_TARGET in name}
            mean, deviation = mean_and_deviation(own)
            model.target.copy_(torch.tensor([mean.item(), max(deviation.item(), MIN_DEVIATION)]))
        return model

    def monitor(self, model: nn.Module, unseen: Examples) -> Totals:
        errors = np.abs(self._units(model, unseen) - unseen.targets.numpy())
        return {"Error on test patients, % of the range": np.array([100 * errors.sum() / 2, len(errors)])}

    def predictions(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Predictions:
        assert isinstance(model, Classifier)
        usable, mean = self.usable(cases), model.to_units(np.zeros((1, 1)))
        truth = np.array([case.target for case in usable], float).reshape(-1, 1)
        predictions = Predictions.of_units(usable, truth, self._units(model, unseen)[:, None], mean, [self._scale])
        return replace(predictions, contours=contour_rows(self.measure(cases)))

    def assess(self, evaluation: Totals, calibration: Totals) -> Totals:
        return {"without intervals": np.array(int(self._calibrate(calibration).margin is None))}

    def summarise(self, totals: Totals, performance: Performance) -> Summary:
        summary, name = super().summarise(totals, performance), self._card.outcome
        warnings = []
        if totals["without intervals"]:
            warnings.append(
                "A model had too few test patients to calibrate its intervals, so it refers every study. Add patients, "
                "raise `folds`, or lower `referral.coverage`."
            )
        if (r2 := performance.overall.estimates["r2"].value) is not None and r2 <= 0:
            warnings.append(f"The model predicts {name} no better than its mean does.")
        return replace(summary, warnings=[*warnings, *summary.warnings])

    def methods(self) -> Mapping[str, str]:
        return {**super().methods(), "Output": OUTPUT}

    @property
    def _scale(self) -> NumberRange:
        return self._card.targets[self._card.outcome]

    def _units(self, model: nn.Module, examples: Examples) -> Floats:
        assert isinstance(model, Classifier)
        return model.to_units(model.logits(examples.inputs)).clip(-1, 1) if examples else np.zeros(0)

    def _targets(self, cases: Sequence[Case]) -> Tensor:
        return torch.from_numpy(self._scale.to_unit(np.array([case.target for case in cases], float))).float()

    def _losses(self, model: Classifier, outputs: Tensor, targets: Tensor, *, private: bool) -> Tensor:
        """Huber's loss, so that one mistyped value cannot decide a step."""
        mean, deviation = model.target
        return nn.functional.huber_loss(outputs[:, 0], (targets - mean) / deviation, reduction="none")

    def _calibration_rows(self, model: Classifier, cases: Sequence[Case], *, private: bool) -> Totals:
        outputs, targets, surprises = self._unseen_outputs(model, cases)
        return interval_rows(model.to_units(outputs).clip(-1, 1) - targets, surprises, private=private)

    def _calibrate(self, totals: Totals) -> IntervalCalibration:
        return IntervalCalibration.fit(totals, self.setup.settings.referral)
