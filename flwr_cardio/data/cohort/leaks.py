"""Finding the same image under two patients, whatever its file's name or format."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.store import Store
from flwr_cardio.data.study import Case, Study
from flwr_cardio.errors import DataError, LeakError, listing
from flwr_cardio.parallel import map_on_all_cores

Marks = NDArray[np.uint64]


def mark_images(study: Study) -> Marks:
    """A digest of each image that is not blank. It rests on row and column sums, so flips and turns do not alter it."""
    images = study.images.reshape(-1, *study.images.shape[2:])
    rows, columns = (images.sum(axis, dtype=np.float64).astype(np.float32) for axis in (1, 2))
    marks = set()
    for sums in zip(rows, columns, strict=True):
        if np.ptp(sums[0]) or np.ptp(sums[1]):
            either_way = sorted(min(own.tobytes(), own[::-1].tobytes()) for own in sums)
            marks.add(hashlib.sha256(b"".join(either_way)).digest()[:8])
    return np.frombuffer(b"".join(sorted(marks)), np.uint64)


def shared_images(marks: Sequence[Marks]) -> dict[tuple[int, int], int]:
    """How many images pairs of studies share. Where many share one, each is paired with the next."""
    owners = np.repeat(np.arange(len(marks)), [len(own) for own in marks])
    every = np.concatenate([np.zeros(0, np.uint64), *marks])
    order = np.argsort(every, kind="stable")
    same = np.flatnonzero(every[order][1:] == every[order][:-1])
    return dict(Counter(zip(owners[order[same]].tolist(), owners[order[same + 1]].tolist(), strict=True)))


def seal_folds(cases: Sequence[Case], folds: Mapping[str, int], store: Store) -> tuple[dict[str, int], list[str]]:
    """Folds that keep each person and each image on one side, and warnings; or a refusal, if there are none.

    Patients who share an image are one person under two names, and all take the fold of the first.
    """
    if unknown := [case.id for case in cases if not case.identified]:
        raise LeakError(
            f"Nothing says whose these examinations are, so one person could be both trained and tested on: "
            f"{listing(unknown)}. Their patient ID is a placeholder. Add a manifest.csv (path, patient, label)."
        )
    pairs = [(cases[a], cases[b]) for a, b in shared_images(all_marks(cases, store))]
    if clashes := [f"{a.id} ({a.label}) and {b.id} ({b.label})" for a, b in pairs if a.label != b.label]:
        raise LeakError(
            f"The same images appear under two labels, so a model would be tested on what it was trained on: "
            f"{listing(clashes)}. Remove the duplicates."
        )
    namesakes = [(a.patient, b.patient) for a, b in pairs if a.patient != b.patient]
    person = {patient: {patient} for patient in folds}
    for a, b in namesakes:
        person.update(dict.fromkeys(joined := person[a] | person[b], joined))
    sealed = {patient: folds[min(names)] for patient, names in person.items()}
    copies = f"The same images appear under different patients: {listing([f'{a} and {b}' for a, b in namesakes])}."
    if set(sealed.values()) != set(folds.values()):
        raise LeakError(f"{copies} Too few others remain for a split that does not leak. Remove the duplicates.")
    return sealed, [f"{copies} They are tested together, so nothing leaks, but count twice."] if namesakes else []


def all_marks(cases: Sequence[Case], store: Store, title: str = "Checking for leaks") -> list[Marks]:
    marks = [entry["marks"] if (entry := store.get(_key(case))) else None for case in cases]
    missing = [case for case, own in zip(cases, marks, strict=True) if own is None]
    fresh = iter(list(map_on_all_cores(partial(_read_marks, store), missing, title)))
    return [next(fresh) if own is None else own for own in marks]


def _key(case: Case) -> list[str]:
    return ["marks", case.source.fingerprint()]


def _read_marks(store: Store, case: Case) -> Marks:
    try:
        marks = mark_images(case.source.read())
    except DataError:
        # Preprocessing leaves it out, and says why.
        return np.zeros(0, np.uint64)
    store.put(_key(case), {"marks": marks})
    return marks
