"""All checks together."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from flwr_cardio.data.study import Covariates
from flwr_cardio.imaging.function import CardiacFunction, Ventricle
from flwr_cardio.imaging.quality.beat import beat_problems
from flwr_cardio.imaging.quality.contours import contour_problems
from flwr_cardio.imaging.quality.physiology import contradicts, function_problems, is_child, size_problems
from flwr_cardio.imaging.quality.problems import CHILD, NOT_NORMAL, PROBLEMS, Harm, Part, Problem, in_order, spoiled
from flwr_cardio.imaging.quality.scene import Scene
from flwr_cardio.imaging.quality.stack import stack_problems


def study_problems(scene: Scene) -> list[Problem]:
    """Those that a study shows by itself."""
    checks = stack_problems, beat_problems, contour_problems, function_problems
    return in_order(problem for check in checks for problem in check(scene))


def case_problems(codes: Iterable[str], function: CardiacFunction, patient: Covariates) -> list[Problem]:
    """The study's own, by their `codes`, and those that depend on the patient's size."""
    found = [PROBLEMS[code] for code in codes]
    return in_order([*found, *size_problems(function, patient, found)])


def answer_problems(
    label: str | None, function: CardiacFunction, thickest_segment_mm: float, patient: Covariates, *, of_children: bool
) -> Iterator[Problem]:
    """Those of a model's answer. `of_children` says whether the model was trained on children."""
    if is_child(patient) and not of_children:
        yield CHILD
    if label and contradicts(label, function, thickest_segment_mm, patient):
        yield NOT_NORMAL


def marked(function: CardiacFunction, problems: list[Problem]) -> CardiacFunction:
    """With the figures that the problems spoil marked as unreliable, and without meaningless ejection fractions."""
    withheld = spoiled(problem for problem in problems if problem.harm is Harm.MEANINGLESS)

    def shown(ventricle: Ventricle, part: Part) -> Ventricle:
        return replace(ventricle, ejection_fraction=None) if part in withheld else ventricle

    return replace(function, lv=shown(function.lv, "lv"), rv=shown(function.rv, "rv"), unreliable=spoiled(problems))
