"""Diagnosis from a cine's measures over the cardiac cycle."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from flwr_cardio.data.study import Case
from flwr_cardio.errors import NoExamplesError
from flwr_cardio.imaging.cache import Cache
from flwr_cardio.imaging.features import FEATURES, cycle_features
from flwr_cardio.imaging.preprocess import STRUCTURES, Measured, Preprocessor
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.folder import ModelCard, TrainedModel
from flwr_cardio.report.content import Overlay
from flwr_cardio.report.views import extreme_phases
from flwr_cardio.settings import Settings
from flwr_cardio.training.metrics import count_outcomes, score
from flwr_cardio.training.task import Examples, Findings, Totals

LABEL_SMOOTHING = 0.05
# In standard deviations of each feature: a segmenter's error, held through a patient's whole cycle.
AUGMENTATION_NOISE = 0.3
MIN_DEVIATION = 1e-3
STUDIES_PICTURED = 4


class CineDiagnosis:
    def __init__(self, settings: Settings, classes: Sequence[str]) -> None:
        self._card = ModelCard(
            classes=tuple(classes), synthetic=not settings.data.path, imaging=settings.imaging, lstm=settings.lstm
        )
        self._preprocessor = Preprocessor(self._card.build_segmenter(), Cache.at(settings.data.cache))
        self._known: dict[str, tuple[Measured, Tensor] | None] = {}

    def examples(self, cases: Sequence[Case]) -> Examples:
        usable = self._usable(cases)
        empty = torch.zeros(0, self._card.imaging.phases, len(FEATURES))
        return Examples(
            inputs=torch.stack([features for _, features in usable]) if usable else empty,
            targets=torch.tensor([self._card.classes.index(item.case.label) for item, _ in usable], dtype=torch.int64),
        )

    def unusable(self, cases: Sequence[Case]) -> int:
        return len(cases) - len(self._usable(cases))

    def describe(self, examples: Examples) -> Totals:
        rows = examples.inputs.flatten(0, 1).double().numpy()
        return {"rows": np.array(len(rows)), "sum": rows.sum(axis=0), "squares": np.square(rows).sum(axis=0)}

    def build_model(self, description: Totals | None) -> nn.Module:
        model = self._card.build_classifier()
        if description is not None:
            if not description["rows"]:
                raise NoExamplesError(NoExamplesError.public)
            mean = description["sum"] / description["rows"]
            variance = description["squares"] / description["rows"] - mean**2
            model.mean.copy_(torch.tensor(mean))
            model.deviation.copy_(torch.tensor(np.sqrt(variance.clip(min=MIN_DEVIATION**2))))
        return model

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        error = torch.randn_like(inputs[:, :1]) * _classifier(model).deviation * AUGMENTATION_NOISE
        return nn.functional.cross_entropy(model(inputs + error), targets, label_smoothing=LABEL_SMOOTHING)

    def monitor(self, model: nn.Module, examples: Examples) -> Totals:
        correct = _classifier(model).probabilities(examples.inputs).argmax(dim=1) == examples.targets
        return {"Accuracy on unseen patients": np.array([int(correct.sum()), len(examples)])}

    def evaluate(self, model: nn.Module, cases: Sequence[Case]) -> Totals:
        examples = self.examples(cases)
        dice = np.concatenate([np.zeros((0, len(STRUCTURES))), *(item.dice for item, _ in self._usable(cases))])
        return {
            **count_outcomes(_classifier(model).probabilities(examples.inputs).numpy(), examples.targets.numpy()),
            "dice": np.stack([np.nansum(dice, axis=0), np.isfinite(dice).sum(axis=0)], axis=1),
        }

    def findings(self, totals: Totals) -> Findings:
        dice = {
            f"{name} Dice": float(sum_ / n) for name, (sum_, n) in zip(STRUCTURES, totals["dice"], strict=True) if n
        }
        return Findings(score(totals, self._card.classes), dice)

    def overlays(self, cases: Sequence[Case]) -> Sequence[Overlay]:
        one_of_each_class = {item.case.label: item for item, _ in self._usable(cases)}
        overlays: list[Overlay] = []
        for item in list(one_of_each_class.values())[:STUDIES_PICTURED]:
            study = item.case.source.read()
            overlays += extreme_phases(str(item.case.label), study, self._preprocessor.masks(item.case, study))
        return overlays

    def save(self, model: nn.Module, folder: Path) -> None:
        TrainedModel(self._card, _classifier(model)).save(folder)

    def _usable(self, cases: Sequence[Case]) -> list[tuple[Measured, Tensor]]:
        new = [case for case in cases if case.id not in self._known]
        for case, item in zip(new, self._preprocessor.measure_all(new), strict=True):
            self._known[case.id] = None
            if isinstance(item, Measured):
                features = cycle_features(item.curves, case.covariates, self._card.imaging.phases)
                self._known[case.id] = item, torch.from_numpy(features)
        return [known for case in cases if (known := self._known[case.id])]


def _classifier(model: nn.Module) -> Classifier:
    assert isinstance(model, Classifier)
    return model
