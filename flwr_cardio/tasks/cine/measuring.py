"""What the tasks that learn from segmented studies share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from flwr_cardio.data.study import Case, Skipped
from flwr_cardio.imaging.cache import Cache
from flwr_cardio.imaging.features import FEATURES
from flwr_cardio.imaging.preprocess import Measured, Preprocessor, warn_of_problems
from flwr_cardio.imaging.quality.problems import misleads
from flwr_cardio.models.builtin import shipped_weights
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.models.networks import build_network
from flwr_cardio.models.segmenters import DEFAULT, build_segmenter
from flwr_cardio.models.weights import Weights
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.cine.init import load_init
from flwr_cardio.tasks.declaration import Screening
from flwr_cardio.training.task import Examples, Setup, Task


class SegmenterChoice(NamedTuple):
    name: str
    weights: Weights | None = None

    def preprocessor(self, settings: Settings) -> Preprocessor:
        return Preprocessor(build_segmenter(self.name, settings.imaging, self.weights), Cache.at(settings.data.cache))


def choose_segmenter(settings: Settings, init: TrainedModel | None, fine_tuned: Weights | None) -> SegmenterChoice:
    """`fine_tuned` is what this fold's segmentation stage made, unless it was skipped."""
    asked = settings.segmenter
    if fine_tuned:
        return SegmenterChoice("unet", fine_tuned)
    if init and (asked == "auto" or asked == init.card.segmenter == "unet"):
        return SegmenterChoice(init.card.segmenter, init.segmenter_weights)
    if asked in ("auto", "builtin", "unet"):
        return SegmenterChoice(DEFAULT, shipped_weights())
    return SegmenterChoice(asked)


def starting_segmenter(settings: Settings) -> SegmenterChoice:
    """As the run begins, before any fine-tuning."""
    return choose_segmenter(settings, load_init(Setup(settings, ())), None)


def preprocessor_for(settings: Settings) -> Preprocessor:
    return starting_segmenter(settings).preprocessor(settings)


def check_network(settings: Settings) -> None:
    """A network that cannot be built should not wait for the stages before it."""
    build_network(settings.model, len(FEATURES), 2, settings.lstm)


def screen_studies(settings: Settings, cases: Sequence[Case]) -> Screening:
    results = preprocessor_for(settings).measure_all(cases)
    warn_of_problems(results)
    measured = [result for result in results if isinstance(result, Measured)]
    return Screening(
        failed=[result for result in results if isinstance(result, Skipped)],
        untrained={item.case.id for item in measured if misleads(item.problems)},
        notes=[f"{sum(item.contoured for item in measured)} with contours"] if settings.segmenter == "unet" else [],
    )


class MeasuringTask(Task):
    loss_by_example = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.init = load_init(setup)
        self.choice = choose_segmenter(setup.settings, self.init, setup.earlier.get("segmentation"))
        self.preprocessor = self.choice.preprocessor(setup.settings)
        self.training_cases: Sequence[Case] = ()
        self._measured: dict[str, Measured | None] = {}

    def usable(self, cases: Sequence[Case]) -> Sequence[Case]:
        return [item.case for item in self.measure(cases)]

    def training_examples(self, cases: Sequence[Case]) -> Examples:
        """A study whose measures would mislead is left out here only. In its own fold it is tested like any other."""
        self.training_cases = cases
        return super().training_examples([item.case for item in self.measure(cases) if not misleads(item.problems)])

    def measure(self, cases: Sequence[Case]) -> list[Measured]:
        """Leaves out the studies that cannot be read or segmented."""
        new = [case for case in cases if case.id not in self._measured]
        for case, result in zip(new, self.preprocessor.measure_all(new), strict=True):
            self._measured[case.id] = result if isinstance(result, Measured) else None
        return [replace(item, case=case) for case in cases if (item := self._measured[case.id])]
