"""Learning from a cine's measures over the cardiac cycle: all but whether the outcome is a class or a number."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flwr_cardio.data.study import Case
from flwr_cardio.evaluation.scores import Performance
from flwr_cardio.evaluation.small_cells import say_count
from flwr_cardio.imaging.features import FEATURES, cycle_features
from flwr_cardio.imaging.preprocess import Measured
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
from flwr_cardio.training.task import Examples, Setup, Summary, Totals
from flwr_cardio.uncertainty.calibration import Calibration, Floats, mean_by_patient
from flwr_cardio.uncertainty.intervals import IntervalCalibration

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
}


class CycleTask(MeasuringTask):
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
        pretrained = starts_pretrained(settings) and not self._warm
        self.start = PretrainedStart(setup.classes, self._covariates) if pretrained else None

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
            targets=self._targets([item.case for item in usable]),
        )

    def describe(self, examples: Examples) -> Totals:
        return feature_moments(examples.inputs)

    def build_model(self, description: Totals | None) -> nn.Module:
        model = self._card.build_classifier()
        if self.start:
            set_weights(model, {**get_weights(model), **self.start.weights(self.setup.sums.get("head"))})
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
            return self._losses(model, model(inputs), targets, private=True)
        cycles = model.standardise(inputs).repeat(NOISY_COPIES, 1, 1)
        noise = NOISE_OVER_CYCLE * torch.randn_like(cycles[:, :1]) + NOISE_PER_PHASE * torch.randn_like(cycles)
        return self._losses(model, model.network(cycles + noise), targets.repeat(NOISY_COPIES), private=False)

    def evaluate(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Totals:
        assert isinstance(model, Classifier)
        # With several folds, each study is unseen in one of them.
        counted = [*cases, *(self.training_cases if self.setup.settings.folds == 1 else ())]
        doubts = {"untested": self.unusable(cases), "maybe seen": 0 if self._same_split else len(unseen)}
        return {
            **super().evaluate(model, cases, unseen),
            **count_problems(self.measure(counted), self._diagnoses(model, cases)),
            **{name: np.array(n) for name, n in doubts.items()},
            "unused covariates": (model.gain[len(FEATURES) :] == 0).cpu().numpy().astype(int),
        }

    def calibration(self, model: nn.Module, cases: Sequence[Case]) -> Totals:
        assert isinstance(model, Classifier)
        rows = self._calibration_rows(model, cases, private=bool(self.setup.settings.dp.epsilon))
        patients = [case.patient for case in self.usable(cases)]
        return {name: mean_by_patient(values, patients) for name, values in rows.items()}

    def summarise(self, totals: Totals, performance: Performance) -> Summary:
        k = performance.k
        warnings = [*self._warnings(totals, k), *tell_problems(totals, k)]
        return Summary(warnings, None, by_code(totals, k))

    def methods(self) -> Mapping[str, str]:
        if not (self._card.sheet and self._card.sheet.columns):
            return METHODS
        inputs = f"{METHODS['Inputs']} From the labels sheet: {', '.join(self._card.sheet.columns)}."
        blanks = "A covariate from the sheet that is blank counts as the mean in training, and refers a new study."
        return METHODS | {"Inputs": inputs, "Missing values": f"{METHODS['Missing values']} {blanks}"}

    def facts(self) -> Mapping[str, str]:
        facts = {"Segmenter": self._segmenter_used(), "Model": self._model_used()}
        k = 1 if self.setup.settings.dp.epsilon else self.setup.settings.anonymity.k
        facts["Age, sex and body size"] = treatment = {0: "exact", 1: "in public bands"}.get(
            k, f"{k}-anonymous at each site"
        )
        if self._card.sheet and self._card.sheet.columns:
            facts["Other covariates"] = f"{', '.join(self._card.sheet.columns)}: {treatment}"
        return facts

    def overlays(self, cases: Sequence[Case]) -> Sequence[Overlay]:
        one_of_each_class = {item.case.label: item.case for item in self.measure(cases)}
        overlays: list[Overlay] = []
        for case in list(one_of_each_class.values())[:STUDIES_PICTURED]:
            overlays += extreme_phases(self._card.title(str(case.label)), *self.preprocessor.outlined(case))
        return overlays

    def save(self, model: nn.Module, folder: Path, totals: Totals) -> None:
        assert isinstance(model, Classifier)
        calibration = self._calibrate(totals)
        card = self._card.model_copy(update={"calibration": calibration, "children": knows_children(totals)})
        TrainedModel(card, model, self.choice.weights, self._flow).save(folder)

    @abstractmethod
    def _targets(self, cases: Sequence[Case]) -> Tensor: ...

    @abstractmethod
    def _losses(self, model: Classifier, outputs: Tensor, targets: Tensor, *, private: bool) -> Tensor: ...

    @abstractmethod
    def _calibration_rows(self, model: Classifier, cases: Sequence[Case], *, private: bool) -> Totals:
        """A row for each usable study."""

    @abstractmethod
    def _calibrate(self, totals: Totals) -> Calibration | IntervalCalibration: ...

    def _diagnoses(self, model: Classifier, cases: Sequence[Case]) -> Iterable[tuple[Measured, str]]:
        """Each usable study with the model's label, which quality control compares with its measures."""
        return ()

    def _unseen_outputs(self, model: Classifier, cases: Sequence[Case]) -> tuple[Floats, NDArray[Any], Floats]:
        """The network's outputs, the target and the flow's surprise, for each usable study."""
        unseen = self.unseen_examples(cases)
        signs = np.reshape([self._flow.signs_of(item.analysis) for item in self.measure(cases)], (-1, len(SIGNS)))
        logits = model.logits(unseen.inputs) if unseen else np.zeros((0, len(self._card.classes) or 1))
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
        sheet = self._card.sheet
        if sheet and (
            unused := [name for name, span in sheet.spans.items() if totals["unused covariates"][span].all()]
        ):
            yield (
                f"The model could not use {', '.join(unused)}, which never varied in training. At a small site, "
                "k-anonymity blanks the covariates that are listed last. List fewer, or lower `anonymity.k`."
            )
        if totals["maybe seen"]:
            yield "If the model in `init` was trained on any of these patients, scores and confidence are too high."
        if self.init and self.setup.settings.init_classifier and not self._warm:
            yield "The model in `init` has other classes, sizes, segmenter or kind of data, so training began afresh."
