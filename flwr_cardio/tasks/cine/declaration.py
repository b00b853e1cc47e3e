"""`task=cine`: a diagnosis, or a number, from each cine study."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pkgutil import resolve_name

from flwr_cardio.data.cohort.labelled import StudyReader
from flwr_cardio.data.study import Case
from flwr_cardio.extensions import installed
from flwr_cardio.settings import Settings, Value
from flwr_cardio.tasks.cine.pretrained.choice import NETWORK_KEYS, check_method, learns_head, trains_network
from flwr_cardio.tasks.declaration import Declaration, Rule, Screening, Stage

HERE = "flwr_cardio.tasks.cine"
# The flow is small, and starts close to its goal.
ROUNDS_PER_FLOW_ROUND = 5
FLOW_TITLE = "check for unfamiliar studies"
# Of a privacy budget, beside 1 for the DP-SGD that starts from the head.
HEAD_SHARE = 0.5


def _may_use(settings: Settings, *segmenters: str) -> bool:
    """A model in `init` may bring any."""
    return settings.segmenter in segmenters or (settings.segmenter == "auto" and bool(settings.init))


class CineDeclaration(Declaration):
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
        Rule("data.target", "data.path", lambda s: not s.data.path, "your own data as `data.path`"),
        Rule("referral.confidence", "data.target", lambda s: s.data.target, "classes, and so no `data.target`"),
        Rule("imaging.equalise", "task segmenter init", lambda s: not _may_use(s, "kmeans"), "`segmenter=kmeans`"),
        Rule(
            " ".join(f"{key}*" for key in NETWORK_KEYS),
            "dp.method dp.epsilon",
            lambda s: not trains_network(s) and s.segmenter != "unet",
            "`dp.method=network`",
        ),
    )

    def fold_stages(self) -> list[Stage]:
        """Under DP the distribution check is the shipped one, which costs nothing."""
        settings, stages = self.settings, _fine_tuning(self.settings)
        name, kind = ("estimation", "CineEstimation") if settings.data.target else ("diagnosis", "CineDiagnosis")
        work, rounds = f"{HERE}.{name}:{kind}", settings.rounds
        diagnosis = Stage(name, work, rounds=rounds, epochs=settings.train.epochs, calibration_share=0.15)
        if not settings.dp.epsilon:
            flow_rounds = math.ceil(rounds / ROUNDS_PER_FLOW_ROUND)
            stages.append(
                Stage("distribution", f"{HERE}.distribution:Distribution", rounds=flow_rounds, title=FLOW_TITLE)
            )
        if learns_head(settings):
            share = HEAD_SHARE if trains_network(settings) else 1
            stages.append(Stage("head", f"{HERE}.pretrained.private_head:HeadSums", share=share))
            diagnosis = replace(diagnosis, calibrates_beside="head")
        return [*stages, diagnosis if trains_network(settings) else replace(diagnosis, rounds=0, share=0)]

    def check(self) -> None:
        check_method(self.settings)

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
