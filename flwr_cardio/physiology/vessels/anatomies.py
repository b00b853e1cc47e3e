"""Synthetic coronary arteries, and the measures of shape from which a surrogate learns FFR and iFR."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
from scipy.signal import find_peaks

from flwr_cardio.data.tables.schema import Column, NumberRange, Schema
from flwr_cardio.parallel import map_in_batches
from flwr_cardio.physiology.vessels.artery import Artery
from flwr_cardio.physiology.vessels.coronary import Conditions, healthy_velocity, pullbacks
from flwr_cardio.physiology.vessels.lumen import Floats, Lumen, resample

TARGETS = ("ffr", "ifr")
# Shares of the worst stenosis, beyond each of which the vessel's length and mean healthy diameter are measured.
LEVELS = (0.97, 0.9, 0.8, 0.68, 0.5, 0.25)
SHORTEST_MM = 0.2
LESIONS = 4
ROW_SPACING_MM = 0.25
ANATOMIES_PER_JOB = 250


def features(artery: Artery, conditions: Conditions) -> dict[str, float]:
    """What a ruler measures on the lumen, and the two conditions. No loss or resistance goes into them."""
    lumen, healthy, stenosis = artery.lumen, artery.healthy, artery.stenosis
    # Further lesions are measured against the lumen beside them, so a ripple within the worst one counts for little.
    crowding = np.pad(healthy.area / lumen.area + np.linspace(1e-9, 0, len(stenosis)), 1, constant_values=1)
    rises = np.sort(find_peaks(crowding, prominence=0)[1]["prominences"])[::-1]
    depths = 1 - (1 + np.pad(rises, (0, LESIONS))[1:LESIONS]) ** -0.5
    cells = np.gradient(lumen.distance)
    measures = {
        "pressure_mmhg": conditions.pressure_mmhg,
        "healthy_velocity_m_s": healthy_velocity(artery, conditions),
        "length_mm": lumen.length,
        "inlet_diameter_mm": 2 * healthy.radius[0],
        "outlet_diameter_mm": 2 * healthy.radius[-1],
        "stenosis_1": stenosis.max(),
        **{f"stenosis_{n}": depth for n, depth in enumerate(depths, 2)},
        "mean_stenosis": np.average(stenosis, weights=cells),
        "outlet_stenosis": stenosis[-1],
        "ectasia": max((lumen.radius / healthy.radius).max() - 1, 0),
    }
    for level in LEVELS:
        within = cells * (stenosis >= level * stenosis.max())
        measures[f"length_{100 * level:.0f}_mm"] = max(within.sum(), SHORTEST_MM)
        measures[f"calibre_{100 * level:.0f}_mm"] = 2 * np.average(healthy.radius, weights=within)
    return {name: round(float(value), 4) for name, value in measures.items()}


def random_artery(random: np.random.Generator) -> tuple[Artery, Conditions]:
    """Up to four lesions of any shape, which may overlap, on a tapering vessel that may be diffusely diseased."""
    length, inlet = random.uniform(20, 160), random.uniform(0.9, 2.6)
    distance = np.linspace(0, length, int(length / ROW_SPACING_MM))
    taper = np.clip(random.uniform(-0.002, 0.012), 0, 0.55 * inlet / length)
    lumen = inlet - taper * distance
    if random.random() < 0.6:
        waves = np.sin(2 * np.pi * (distance[:, None] / random.uniform(4, 40, 4) + random.random(4)))
        lumen *= 1 + random.uniform(0, 0.03) * waves.sum(axis=1)
    narrowing = np.zeros_like(distance)
    for _ in range(random.choice(LESIONS + 1, p=[0.04, 0.41, 0.3, 0.17, 0.08])):
        extent = min(np.exp(random.uniform(np.log(3), np.log(45))), 0.6 * length)
        lesion = _lesion(distance, random.uniform(-extent / 3, 0.9 * length - extent), extent, random)
        narrowing = np.maximum(narrowing, (0.1 + 0.78 * random.beta(2, 2.2)) * lesion)
    if random.random() < 0.25:
        diffuse = _lesion(distance, random.uniform(0.1, 0.3) * length, 0.6 * length, random)
        narrowing = np.maximum(narrowing, random.uniform(0.05, 0.35) * diffuse)
    artery = Artery.of(resample(Lumen(distance, lumen * (1 - narrowing))))
    flow = 60 * artery.healthy.area[0] * random.uniform(0.2, 0.55)
    return artery, Conditions(
        pressure_mmhg=random.uniform(60, 140), flow_ml_min=flow if random.random() < 0.5 else None
    )


def synthetic_row(seed: int, number: int) -> dict[str, float]:
    """One artery's features, and the model's answers."""
    artery, conditions = random_artery(np.random.default_rng([seed, number]))
    ratios = (round(pullback.ratio, 5) for pullback in pullbacks(artery, conditions))
    return features(artery, conditions) | dict(zip(TARGETS, ratios, strict=True))


def synthetic_rows(count: int, seed: int) -> pd.DataFrame:
    batches = map_in_batches(partial(_rows, seed), range(count), ANATOMIES_PER_JOB, "Simulating arteries")
    return pd.DataFrame(chain.from_iterable(batches))


def _rows(seed: int, numbers: Sequence[int]) -> list[dict[str, float]]:
    return [synthetic_row(seed, number) for number in numbers]


def schema_of(rows: pd.DataFrame) -> Schema:
    """Its ranges are those that these anatomies span."""
    return Schema(
        synthetic=True,
        targets={name: NumberRange(range=(0, 1)) for name in TARGETS},
        columns={
            str(name): Column(range=_span(values), log=str(name).endswith("_mm"))
            for name, values in rows.drop(columns=list(TARGETS)).items()
        },
    )


def _span(values: "pd.Series[float]") -> tuple[float, float]:
    """Rounded outwards to hundredths."""
    return math.floor(100 * values.min()) / 100, math.ceil(100 * values.max()) / 100


def _lesion(distance: Floats, start: float, extent: float, random: np.random.Generator) -> Floats:
    """From 0 to 1 and back, with straight or rounded flanks of unequal length, and often a tubular throat."""
    flanks = extent * (1 - max(random.uniform(-0.6, 0.9), 0))
    entry = flanks * random.uniform(0.2, 0.8)
    ramp = np.interp(distance - start, [0, entry, extent - (flanks - entry), extent], [0, 1, 1, 0])
    rounding = np.clip(random.uniform(-0.3, 1.8), 0, 1)
    return np.asarray(rounding * np.sin(np.pi / 2 * ramp) ** 2 + (1 - rounding) * ramp)
