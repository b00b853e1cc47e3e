"""What a task declares of itself. The server reads it too, so whatever needs torch is only named, as `module:name`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from flwr_cardio.data.cohort.labelled import StudyReader
from flwr_cardio.data.site_data import Reader, SiteData
from flwr_cardio.data.study import Case, Skipped
from flwr_cardio.data.tables.schema import Schema
from flwr_cardio.errors import DataError
from flwr_cardio.models.files import model_folder, read_card
from flwr_cardio.parallel import map_on_all_cores
from flwr_cardio.settings import Settings, Value, parse_task_settings


@dataclass(frozen=True)
class Stage:
    """One model trained from start to finish, or one sum of statistics. The last stage gives the run's result."""

    name: str
    work: str
    """Names a subclass of `training.task.Task`, or of `training.statistic.Statistic`."""
    fold: int | None = None
    """Whose patients are kept out of training, to test on."""
    part: str = "all patients"
    """The fold, in words."""
    rounds: int = 0
    """With 0, nothing is trained."""
    epochs: int = 1
    """In each round, as a privacy budget counts them."""
    share: float = 1
    """Of a privacy budget, for its rounds or its statistics. With 0, it releases neither under DP."""
    calibration_share: float = 0
    """Of a privacy budget, for `Task.calibration`. With 0, the stage does not calibrate, with or without DP."""
    calibrates_beside: str = ""
    """Names an earlier `Statistic` of the fold. It saw other patients, so its charge pays for calibration too."""
    optional: bool = False
    """Whether it is skipped when too few sites have examples for it."""
    threaded: bool = False
    """Whether its training spends long enough outside the GIL for simulated sites to gain from threads."""
    title: str = ""
    """What a report and the log call it, if not by its name."""


@dataclass(frozen=True)
class Rule:
    """When some settings have no effect."""

    keys: str
    """Patterns, apart by spaces."""
    depends_on: str
    """The keys that decide whether it applies."""
    applies: Callable[[Settings], object]
    needs: str
    """Completes "it needs ..."."""


FOR_TRAINING = Rule(
    "model rounds folds split refit init_classifier dropout value_range data.split_seed dp.clip dp.sampling_rate "
    "dp.typical_patients lstm.* referral.* train.* unet.* table.loss table.whiten table.balance table.ridge "
    "table.hidden table.layers table.activation",
    "task",
    lambda _: True,
    "a task that trains a model",
)


@dataclass(frozen=True)
class Screening:
    """What came of trying the cases before a run."""

    failed: Sequence[Skipped] = ()
    untrained: Collection[str] = ()
    """The ids of cases that will be tested, but not trained on."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class NoOptions: ...


class Declaration(ABC):
    """Subclass it, and point an entry point of the group `flwr_cardio.tasks` at the subclass.

    Only `reader` and `fold_stages` must be given. `examples/extension` has a whole example.
    """

    Options: ClassVar[type] = NoOptions
    """A dataclass of the task's own settings, which users type as `TASK.name=value`."""
    predictor: ClassVar[str] = "flwr_cardio.tasks.prediction:classify_studies"
    """Names what `predict` calls for this task's models, with its own arguments."""
    validator: ClassVar[str] = "flwr_cardio.tasks.prediction:answer_studies"
    """Names what `evaluate` calls with a model's folder, labelled cases and the settings, for `Answers`."""
    rules: Sequence[Rule] = ()

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.options: Any = parse_task_settings(settings, self.Options)

    @property
    @abstractmethod
    def reader(self) -> Reader: ...

    @staticmethod
    def read_for_model(settings: Settings, sites: int) -> list[SiteData]:
        """The cases on which the model in `init` is scored. With `sites` 0, each of the data's hospitals is one."""
        card = read_card(model_folder(Path(settings.init)))
        sheet = Schema.model_validate(card.get("sheet") or {"classes": card.get("classes", ())})
        return StudyReader(splits=False, model=sheet).deal(settings, sites or int(not settings.data.site))

    def fold_stages(self) -> list[Stage]:
        """The stages of one fold, in their order."""
        raise NotImplementedError

    def stages(self) -> list[Stage]:
        """The course of a run, which the server and every site work out alike."""
        parts: dict[str, int | None] = {"hold-out": 0}
        if self.settings.folds > 1:
            parts = {f"fold {fold + 1}": fold for fold in range(self.settings.folds)}
            parts |= {"all patients": None} if self.settings.refit else {}
        return [
            # A model that is trained on all patients has none left to calibrate on.
            replace(stage, part=part, fold=fold, calibration_share=0 if fold is None else stage.calibration_share)
            for part, fold in parts.items()
            for stage in self.fold_stages()
        ]

    def check(self) -> None:  # noqa: B027
        """Raises `SettingsError` for settings that cannot work, before any data is read."""

    def planned(self) -> dict[str, Value]:
        """The settings that a consortium's plan spells out, since a later version might choose otherwise."""
        return {}

    def screen(self, cases: Sequence[Case], *, thorough: bool) -> Screening:
        """Try each case as the run will. A deployed site's check is `thorough`, even where the run will redo it."""
        return Screening([problem for problem in map_on_all_cores(_try_reading, cases, "Reading") if problem])


def _try_reading(case: Case) -> Skipped | None:
    try:
        case.source.read()
    except DataError as error:
        return Skipped(case.id, str(error))
    return None
