"""The model folder: weights in safetensors, and in JSON all else that diagnosing a new study needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import safetensors.numpy
from pydantic import BaseModel, ConfigDict, ValidationError

from flwr_cardio import __version__
from flwr_cardio.anonymisation.covariates import Hierarchy
from flwr_cardio.data.study import Case, Covariates
from flwr_cardio.data.tables.schema import NumberRange, Schema, class_title
from flwr_cardio.errors import ModelError
from flwr_cardio.imaging.features import FEATURES
from flwr_cardio.imaging.segmenters import Segmenter
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.files import (
    SCALE_NAME,
    WEIGHTS_NAME,
    Privacy,
    damaged,
    model_folder,
    read_card,
    weights_file,
    write_model,
)
from flwr_cardio.models.flow import SignFlow
from flwr_cardio.models.networks import build_network
from flwr_cardio.models.scale import Standardiser
from flwr_cardio.models.segmenters import FIRST_UNET, NETWORKS, build_segmenter
from flwr_cardio.models.weights import Weights, best_device, get_weights, set_weights
from flwr_cardio.settings import ImagingSettings, LstmSettings
from flwr_cardio.uncertainty.calibration import Calibration
from flwr_cardio.uncertainty.intervals import IntervalCalibration

SEGMENTER_NAME = "segmenter.safetensors"
FLOW_NAME = "flow.safetensors"


class ModelCard(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[2] = 2
    written_by: str = __version__
    classes: tuple[str, ...]
    synthetic: bool
    """Whether it was trained on the phantom."""
    held_out: str | None = None
    """Which patients were kept out of its training, and out of that of any model that it started from."""
    children: bool = False
    """Whether it was trained on enough of them to diagnose one."""
    privacy: Privacy | None = None
    """None if it was trained without DP."""
    segmenter: str = "kmeans"
    imaging: ImagingSettings
    features: tuple[str, ...] = FEATURES
    hierarchy: Hierarchy | None = None
    """The public bands in which it takes age, sex, height and weight. None if it takes them exactly."""
    model: str = "mf_lstm"
    lstm: LstmSettings
    sheet: Schema | None = None
    """The outcome's name and kind, and the covariates that the network takes after `features`."""
    calibration: Calibration | IntervalCalibration | None = None
    """Without it, every study is referred."""

    @property
    def inputs(self) -> list[str]:
        """The names of all that the network takes at each phase."""
        return [*self.features, *(self.sheet.features if self.sheet else ())]

    @property
    def outcome(self) -> str:
        return (self.sheet or Schema()).outcome

    @property
    def targets(self) -> dict[str, NumberRange]:
        """The number that it predicts in place of a class, if it does."""
        return self.sheet.targets if self.sheet else {}

    def title(self, name: str) -> str:
        """Of a class, for pages and messages."""
        return class_title(self.outcome, name)

    def build_classifier(self) -> Classifier:
        features = len(self.inputs)
        network = build_network(self.model, features, len(self.targets or self.classes), self.lstm)
        return Classifier(network, features, of_number=bool(self.targets))

    def banded(self, case: Case) -> Covariates:
        """A patient's covariates as this model takes them."""
        return self.hierarchy.finest(case.covariates) if self.hierarchy else case.covariates

    def takes_weights_of(self, other: "ModelCard") -> bool:
        architecture = {"classes", "synthetic", "segmenter", "features", "model", "lstm"}
        ours, theirs = ((card.sheet or Schema()).model_dump(include={"columns", "targets"}) for card in (self, other))
        alike = self.model_dump(include=architecture) == other.model_dump(include=architecture)
        return alike and ours == theirs and self.inputs == other.inputs


@dataclass(frozen=True)
class Preprocessing:
    """All but the diagnostic network: what a client of the inference service needs."""

    card: ModelCard
    scale: Standardiser
    segmenter_weights: Weights | None = None
    """The built-in segmenter's are kept too, since a later version may ship others."""
    flow: SignFlow | None = None

    @cached_property
    def segmenter(self) -> Segmenter:
        return build_segmenter(self.card.segmenter, self.card.imaging, self.segmenter_weights)

    @property
    def files(self) -> dict[str, Weights]:
        parts = {
            SCALE_NAME: {name: own for name, own in get_weights(self.scale).items() if "." not in name},
            SEGMENTER_NAME: self.segmenter_weights,
            FLOW_NAME: get_weights(self.flow) if self.flow else None,
        }
        return {name: weights for name, weights in parts.items() if weights}

    def save(self, folder: Path) -> None:
        write_model(folder, self.card, self.files)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """`folder` holds this part alone or a whole model, or is the run's folder around one."""
        with _reading(folder) as (folder, card):
            scale = Standardiser(len(card.inputs), of_number=bool(card.targets))
            set_weights(scale, safetensors.numpy.load_file(folder / SCALE_NAME))
            return cls(card, scale, *_segmenter_and_flow(folder, card))


@dataclass(frozen=True)
class TrainedModel:
    card: ModelCard
    classifier: Classifier
    segmenter_weights: Weights | None = None
    flow: SignFlow | None = None

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.card, self.classifier, self.segmenter_weights, self.flow)

    @property
    def segmenter(self) -> Segmenter:
        return self.preprocessing.segmenter

    @property
    def unet(self) -> Weights | None:
        """The fine-tuned segmenter's weights, if it has one."""
        return self.segmenter_weights if self.card.segmenter == "unet" else None

    def save(self, folder: Path) -> None:
        write_model(folder, self.card, {WEIGHTS_NAME: get_weights(self.classifier), **self.preprocessing.files})

    @classmethod
    def load(cls, folder: Path) -> Self:
        """`folder` is a model folder, or the run's folder around it."""
        with _reading(folder) as (folder, card):
            classifier = card.build_classifier()
            set_weights(classifier, safetensors.numpy.load_file(weights_file(folder)))
            return cls(card, classifier.to(best_device()), *_segmenter_and_flow(folder, card))


def _segmenter_and_flow(folder: Path, card: ModelCard) -> tuple[Weights | None, SignFlow | None]:
    weights = safetensors.numpy.load_file(folder / SEGMENTER_NAME) if card.segmenter in NETWORKS else None
    flow = SignFlow.of(safetensors.numpy.load_file(folder / FLOW_NAME)) if card.calibration else None
    return weights, flow


@contextmanager
def _reading(folder: Path) -> Iterator[tuple[Path, ModelCard]]:
    folder = model_folder(folder)
    fields = read_card(folder)
    if "task" in fields:
        raise ModelError(f"The model in {folder} is of `task={fields['task']}`. Give one of `task=cine`.")
    if fields.get("format") == 1:
        # In that format, `unet` named another network.
        fields |= {"format": 2} | ({"segmenter": FIRST_UNET} if fields.get("segmenter") == "unet" else {})
    try:
        card = ModelCard.model_validate(fields)
        if card.features != FEATURES:
            raise ModelError(f"The model in {folder} takes other measures than this version makes. Upgrade.")
        yield folder, card
    except (OSError, RuntimeError, ValidationError, safetensors.SafetensorError) as error:
        raise damaged(folder) from error
