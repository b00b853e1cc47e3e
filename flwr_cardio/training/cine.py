"""Diagnosis from a cine's measures over the cardiac cycle."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import torch
from torch import Tensor, nn

from flwr_cardio.data.study import Case
from flwr_cardio.imaging.agreement import AGREEMENTS
from flwr_cardio.imaging.cache import Cache
from flwr_cardio.imaging.features import FEATURES, TYPICAL_FEATURES, cycle_features
from flwr_cardio.imaging.preprocess import Measured, Preprocessor
from flwr_cardio.models.classifier import Classifier, feature_moments
from flwr_cardio.models.folder import ModelCard, TrainedModel, build_segmenter
from flwr_cardio.models.weights import get_weights, set_weights
from flwr_cardio.report.content import Overlay
from flwr_cardio.report.views import extreme_phases
from flwr_cardio.settings import TrainSettings
from flwr_cardio.training.metrics import score
from flwr_cardio.training.task import Examples, Findings, Setup, Task, Totals

LABEL_SMOOTHING = 0.05
# In standard deviations of each feature. With some dozens of patients, noise this strong is the best regulariser.
NOISE_OVER_CYCLE = 0.9
NOISE_PER_PHASE = 0.5
NOISY_COPIES = 4
# Under DP the direction of a step is mostly noise, and only longer steps get anywhere in the same rounds.
PRIVATE_STEP = 3
STUDIES_PICTURED = 4
MODEL_NAMES = {"mf_lstm": "MF-LSTM", "lstm": "LSTM"}


class CineDiagnosis(Task):
    loss_by_example = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        settings, init = setup.settings, setup.init
        inherited = init.unet if init and settings.segmenter != "kmeans" else None
        unet = setup.earlier.get("segmentation") or inherited
        self._preprocessor = Preprocessor(build_segmenter(unet, settings.imaging), Cache.at(settings.data.cache))
        self._same_split = init is None or init.card.held_out == setup.held_out
        self._card = ModelCard(
            classes=tuple(setup.classes),
            synthetic=not settings.data.path,
            held_out=setup.held_out if self._same_split else None,
            segmenter="unet" if unet else "kmeans",
            imaging=settings.imaging,
            hierarchy=self.hierarchy,
            model=settings.model,
            lstm=settings.lstm,
        )
        self._warm = init if init and settings.init_classifier and self._card.takes_weights_of(init.card) else None
        self._measured: dict[str, Measured | None] = {}

    @property
    def train_settings(self) -> TrainSettings:
        settings = self.setup.settings
        gain = PRIVATE_STEP if settings.dp.epsilon else 1
        return replace(settings.train, server_learning_rate=gain * settings.train.server_learning_rate)

    def examples(self, cases: Sequence[Case]) -> Examples:
        usable, phases = self._measure(cases), self._card.imaging.phases
        cycles = [cycle_features(item.curves, item.case.covariates, phases) for item in usable]
        return Examples(
            inputs=torch.tensor(np.reshape(cycles, (-1, phases, len(FEATURES))), dtype=torch.float32),
            targets=torch.tensor([self._card.classes.index(item.case.label) for item in usable], dtype=torch.int64),
        )

    def usable(self, cases: Sequence[Case]) -> Sequence[Case]:
        return [item.case for item in self._measure(cases)]

    def describe(self, examples: Examples) -> Totals:
        return feature_moments(examples.inputs)

    def build_model(self, description: Totals | None) -> nn.Module:
        model = self._card.build_classifier()
        if self._warm:
            set_weights(model, get_weights(self._warm.classifier))
        if description is not None:
            model.fit_scale(description, only_new=self._warm is not None)
        elif self.setup.settings.dp.epsilon and not self._warm:
            model.set_scale(*np.transpose(list(TYPICAL_FEATURES.values())))
        return model

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        assert isinstance(model, Classifier)
        if self.setup.settings.dp.epsilon:
            # DP's own noise regularises more than enough.
            return super().loss(model, inputs, targets)
        cycles = model.standardise(inputs).repeat(NOISY_COPIES, 1, 1)
        noise = NOISE_OVER_CYCLE * torch.randn_like(cycles[:, :1]) + NOISE_PER_PHASE * torch.randn_like(cycles)
        logits = model.network(cycles + noise)
        return nn.functional.cross_entropy(
            logits, targets.repeat(NOISY_COPIES), label_smoothing=LABEL_SMOOTHING, reduction="none"
        )

    def evaluate(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Totals:
        agreement = np.reshape([item.agreement for item in self._measure(cases)], (-1, len(AGREEMENTS)))
        sums = np.column_stack([np.nansum(agreement, axis=0), np.isfinite(agreement).sum(axis=0)])
        doubts = {"untested": self.unusable(cases), "maybe seen": 0 if self._same_split else len(unseen)}
        return {
            **super().evaluate(model, cases, unseen),
            "agreement": sums,
            **{name: np.array(n) for name, n in doubts.items()},
        }

    def findings(self, totals: Totals) -> Findings:
        means = {name: float(sum_ / n) for name, (sum_, n) in zip(AGREEMENTS, totals["agreement"], strict=True) if n}
        model = MODEL_NAMES.get(self._card.model, self._card.model)
        facts = {"Segmenter": self._segmenter_used(), "Model": f"{model}, from `init`" if self._warm else model}
        k = 1 if self.setup.settings.dp.epsilon else self.setup.settings.anonymity.k
        facts["Age, sex and body size"] = {0: "exact", 1: "in public bands"}.get(k, f"{k}-anonymous at each site")
        return Findings(score(totals, self._card.classes), means, facts, list(self._warnings(totals)))

    def overlays(self, cases: Sequence[Case]) -> Sequence[Overlay]:
        one_of_each_class = {item.case.label: item.case for item in self._measure(cases)}
        overlays: list[Overlay] = []
        for case in list(one_of_each_class.values())[:STUDIES_PICTURED]:
            study = case.source.read()
            overlays += extreme_phases(str(case.label), study, self._preprocessor.masks(case, study))
        return overlays

    def save(self, model: nn.Module, folder: Path) -> None:
        assert isinstance(model, Classifier)
        TrainedModel(self._card, model, self._preprocessor.segmenter).save(folder)

    def _measure(self, cases: Sequence[Case]) -> list[Measured]:
        new = [case for case in cases if case.id not in self._measured]
        # torch lets go of the GIL, and a new process would take seconds to import it.
        with joblib.parallel_config(prefer="threads" if self._card.segmenter == "unet" else "processes"):
            for case, result in zip(new, self._preprocessor.measure_all(new), strict=True):
                self._measured[case.id] = result if isinstance(result, Measured) else None
        return [replace(item, case=case) for case in cases if (item := self._measured[case.id])]

    def _segmenter_used(self) -> str:
        if self._card.segmenter == "unet":
            return "U-Net, federated" if self.setup.earlier.get("segmentation") else "U-Net, from `init`"
        return "adaptive k-means" + (
            ", since no site has masks of all three structures" if self.setup.settings.segmenter == "unet" else ""
        )

    def _warnings(self, totals: Totals) -> Iterator[str]:
        if totals["untested"] and self._card.segmenter == "unet":
            yield f"Studies missing from the scores, since their fold could not use them: {totals['untested']}."
        if totals["maybe seen"]:
            yield "If the model in `init` was trained on any of these patients, the scores are too high."
        if self.setup.init and self.setup.settings.init_classifier and not self._warm:
            yield "The model in `init` has other classes, sizes, segmenter or kind of data, so training began afresh."
