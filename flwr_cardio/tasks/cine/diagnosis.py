"""Diagnosis from a cine's measures over the cardiac cycle."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flwr_cardio.data.study import Case
from flwr_cardio.evaluation.agreement import contour_rows
from flwr_cardio.evaluation.predictions import Predictions
from flwr_cardio.evaluation.scores import Performance
from flwr_cardio.evaluation.small_cells import say_count
from flwr_cardio.imaging.features import FEATURES, cycle_features
from flwr_cardio.imaging.signs import SIGNS
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.flow import SignFlow
from flwr_cardio.models.folder import ModelCard, TrainedModel
from flwr_cardio.models.networks import NETWORK_NAMES
from flwr_cardio.models.pretrained import FLOW, shipped
from flwr_cardio.models.pretrained.network import representation, rescale, widened
from flwr_cardio.models.scale import feature_moments
from flwr_cardio.models.segmenters import segmenter_title
from flwr_cardio.models.weights import get_weights, set_weights
from flwr_cardio.report.content import Overlay
from flwr_cardio.report.views import extreme_phases
from flwr_cardio.settings import TrainSettings
from flwr_cardio.tasks.cine.measuring import MeasuringTask
from flwr_cardio.tasks.cine.pretrained.choice import signal_share, starts_pretrained, trains_network
from flwr_cardio.tasks.cine.pretrained.start import PretrainedStart
from flwr_cardio.tasks.cine.quality import by_code, count_problems, knows_children, tell_problems
from flwr_cardio.training.reliability import reliability
from flwr_cardio.training.task import Examples, Setup, Summary, Totals
from flwr_cardio.uncertainty.assessment import assess, count_for_assessment
from flwr_cardio.uncertainty.calibration import Calibration, Floats, calibration_rows, mean_by_patient

LABEL_SMOOTHING = 0.05
# In standard deviations of each feature. With some dozens of patients, noise this strong is the best regulariser.
NOISE_OVER_CYCLE = 0.9
NOISE_PER_PHASE = 0.5
NOISY_COPIES = 4
# Under DP the direction of a step is mostly noise, and only longer steps get anywhere in the same rounds.
PRIVATE_STEP = 3
# From the pre-trained start, long steps on few patients would wipe out what it knows.
FINE_TUNING_STEP = 0.4
STUDIES_PICTURED = 4
METHODS = {
    "Inputs": f"Measures of a short-axis cine MRI at each phase of the heartbeat: {', '.join(FEATURES)}.",
    "Preparation": "Each site outlines both ventricles and the myocardium, and checks the contours' quality. A study "
    "whose measures would mislead is not trained on, but is tested like any other. Inputs are standardised.",
    "Missing values": "An unknown age, sex or body mass index counts as the mean. Volumes of a patient of unknown size "
    "are indexed to a typical body. With end-diastole and end-systole alone, the heartbeat is interpolated.",
    "Class imbalance": "It is not corrected for.",
    "Output": "A probability for each class, of which the highest is the answer. A study is referred to a person if "
    "the model is unsure, if it is unlike the training data, or if it fails quality control.",
}


class CineDiagnosis(MeasuringTask):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        settings, init = setup.settings, self.init
        self._same_split = init is None or init.card.held_out == setup.held_out
        self._card = ModelCard(
            classes=tuple(setup.classes),
            synthetic=not settings.data.path,
            held_out=setup.held_out if self._same_split else None,
            privacy=setup.privacy,
            segmenter=self.choice.name,
            imaging=settings.imaging,
            hierarchy=self.hierarchy,
            model=settings.model,
            lstm=settings.lstm,
            sheet=setup.sheet,
        )
        self._covariates = len(self._card.inputs) - len(FEATURES)
        if starts_pretrained(settings):
            self._card = self._card.model_copy(update={"lstm": widened(settings.lstm, self._covariates)})
        self._warm = init if init and settings.init_classifier and self._card.takes_weights_of(init.card) else None
        otherwise = self._warm or not starts_pretrained(settings)
        self.start = None if otherwise else PretrainedStart(setup.classes, self._covariates)

    @property
    def train_settings(self) -> TrainSettings:
        settings = self.setup.settings
        gain: float = PRIVATE_STEP if settings.dp.epsilon else 1
        if self.start:
            gain = gain * signal_share(settings) if settings.dp.epsilon else FINE_TUNING_STEP
        return replace(settings.train, server_learning_rate=gain * settings.train.server_learning_rate)

    def examples(self, cases: Sequence[Case]) -> Examples:
        usable, phases = self.measure(cases), self._card.imaging.phases
        cycles = [cycle_features(item.curves, item.case.covariates, phases) for item in usable]
        return Examples(
            inputs=torch.tensor(np.reshape(cycles, (-1, phases, len(self._card.inputs))), dtype=torch.float32),
            targets=torch.tensor([self._card.classes.index(item.case.label) for item in usable], dtype=torch.int64),
        )

    def describe(self, examples: Examples) -> Totals:
        return feature_moments(examples.inputs)

    def build_model(self, description: Totals | None) -> nn.Module:
        model = self._card.build_classifier()
        if self.start:
            set_weights(model, self.start.weights(self.setup.sums.get("head")))
            if description:
                rescale(model, description)
            return model
        if self._warm:
            set_weights(model, get_weights(self._warm.classifier))
        if description is not None:
            model.fit_scale(description, only_new=self._warm is not None)
        elif self.setup.settings.dp.epsilon and not self._warm:
            model.load_state_dict(dict(representation(self._covariates).named_buffers()), strict=False)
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

    def predictions(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Predictions:
        return replace(super().predictions(model, cases, unseen), contours=contour_rows(self.measure(cases)))

    def evaluate(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Totals:
        # With several folds, each study is unseen in one of them.
        counted = [*cases, *(self.training_cases if self.setup.settings.folds == 1 else ())]
        logits, truth, surprises = self._unseen_outputs(model, cases)
        labels = [self._card.classes[index] for index in logits.argmax(axis=1)]
        doubts = {"untested": self.unusable(cases), "maybe seen": 0 if self._same_split else len(unseen)}
        return {
            **super().evaluate(model, cases, unseen),
            **count_for_assessment(logits, truth, surprises),
            **count_problems(self.measure(counted), zip(self.measure(cases), labels, strict=True)),
            **{name: np.array(n) for name, n in doubts.items()},
        }

    def calibration(self, model: nn.Module, cases: Sequence[Case]) -> Totals:
        rows = calibration_rows(*self._unseen_outputs(model, cases), private=bool(self.setup.settings.dp.epsilon))
        patients = [case.patient for case in self.usable(cases)]
        return {name: mean_by_patient(values, patients) for name, values in rows.items()}

    def assess(self, evaluation: Totals, calibration: Totals) -> Totals:
        return assess(evaluation, Calibration.fit(calibration, self.setup.settings.referral))

    def summarise(self, totals: Totals, performance: Performance) -> Summary:
        k = performance.k
        warnings = [*self._warnings(totals, k), *tell_problems(totals, k)]
        return Summary(warnings, reliability(totals, self.setup.settings, k), by_code(totals, k))

    def methods(self) -> Mapping[str, str]:
        return METHODS

    def facts(self) -> Mapping[str, str]:
        facts = {"Segmenter": self._segmenter_used(), "Model": self._model_used()}
        k = 1 if self.setup.settings.dp.epsilon else self.setup.settings.anonymity.k
        facts["Age, sex and body size"] = {0: "exact", 1: "in public bands"}.get(k, f"{k}-anonymous at each site")
        return facts

    def overlays(self, cases: Sequence[Case]) -> Sequence[Overlay]:
        one_of_each_class = {item.case.label: item.case for item in self.measure(cases)}
        overlays: list[Overlay] = []
        for case in list(one_of_each_class.values())[:STUDIES_PICTURED]:
            overlays += extreme_phases(str(case.label), *self.preprocessor.outlined(case))
        return overlays

    def save(self, model: nn.Module, folder: Path, totals: Totals) -> None:
        assert isinstance(model, Classifier)
        calibration = Calibration.fit(totals, self.setup.settings.referral)
        card = self._card.model_copy(update={"calibration": calibration, "children": knows_children(totals)})
        TrainedModel(card, model, self.choice.weights, self._flow).save(folder)

    def _unseen_outputs(self, model: nn.Module, cases: Sequence[Case]) -> tuple[Floats, NDArray[np.int64], Floats]:
        """The logits, the true class and the flow's surprise, for each usable study."""
        assert isinstance(model, Classifier)
        unseen = self.unseen_examples(cases)
        signs = np.reshape([self._flow.signs_of(item.analysis) for item in self.measure(cases)], (-1, len(SIGNS)))
        logits = model.logits(unseen.inputs) if unseen else np.zeros((0, len(self._card.classes)))
        return logits, unseen.targets.numpy(), self._flow.surprise(signs)

    @cached_property
    def _flow(self) -> SignFlow:
        return SignFlow.of(shipped(FLOW) if self.setup.settings.dp.epsilon else self.setup.earlier["distribution"])

    def _model_used(self) -> str:
        model = NETWORK_NAMES.get(self._card.model, self._card.model)
        if not self.start:
            return f"{model}, from `init`" if self._warm else model
        learnt = "" if trains_network(self.setup.settings) else ", with only its last layer learnt from patients"
        named = f"; it began with the phantom's idea of {', '.join(self.start.named)}" if self.start.named else ""
        return f"{model}, pre-trained on the phantom{learnt}{named}"

    def _segmenter_used(self) -> str:
        title, asked = segmenter_title(self._card.segmenter), self.setup.settings.segmenter
        if asked == "unet" and not self.setup.earlier.get("segmentation"):
            inherited = " in `init`" * (self._card.segmenter == "unet")
            return f"{title}{inherited}, since too few sites have contours of all three structures"
        return f"{title}, from `init`" if asked == "auto" and self.init else title

    def _warnings(self, totals: Totals, k: int) -> Iterator[str]:
        if totals["untested"]:
            lacking = "whole contours of their own" if self._card.segmenter == "contours" else "a heart that was found"
            count = say_count(int(totals["untested"]), k)
            yield f"Test studies missing from the scores, being unreadable or without {lacking}: {count}."
        if totals["maybe seen"]:
            yield "If the model in `init` was trained on any of these patients, scores and confidence are too high."
        if self.init and self.setup.settings.init_classifier and not self._warm:
            yield "The model in `init` has other classes, sizes, segmenter or kind of data, so training began afresh."
