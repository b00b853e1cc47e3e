"""Which patients a model was trained on, so that they are not later taken for unseen ones.

The record tells who took part. It therefore lies beside the model's folder, and does not travel with it.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, cast

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from flwr_cardio.data.cohort.leaks import Marks, all_marks
from flwr_cardio.data.site_data import SiteData
from flwr_cardio.data.store import Store
from flwr_cardio.data.study import Case
from flwr_cardio.data.tables.rows import EncodedRow
from flwr_cardio.errors import ModelError
from flwr_cardio.settings import DataSettings

RECORD_NAME = "trained-on.safetensors"
FORMAT = "1"
# Of a study's images. Two phases of a large cine then still meet one of them, 99 times in 100.
IMAGES_KEPT = 64
# A row proves who it is if chance would give fewer matches than this, of rows so rare, in the two tables.
CHANCE = 0.01
# Equal rows all count if they are this many times as common as among the training rows themselves.
BEYOND_CHANCE = 5


@dataclass(frozen=True)
class Overlap:
    certain: set[str]
    """The patients who have an image or a row that was trained on, or its ID, sex, height and class."""
    possible: set[str]
    """Others who have such an ID. Hospitals often each number their patients from 1."""


def record(cohorts: Sequence[SiteData], held_out: Mapping[str, int | None], settings: DataSettings) -> bytes:
    """`held_out` has, by each model's digest, the fold that it was not trained on."""
    cases = [case for data in cohorts for case in data.cases]
    folds = np.array([data.folds[case.patient] for data in cohorts for case in data.cases], np.int32)
    kinds: dict[str, tuple[NDArray[Any], NDArray[Any]]] = {"name": (_names(cases, cohorts[0]), folds)}
    if cohorts[0].schema:
        contents, places = _row_marks(cases)
        kinds |= {"content": (contents, folds), "place": (places, folds), "chance": (_chances(cases), folds)}
    else:
        marks = [own[:IMAGES_KEPT] for own in _study_marks(cases, settings)]
        kinds["mark"] = np.concatenate([_digests([]), *marks]), folds.repeat([len(own) for own in marks])
    arrays: dict[str, Any] = {
        name: own for kind, pair in kinds.items() for name, own in zip((kind, f"{kind} fold"), pair, strict=True)
    }
    models = {digest: str(-1 if fold is None else fold) for digest, fold in held_out.items()}
    return safetensors.numpy.save(arrays, {"format": FORMAT, **models})


def find_overlap(model: Path, digest: str, data: SiteData, settings: DataSettings) -> Overlap | None:
    """None if there is no record of this model, as when its folder was copied here."""
    trained = _read_record(model, digest)
    if trained is None:
        return None
    if data.schema:
        found = _recurring_rows(data.cases, trained)
    else:
        known = set(trained["mark"].tolist())
        found = np.array([not known.isdisjoint(own.tolist()) for own in _study_marks(data.cases, settings)], bool)
    names = _names(data.cases, data)
    certain = {case.patient for case in compress(data.cases, found)}
    namesakes = {case.patient for case in compress(data.cases, np.isin(names, trained["name"]) & (names > 0))}
    return Overlap(certain, namesakes - certain)


def _read_record(model: Path, digest: str) -> dict[str, NDArray[Any]] | None:
    """Each kind of entry, for the cases that this model was trained on."""
    # Beside `model` or `folds`. A deployed site keeps a plan's model in `models`, and the record with the run.
    places = [RECORD_NAME, f"../{RECORD_NAME}", f"../runs/*/{RECORD_NAME}"]
    for path in (path for place in places for path in sorted(model.resolve().parent.glob(place))):
        try:
            with safetensors.safe_open(path, "numpy") as file:
                fold = (file.metadata() or {}).get(digest)
            arrays = safetensors.numpy.load_file(path)
        except (OSError, safetensors.SafetensorError) as error:
            raise ModelError(f"{path} is damaged. Copy it again, or remove it to score every patient.") from error
        if fold is not None:
            kinds = (name for name in arrays if not name.endswith(" fold"))
            return {kind: arrays[kind][arrays[f"{kind} fold"] != int(fold)] for kind in kinds}
    return None


def _recurring_rows(cases: Sequence[Case], trained: Mapping[str, NDArray[Any]]) -> NDArray[np.bool_]:
    """A row with few or common values may equal another patient's by chance, so it counts only on further evidence."""
    contents, places = _row_marks(cases)
    known = trained["content"]
    rare = np.isin(contents, known[trained["chance"] * len(cases) * len(known) < CHANCE])
    in_place, equal = np.isin(places, trained["place"]), np.isin(contents, known)
    if in_place.sum() > min(len(cases), len(known)) / 2:
        return rare | in_place
    # One more than were seen, since none among few rows proves little.
    repeats = 1 + 2 * (len(known) - len(np.unique(known)))
    by_chance = len(cases) * repeats / max(len(known), 1)
    return equal if equal.sum() > BEYOND_CHANCE * max(by_chance, 1) else rare


def _row_marks(cases: Sequence[Case]) -> tuple[Marks, Marks]:
    """Of each row's values, and of those together with its file and line."""
    rows = [cast(EncodedRow, case.source) for case in cases]
    contents = [f"{row.cells.tolist()} {row.targets or case.label}" for row, case in zip(rows, cases, strict=True)]
    return _digests(contents), _digests([f"{case.id} {own}" for case, own in zip(cases, contents, strict=True)])


def _chances(cases: Sequence[Case]) -> NDArray[np.float64]:
    """That a new patient has each row's values, if the columns are independent."""
    chances = np.ones(len(cases))
    for values in np.transpose([cast(EncodedRow, case.source).cells for case in cases]):
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        chances *= counts[places] / len(cases)
    return chances


def _study_marks(cases: Sequence[Case], settings: DataSettings) -> list[Marks]:
    # The phantom's images are slow to draw, and its patients all have a height.
    images = all_marks(cases, Store.at(settings.cache)) if settings.path else [_digests([])] * len(cases)
    bodies = [(case.patient, case.label, case.covariates.sex, case.covariates.height_cm) for case in cases]
    return [
        np.append(_digests([repr(body)] if body[-1] else []), own) for body, own in zip(bodies, images, strict=True)
    ]


def _names(cases: Sequence[Case], data: SiteData) -> NDArray[np.uint64]:
    """0 for a row that has no ID. That of any other is followed by its hospital, which differs between runs."""
    if data.schema and not data.schema.patient:
        return np.zeros(len(cases), np.uint64)
    return _digests([case.patient.rpartition(" at ")[0] if data.schema else case.patient for case in cases])


def _digests(texts: Sequence[str]) -> Marks:
    return np.frombuffer(
        b"".join(hashlib.sha256(text.encode(errors="replace")).digest()[:8] for text in texts), np.uint64
    )
