"""`task=evaluate`: the scores of the model in `init`, which also says what kind of data is read."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from flwr_cardio.data.site_data import Codebook, Reader, SiteData
from flwr_cardio.data.study import Case
from flwr_cardio.errors import SettingsError
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.declaration import FOR_TRAINING, Declaration, Rule, Screening, Stage
from flwr_cardio.tasks.registry import declaration_of


class ModelsReader(Reader):
    """The model is the codebook, so a plan needs none."""

    def read(self, settings: Settings, codebook: Codebook, position: int) -> SiteData:
        return self.deal(settings, 1)[0]

    def deal(self, settings: Settings, sites: int) -> list[SiteData]:
        if not settings.init:
            raise SettingsError("`task=evaluate` scores a finished model. Give its folder as `init`.")
        return declaration_of(Path(settings.init)).read_for_model(settings, sites)

    def agree(self, settings: Settings, classes: Sequence[str]) -> Codebook:
        if not settings.init:
            raise SettingsError("`task=evaluate` scores a finished model. Give its digest or its folder as `init`.")
        if classes:
            raise SettingsError("With `task=evaluate`, the model has the classes. Leave out `--classes`.")
        return Codebook()

    def faults(self, codebook: Codebook) -> Iterator[str]:
        return iter(())


class Evaluate(Declaration):
    reader = ModelsReader()
    rules = (
        FOR_TRAINING,
        Rule(
            "segmenter imaging.* table.* data.outcome data.positive data.target data.covariates data.schema",
            "task",
            lambda _: True,
            "a task other than `evaluate`",
        ),
    )

    def stages(self) -> list[Stage]:
        return [Stage("evaluate", "flwr_cardio.tasks.evaluate.statistic:Evaluation")]

    def check(self) -> None:
        if self.settings.dp.epsilon:
            raise SettingsError(
                "Scores are not pooled under DP. Leave out `dp.epsilon`, or run `flwr-cardio evaluate` at each site."
            )

    def screen(self, cases: Sequence[Case], *, thorough: bool) -> Screening:
        """The run itself lists each case that it cannot use."""
        return Screening()
