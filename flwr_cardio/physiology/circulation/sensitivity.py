"""How the periodic beat answers to its parameters, and so which of them a set of measurements can identify.

Parameters are compared as scores: logarithms, less the population's mean and over its standard deviation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from flwr_cardio.physiology.circulation.indices import INDICES, indices
from flwr_cardio.physiology.circulation.model import RING, VEINS, Beat, Circuit
from flwr_cardio.physiology.circulation.parameters import PARAMETERS, Reals

SCORE_NUDGE = 0.05
VOLUME_NUDGE_ML = 0.5
# The relative error of a measurement that counts as exact.
EXACT = 1e-3
# The most of the population's spread that exact measurements may leave in an identified parameter.
IDENTIFIED = 0.2
PARTLY_IDENTIFIED = 0.7


def verdict(spread_left: float) -> Literal["yes", "partly", "no"]:
    return "yes" if spread_left <= IDENTIFIED else "partly" if spread_left <= PARTLY_IDENTIFIED else "no"


def log_spreads(names: Sequence[str]) -> Reals:
    return np.asarray(np.ptp(np.log([PARAMETERS[name].range for name in names]), axis=1) / np.sqrt(12))


@dataclass(frozen=True, eq=False)
class Linearised:
    """The periodic state near one beat of one patient."""

    beat: Beat
    """That beat is patient 0."""
    drift_ml: float
    """How far it is from periodic."""
    logs: Reals
    """Of the `INDICES`."""
    slopes: Reals
    """(index, parameter): of those logarithms, by score."""
    start: Reals
    """The stressed volumes with which it begins."""
    start_slopes: Reals


def linearise(values: Mapping[str, float], free: Sequence[str], start: Reals) -> Linearised:
    """One beat, beside a nudge to each free parameter and each volume, gives Newton's step to periodicity."""
    count, moved = len(free), [n for n in RING if n != VEINS]
    # (what is nudged, patient): the first patient is as given, and the rest are nudged up and then down.
    nudges = np.eye(count + len(moved))
    nudges = np.column_stack([np.zeros(len(nudges)), nudges, -nudges])
    batch = {name: np.full(nudges.shape[1], value, float) for name, value in values.items()}
    for name, spread, own in zip(free, log_spreads(free), nudges[:count], strict=True):
        batch[name] *= np.exp(SCORE_NUDGE * spread * own)
    starts = np.repeat(start[:, None], nudges.shape[1], axis=1)
    starts[moved] += VOLUME_NUDGE_ML * nudges[count:]
    # The veins hold whatever blood is left.
    starts[VEINS] += batch["stressed_volume"] - starts.sum(axis=0)
    circuit = Circuit(batch)
    path = circuit.integrator(circuit.steps())(starts)
    drifts = path[-1] - starts
    # With its ends joined, or the largest volume would jump from one end to the other and have no slope.
    beat, drifts = circuit.beat(path - np.linspace(0, drifts, len(path))), drifts[moved]
    found = indices(beat)
    logs = np.log(np.clip([found[name] for name in INDICES], 1e-9, None))

    def slopes(rows: Reals) -> tuple[Reals, Reals]:
        changes = rows @ nudges.T / 2
        return changes[:, :count] / SCORE_NUDGE, changes[:, count:] / VOLUME_NUDGE_ML

    drift_by_score, drift_by_volume = slopes(drifts)
    shifts = -np.linalg.solve(drift_by_volume, np.column_stack([drifts[:, 0], drift_by_score]))

    def periodic(rows: Reals) -> tuple[Reals, Reals]:
        by_score, by_volume = slopes(rows)
        return rows[:, 0] + by_volume @ shifts[:, 0], by_score + by_volume @ shifts[:, 1:]

    return Linearised(beat, float(np.abs(drifts[:, 0]).max()), *periodic(logs), *periodic(starts))


def rows_of(measured: Sequence[str]) -> list[int]:
    return [list(INDICES).index(name) for name in measured]


def gain(slopes: Reals, error: float) -> Reals:
    """The likeliest change of the scores, for each unit by which a measured logarithm is missed."""
    return np.asarray(np.linalg.solve(slopes @ slopes.T + error**2 * np.eye(len(slopes)), slopes).T, float)
