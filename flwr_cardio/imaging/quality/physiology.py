"""Whether a living patient can have these measurements, and whether they suit the model and its answer."""

import math
from collections.abc import Iterator, Sequence

from flwr_cardio.data.study import Covariates
from flwr_cardio.imaging.features import TYPICAL_BODY_SURFACE_M2
from flwr_cardio.imaging.function import CardiacFunction
from flwr_cardio.imaging.measures import MEASURES
from flwr_cardio.imaging.quality import problems
from flwr_cardio.imaging.quality.problems import Problem
from flwr_cardio.imaging.quality.scene import Scene

# These limits lie beyond severe disease, and allow for a segmenter's errors.
LVEF_PERCENT = (5, 92)
RVEF_PERCENT = (0, 90)
LV_ML_PER_M2 = (24, 300)
MOST_RV_ML_PER_M2 = 350
MOST_WIDTH_MM = 115
MOST_SLENDERNESS = 1.35
MASS_G_PER_M2 = (15, 250)
MASS_G_PER_LV_ML = (0.25, 3.5)
# A severe leak sends back up to 70% of a stroke. Small strokes differ by much for a slice more or less.
MOST_STROKE_RATIO = 3.3
STROKE_SLACK_ML = 30
ADULT_YEARS = 18
# Of a child of about ten. They count only where the age is unknown.
CHILD_HEIGHT_CM = 140
CHILD_WEIGHT_KG = 33
NAMES_OF_NORMAL = ("nor", "norm", "normal", "healthy", "control", "controls", "no disease", "normal heart")
# Outside the normal ranges of both sexes.
NORMAL_LVEF_FROM = 45
NORMAL_RVEF_FROM = 40
NORMAL_LV_ML_PER_M2 = 125
NORMAL_RV_ML_PER_M2 = 140
NORMAL_MASS_G_PER_M2 = 110
# For a segment's mean. Its thickest point is then near the 15 mm that define hypertrophic cardiomyopathy.
NORMAL_WALL_MM = 13


def function_problems(scene: Scene) -> Iterator[Problem]:
    lv, rv = scene.function.lv, scene.function.rv
    if not _within(lv.ejection_fraction, LVEF_PERCENT):
        yield problems.IMPOSSIBLE_LVEF
    if scene.width_mm > MOST_WIDTH_MM or scene.slenderness > MOST_SLENDERNESS:
        yield problems.IMPOSSIBLE_SIZE
    # Between its own extremes any RV seems to empty, even one that is really an atrium.
    rv_full, rv_empty = scene.curves[scene.extremes, MEASURES.index("rv_volume_ml")]
    if not _within(rv.ejection_fraction, RVEF_PERCENT) or rv_empty >= rv_full:
        yield problems.IMPOSSIBLE_RVEF
        return
    smaller, larger = sorted([lv.stroke_ml, rv.stroke_ml])
    if larger > max(MOST_STROKE_RATIO * smaller, smaller + STROKE_SLACK_ML):
        yield problems.UNEQUAL_STROKE_VOLUMES


def size_problems(function: CardiacFunction, patient: Covariates, known: Sequence[Problem]) -> Iterator[Problem]:
    """A heart may be small if `known` problems say that part of it is missing, or if it is a child's."""
    body = patient.body_surface_m2 or TYPICAL_BODY_SURFACE_M2
    partial = {problems.SHORT_STACK, problems.MISSING_BASE, problems.MISSING_APEX, problems.CUT_BY_EDGE} & set(known)
    may_be_small = bool(partial) or (is_child(patient) and not patient.body_surface_m2)

    def possible(value: float, limits: tuple[float, float]) -> bool:
        return _within(value / body, (0 if may_be_small else limits[0], limits[1]))

    if not possible(function.lv.edv_ml, LV_ML_PER_M2) or function.rv.edv_ml / body > MOST_RV_ML_PER_M2:
        yield problems.IMPOSSIBLE_SIZE
    elif not (
        possible(function.mass_g, MASS_G_PER_M2)
        and _within(function.mass_g / (function.lv.edv_ml or 1), MASS_G_PER_LV_ML)
    ):
        yield problems.IMPOSSIBLE_MASS


def is_child(patient: Covariates) -> bool:
    if patient.age is not None:
        return patient.age < ADULT_YEARS
    height, weight = patient.height_cm or math.inf, patient.weight_kg or math.inf
    return height < CHILD_HEIGHT_CM or weight < CHILD_WEIGHT_KG


def contradicts(label: str, function: CardiacFunction, thickest_segment_mm: float, patient: Covariates) -> bool:
    """Whether the answer is a normal heart, and a measurement clearly is not."""
    body = patient.body_surface_m2 or TYPICAL_BODY_SURFACE_M2
    return label.casefold().replace("_", " ") in NAMES_OF_NORMAL and (
        (function.lv.ejection_fraction or 0) < NORMAL_LVEF_FROM
        or (function.rv.ejection_fraction or 0) < NORMAL_RVEF_FROM
        or function.lv.edv_ml / body > NORMAL_LV_ML_PER_M2
        or function.rv.edv_ml / body > NORMAL_RV_ML_PER_M2
        or function.mass_g / body > NORMAL_MASS_G_PER_M2
        or max(thickest_segment_mm, *function.wall_thickness_mm) > NORMAL_WALL_MM
    )


def _within(value: float | None, limits: tuple[float, float]) -> bool:
    return value is not None and limits[0] <= value <= limits[1]
