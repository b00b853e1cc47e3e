"""`task=cine`: a diagnosis from each cine study."""

import math
from collections.abc import Sequence
from pkgutil import resolve_name

from flwr_cardio.data.cohort.labelled import StudyReader
from flwr_cardio.data.study import Case
from flwr_cardio.extensions import installed
from flwr_cardio.settings import Settings, Value
from flwr_cardio.tasks.declaration import Declaration, Rule, Screening, Stage

HERE = "flwr_cardio.tasks.cine"
# The flow is small, and starts close to its goal.
ROUNDS_PER_FLOW_ROUND = 5
FLOW_TITLE = "check for unfamiliar studies"


def _may_use(settings: Settings, *segmenters: str) -> bool:
    """A model in `init` may bring any."""
    return settings.segmenter in segmenters or (settings.segmenter == "auto" and bool(settings.init))


class Cine(Declaration):
    reader = StudyReader()
    predictor = "flwr_cardio.diagnosis.prediction:predict_studies"
    validator = f"{HERE}.validation:answer_studies"
    rules = (
        Rule("table.*", "task", lambda _: True, "`task=table`"),
        Rule(
            "data.masks",
            "task segmenter init",
            # Another package's segmenter may read masks too.
            lambda s: s.segmenter in ("auto", "builtin", "kmeans") and not _may_use(s),
            "a segmenter that reads masks: `segmenter=unet` or `segmenter=contours`",
        ),
        Rule("data.target", "task", lambda _: True, "`task=table`"),
        Rule("imaging.equalise", "task segmenter init", lambda s: not _may_use(s, "kmeans"), "`segmenter=kmeans`"),
    )

    def fold_stages(self) -> list[Stage]:
        rounds, epochs = self.settings.rounds, self.settings.train.epochs
        flow_rounds = math.ceil(rounds / ROUNDS_PER_FLOW_ROUND)
        return [
            *_fine_tuning(self.settings),
            Stage(
                "distribution", f"{HERE}.distribution:Distribution", rounds=flow_rounds, share=0.05, title=FLOW_TITLE
            ),
            Stage("diagnosis", f"{HERE}.diagnosis:CineDiagnosis", rounds=rounds, epochs=epochs, calibration_share=0.15),
        ]

    def planned(self) -> dict[str, Value]:
        return {"segmenter": "builtin"} if self.settings.segmenter == "auto" and not self.settings.init else {}

    def screen(self, cases: Sequence[Case], *, thorough: bool) -> Screening:
        resolve_name(f"{HERE}.measuring:check_network")(self.settings)
        each_fold_has_its_own_segmenter = _may_use(self.settings, "unet")
        if each_fold_has_its_own_segmenter and not thorough:
            return super().screen(cases, thorough=thorough)
        screening: Screening = resolve_name(f"{HERE}.measuring:screen_studies")(self.settings, cases)
        return screening


class Undeclared(Declaration):
    """For an entry point that names a bare `Task`: one stage, on cine studies."""

    reader = StudyReader()
    rules = (Rule("data.target", "task", lambda _: True, "`task=cine` or `task=table`"),)

    def fold_stages(self) -> list[Stage]:
        settings = self.settings
        work = installed("task")[settings.task].value
        return [
            *_fine_tuning(settings),
            Stage(settings.task, work, rounds=settings.rounds, epochs=settings.train.epochs),
        ]


def _fine_tuning(settings: Settings) -> list[Stage]:
    work, unet = f"{HERE}.segmentation:Segmentation", settings.unet
    stage = Stage("segmentation", work, rounds=unet.rounds, epochs=unet.epochs, optional=True, threaded=True)
    return [stage] if settings.segmenter == "unet" else []
