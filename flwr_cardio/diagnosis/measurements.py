"""All that is measured of one study without a model."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from flwr_cardio.data.readers.contours import FOREIGN
from flwr_cardio.data.readers.views import ASSUMED
from flwr_cardio.data.study import Case
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.function import FIGURES
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.preprocess import Measured, Unoutlined
from flwr_cardio.imaging.quality.problems import HEART, LOST_SLICES, Problem, misleads
from flwr_cardio.imaging.segments import SEGMENTS

Quality = Literal["ok", "check", "unusable", "not outlined"]

# Warnings of reading. Another view, or another patient's contours, can pass every check of quality control.
DOUBTFUL_WARNINGS = (ASSUMED, FOREIGN)
WALL_COLUMNS = tuple(
    f"aha{number:02}_{name}"
    for name in ("ed_mm", "es_mm", "thickening_percent")
    for number in range(1, len(SEGMENTS) + 1)
)
SEEN_FROM_APEX = "The file does not say how the patient lay, so the walls are named as seen from the apex."
NO_SEPTUM = "No RV was found, so the walls cannot be named."


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A row of the table that `measure` writes. Whatever is unknown, not found or withheld is None."""

    id: str
    patient: str
    label: str | None
    sex: str | None
    age: float | None
    body_surface_m2: float | None
    heart_rate: float | None = None
    quality: Quality
    """`check` after any problem, and `unusable` after one that makes the figures misleading."""
    unreliable: list[str]
    """Those of `lv`, `rv` and `myocardium` whose figures a problem spoils."""
    problems: list[Problem]
    figures: dict[str, float | None]
    """By `FIGURES`: volumes, ejection fractions, outputs and mass."""
    walls: dict[str, float | None]
    """By `WALL_COLUMNS`: each AHA segment's thickness and thickening."""
    frames: dict[str, int | None]
    """Where each ventricle is fullest and emptiest, counted from 1 as in a viewer."""
    corrected_frames: list[int]
    """From 1 too: those whose contours were given."""
    notes: list[str]
    lost: str = ""
    """Why its DICOM report could not be written."""


def measurement_of(study: Measured | Unoutlined, dicom: Path | None = None) -> Measurement:
    """With `dicom`, it also writes the structured report there, while the study is in memory."""
    notes = [*study.case.warnings, *study.warnings]
    if isinstance(study, Unoutlined):
        return _unmeasured(study, [study.reason, *notes])
    heart, problems, frames = OutlinedHeart.of(study), study.problems, (study.analysis.frames + 1).tolist()
    orientation = [NO_SEPTUM] if heart.anatomy.septum is None else [SEEN_FROM_APEX] * (heart.anatomy.mirrored is None)
    doubts = [text for text in study.warnings if text in DOUBTFUL_WARNINGS]
    lost = ""
    if dicom:
        from flwr_cardio.pacs.files import write_report  # highdicom takes a second to import.

        try:
            write_report(dicom, study, heart, [*study.warnings, *orientation])
        except DataError as error:
            lost = f"It has no DICOM report. {error}"
    lv, rv = heart.function.lv, heart.function.rv
    walls = [value if math.isfinite(value) else None for value in heart.named_walls.ravel().tolist()]
    return Measurement(
        **_person(study.case),
        heart_rate=heart.heart_rate,
        quality="unusable" if misleads(problems) else "check" if problems or doubts else "ok",
        unreliable=list(heart.function.unreliable),
        problems=problems,
        figures=heart.figures,
        walls=dict(zip(WALL_COLUMNS, walls, strict=True)),
        frames={
            f"{side}_{phase}_frame": frames[place] if own.edv_ml else None
            for side, own in (("lv", lv), ("rv", rv))
            for phase, place in (("ed", own.end_diastole), ("es", own.end_systole))
        },
        corrected_frames=[frames[place] for place in study.analysis.corrected],
        notes=[*notes, *orientation],
        lost=lost,
    )


def _unmeasured(study: Unoutlined, notes: list[str]) -> Measurement:
    return Measurement(
        **_person(study.case),
        quality="not outlined",
        unreliable=list(HEART),
        problems=[LOST_SLICES] if study.lost else [],
        figures=dict.fromkeys(FIGURES),
        walls=dict.fromkeys(WALL_COLUMNS),
        frames=dict.fromkeys(("lv_ed_frame", "lv_es_frame", "rv_ed_frame", "rv_es_frame")),
        corrected_frames=[],
        notes=notes,
    )


def _person(case: Case) -> dict[str, Any]:
    own = case.covariates
    body = {"sex": own.sex, "age": own.age, "body_surface_m2": own.body_surface_m2}
    return {"id": case.id, "patient": case.patient, "label": case.label, **body}
