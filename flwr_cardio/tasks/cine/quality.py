"""What quality control found in a run's studies, as counts that sites can add."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from flwr_cardio.evaluation.small_cells import is_small, say_count
from flwr_cardio.imaging.preprocess import Measured
from flwr_cardio.imaging.quality.physiology import contradicts, is_child
from flwr_cardio.imaging.quality.problems import CHILD, NOT_NORMAL, PROBLEMS, misleads
from flwr_cardio.training.task import Totals

# A model knows children if it met this many, or if they were at least half of its patients.
ENOUGH_CHILDREN = 20


def count_problems(studies: Sequence[Measured], answers: Iterable[tuple[Measured, str]]) -> Totals:
    """`answers` has the model's label for each tested study."""
    found = [study.problems for study in studies]
    counts = {problem: sum(problem in own for own in found) for problem in PROBLEMS.values()}
    counts[CHILD] = sum(is_child(study.case.covariates) for study in studies)
    counts[NOT_NORMAL] = sum(
        contradicts(label, study.analysis.function(), float(study.analysis.thickest_segment_mm), study.case.covariates)
        for study, label in answers
    )
    return {
        "problems": np.array(list(counts.values())),
        "checked": np.array(len(studies)),
        "misleading": np.array(sum(map(misleads, found))),
        "pairs": np.array(sum(study.analysis.is_pair for study in studies)),
    }


def knows_children(totals: Totals) -> bool:
    """Never under DP, where no count leaves a site."""
    if "problems" not in totals:
        return False
    children = totals["problems"][list(PROBLEMS).index(CHILD.code)]
    return bool(children and children >= min(ENOUGH_CHILDREN, totals["checked"] / 2))


def by_code(totals: Totals, k: int) -> dict[str, int | None]:
    """None where there are too few studies with the problem, or without it."""
    counts = dict(zip(PROBLEMS, map(int, totals["problems"]), strict=True))
    counts |= {CHILD.code: 0} if knows_children(totals) else {}
    return {code: None if is_small(np.array([n, totals["checked"] - n]), k).any() else n for code, n in counts.items()}


def tell_problems(totals: Totals, k: int) -> Iterator[str]:
    def share(count: int) -> str:
        checked = int(totals["checked"])
        return f"{'nearly all' if is_small(checked - count, k) else say_count(count, k)} of {checked}"

    for code, count in by_code(totals, 0).items():
        if count:
            yield f"Quality control, {share(count)} studies: {PROBLEMS[code].reason}"
    if misleading := int(totals["misleading"]):
        # Unlike the others, this count overlaps with those above, and could be subtracted from them.
        number = "some" if k else misleading
        yield f"Studies that were not trained on, since they would mislead: {number}. The scores leave none out."
    if pairs := int(totals["pairs"]):
        yield f"Measured at end-diastole and end-systole only, with the cycle interpolated: {share(pairs)}."
