"""Synthetic patients: parameters drawn independently, and the measurements that the model gives for them.

Cuff pressure and volumes identify only one of the ten targets, so the inputs also hold times, flows and the pulmonary
pressures, which Doppler can only estimate. Known to 0.1%, they leave at most 2% of any target's spread. The atrial
volumes and the velocities were added after a smaller surrogate without them reached only 4.7%. An ejection time follows
its ventricle's time at peak elastance closely (r about 0.9).
"""

import numpy as np

from flwr_cardio.data.tables.schema import Column, NumberRange, Schema
from flwr_cardio.physiology.circulation.indices import BATCH, simulate_many
from flwr_cardio.physiology.circulation.parameters import PARAMETERS, VARYING, Patients, has_time_to_fill
from flwr_cardio.progress import progress

INPUTS = {
    "heart_rate": PARAMETERS["heart_rate"].range,
    "systemic_systolic": (70, 240),
    "systemic_diastolic": (35, 140),
    "systemic_mean": (45, 190),
    "pulmonary_systolic": (10, 100),
    "pulmonary_diastolic": (3, 50),
    "pulmonary_mean": (5, 70),
    **{
        f"{side}_{name}": limits
        for side in ("lv", "rv")
        for name, limits in {
            "edv": (40, 450),
            "esv": (10, 400),
            "pre_ejection_time": (0.01, 0.25),
            "ejection_time": (0.15, 0.5),
            "acceleration_time": (0.01, 0.3),
            "relaxation_time": (0.01, 0.25),
            "peak_outflow": (80, 1500),
            "peak_inflow": (80, 1500),
            "outflow_velocity": (0.1, 5),
            "inflow_velocity": (0.1, 5),
            "atrial_max_volume": (5, 400),
            "atrial_min_volume": (5, 400),
        }.items()
    },
}
"""What the surrogate is given. A draw that falls outside these limits is no living adult at rest, and is dropped."""

TARGETS = tuple(
    name
    for side, bed in (("lv", "systemic"), ("rv", "pulmonary"))
    for name in (f"{side}_dead_volume", f"{side}_peak_time", f"{bed}_resistance", f"{bed}_compliance", f"{bed}_ratio")
)
"""The ten parameters of Table 1 in Puiu et al."""

SCHEMA = Schema(
    synthetic=True,
    targets={name: NumberRange(range=PARAMETERS[name].range, log=True) for name in TARGETS},
    columns={name: Column(range=limits, log=True) for name, limits in INPUTS.items()},
)
"""Picks the surrogate's columns from a population's table."""


def draw_parameters(count: int, random: np.random.Generator) -> Patients:
    """Up to `count` patients, uniform in the logarithm of each parameter."""
    values = {name: np.exp(np.interp(random.random(count), (0, 1), np.log(PARAMETERS[name].range))) for name in VARYING}
    kept = has_time_to_fill(values)
    return {name: own[kept] for name, own in values.items()}


def draw_population(count: int, seed: int) -> Patients:
    """Each patient's parameters and indices."""
    random, batches, drawn = np.random.default_rng(seed), [], 0
    with progress("Simulating patients", count) as advance:
        while drawn < count:
            batch = draw_parameters(BATCH, random)
            batch |= simulate_many(batch)
            inside = [(low <= batch[name]) & (batch[name] <= high) for name, (low, high) in INPUTS.items()]
            kept = np.flatnonzero(np.all(inside, axis=0))[: count - drawn]
            batches.append({name: own[kept] for name, own in batch.items()})
            drawn += len(kept)
            advance("", len(kept))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
