"""What would make a score on a cohort misleading."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.cohort.labels import check_classes
from flwr_cardio.data.cohort.leaks import Marks, mark_images, shared_images
from flwr_cardio.data.study import Case, Study
from flwr_cardio.data.tree import group_by
from flwr_cardio.errors import DataError, listing
from flwr_cardio.settings import HOLD_OUT_PARTS

MAX_VISITS = 4
BINS = 4
SHUFFLES = 2000
# For each setting; about eight are tried.
SIGNIFICANCE = 0.005
# The share of the label's entropy that a setting must explain.
MIN_EXPLAINED = 0.1


@dataclass(frozen=True, eq=False)
class Audited:
    """All that the audit keeps of a study."""

    case: Case
    marks: Marks
    settings: Mapping[str, str | float]

    @classmethod
    def of(cls, case: Case, study: Study) -> "Audited":
        measured = {
            "pixel size": round(study.spacing.row, 2),
            "slice spacing": round(min(study.spacing.slices), 1),
            "number of frames": len(study.images),
            "intensity range": int(study.images.max() > 255),
            "image size": study.images[0, 0].size,
        }
        return cls(case, mark_images(study), {**dict(case.acquisition), **measured})


def audit(studies: Sequence[Audited]) -> dict[str, Sequence[int]]:
    """Each warning, with the indices of the studies at fault if it is about particular ones."""
    cases = [study.case for study in studies]
    general = [*_crowded_ids(cases), *_small_classes(cases), *_confounders(studies)]
    return {**dict(_copies(studies)), **dict.fromkeys(general, ())}


def _copies(studies: Sequence[Audited]) -> Iterator[tuple[str, Sequence[int]]]:
    for pair, count in shared_images([study.marks for study in studies]).items():
        a, b = (studies[index].case for index in pair)
        under = ["two patients"] * (a.patient != b.patient) + ["two labels"] * (len({a.label, b.label} - {None}) > 1)
        training = "refuses this" if "two labels" in under else "keeps them on one side of each split"
        where = f"{a.id} and {b.id}, under {' and '.join(under) or 'one patient'}"
        yield f"The same images appear in {where} ({count} duplicates). Training {training}. Remove one.", pair


def _crowded_ids(cases: Sequence[Case]) -> Iterator[str]:
    for patient, own in group_by(cases, lambda case: case.patient).items():
        labels = sorted({case.label for case in own if case.label})
        if len(own) > MAX_VISITS or len(labels) > 1:
            yield (
                f"Patient {patient} has {len(own)} examinations{f' labelled {listing(labels)}' if labels else ''}. If "
                "the ID is a placeholder for several people, name them in a manifest.csv (path, patient, label)."
            )


def _small_classes(cases: Sequence[Case]) -> Iterator[str]:
    sizes = Counter(label for label, _ in {(case.label, case.patient) for case in cases if case.label})
    if sizes and (unlabelled := [case.id for case in cases if not case.label]):
        yield f"Studies with no label, which training leaves out: {listing(unlabelled)}."
    try:
        check_classes(cases)
    except DataError as error:
        yield str(error)
        return
    small = [f"{label} has {count}" for label, count in sorted(sizes.items()) if count < HOLD_OUT_PARTS]
    if small and len(cases) > 1:
        yield f"Too few patients in a class to test it in each of {HOLD_OUT_PARTS} folds: {listing(small)}."


def _confounders(studies: Sequence[Audited]) -> Iterator[str]:
    """A permutation test of mutual information, with each patient counted once."""
    patients = list({study.case.patient: study for study in studies if study.case.label}.values())
    classes, labels = np.unique([str(study.case.label) for study in patients], return_inverse=True)
    if len(classes) < 2:
        return
    shuffled = np.random.default_rng(0).permuted(np.tile(labels, (SHUFFLES, 1)), axis=1)
    entropy = _information(labels, labels[None])[0]
    for name in sorted({name for study in patients for name in study.settings}):
        groups = _grouped([study.settings.get(name, "") for study in patients])
        explained = _information(groups, labels[None])[0] / entropy
        chance = _information(groups, shuffled) / entropy
        # A small cohort cannot reach significance, however plainly a setting gives the label away.
        gives_away = explained > 0.999 and np.bincount(groups)[groups].min() >= 3
        if gives_away or (explained > MIN_EXPLAINED and np.mean(chance >= explained - 1e-9) < SIGNIFICANCE):
            yield (
                f"The acquisition's {name} predicts the label: it explains {explained:.0%} of it, where chance gives "
                f"{chance.mean():.0%}. A model may learn the scanner instead of the heart."
            )


def _grouped(values: Sequence[str | float]) -> NDArray[np.intp]:
    distinct, groups = np.unique(values, return_inverse=True)
    if distinct.dtype.kind == "U" or len(distinct) <= BINS:
        return groups
    return np.searchsorted(np.quantile(groups, np.arange(1, BINS) / BINS), groups)


def _information(groups: NDArray[np.intp], labels: NDArray[np.intp]) -> NDArray[np.float64]:
    """Mutual information of (patient,) groups with each row of (trial, patient) labels."""
    shape = (len(labels), int(groups.max()) + 1, int(labels.max()) + 1)
    cells = np.ravel_multi_index((np.arange(len(labels))[:, None], groups[None], labels), shape)
    joint = np.bincount(cells.ravel(), minlength=np.prod(shape)).reshape(shape) / len(groups)
    apart = joint.sum(axis=1, keepdims=True) * joint.sum(axis=2, keepdims=True)
    return np.asarray((joint * np.log(np.divide(joint, apart, out=np.ones(shape), where=joint > 0))).sum(axis=(1, 2)))
