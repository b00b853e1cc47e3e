"""Dealing patients to folds and to simulated hospitals. All of a patient's studies stay together."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np

from flwr_cardio.errors import TooFewPatientsError
from flwr_cardio.settings import Settings


def draw_folds(labels: Mapping[str, str], settings: Settings, position: int = 0) -> dict[str, int]:
    """Patient to fold, turned by the `position` of a site that draws its own.

    An even deal starts with the first class, so small sites would otherwise all keep the same classes out of training.
    """
    folds = (hash_folds if settings.dp.epsilon else assign_folds)(labels, settings.parts, settings.split_seed)
    return {patient: (fold + position) % settings.parts for patient, fold in folds.items()}


def assign_folds(labels: Mapping[str, str], folds: int, seed: int) -> dict[str, int]:
    """Patient to fold, with classes and sizes as even as they can be."""
    if len(labels) < folds:
        raise TooFewPatientsError(
            f"Testing on one part in {folds} needs at least {folds} labelled patients, and there are {len(labels)}. "
            "Add patients, or set `folds` to a lower number from 2 up."
        )
    return {patient: turn % folds for turn, patient in enumerate(_shuffle_within_class(labels, seed))}


def hash_folds(patients: Iterable[str], folds: int, seed: int) -> dict[str, int]:
    """Patient to fold by their ID alone, as DP needs: in an even deal, one more patient moves the others."""
    return {patient: _hash(seed, patient) % folds for patient in patients}


def hash_sites(labels: Mapping[str, str], sites: int, seed: int, *, alpha: float = 0.0) -> dict[str, int]:
    """As `deal_to_sites`, by each patient's own ID and class alone. A site may stay empty."""
    shares = {
        label: np.random.default_rng(_hash(seed, label)).dirichlet(np.full(sites, alpha))
        if alpha
        else np.full(sites, 1 / sites)
        for label in set(labels.values())
    }
    borders = {label: own.cumsum()[:-1] for label, own in shares.items()}
    return {
        name: int(borders[label].searchsorted(_hash(seed, "site", name) / 2**256)) for name, label in labels.items()
    }


def _hash(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(" ".join(map(str, parts)).encode()).digest())


def deal_to_sites(labels: Mapping[str, str], sites: int, seed: int, *, alpha: float = 0.0) -> dict[str, int]:
    """Patient to site; every site gets at least one.

    With `alpha` 0 the classes are spread evenly. Otherwise each class is shared out in proportions drawn from a
    symmetric Dirichlet distribution: the smaller `alpha`, the more a class gathers at a few sites.
    """
    if len(labels) < sites:
        raise TooFewPatientsError(
            f"{len(labels)} labelled patients cannot fill {sites} sites. Lower `sites`, or add patients."
        )
    # A stream of its own, so that a patient's site says nothing of their fold.
    random = np.random.default_rng([seed, sites])
    patients = _shuffle_within_class(labels, int(random.integers(2**63)))
    if alpha == 0:
        return {patient: turn % sites for turn, patient in enumerate(patients)}

    shares = {label: random.dirichlet(np.full(sites, alpha)) for label in sorted(set(labels.values()))}
    homes = np.array([random.choice(sites, p=shares[labels[patient]]) for patient in patients])
    for empty in np.setdiff1d(np.arange(sites), homes):
        homes[random.choice(np.flatnonzero(homes == np.bincount(homes).argmax()))] = empty
    return dict(zip(patients, homes.tolist(), strict=True))


def _shuffle_within_class(labels: Mapping[str, str], seed: int) -> list[str]:
    patients = sorted(labels)
    order = np.random.default_rng(seed).permutation(len(patients))
    return sorted((patients[index] for index in order), key=labels.__getitem__)
