"""What differs between patients: each parameter's healthy value and its range.

The ranges come from these sources, which the package's docstring numbers.

- Dead volumes: 3 and 4. Resistances: 3, 4 and 5. Diastolic elastances: 4. Valve areas: 8.
- Time at peak elastance: 4, which has 0.3 to 0.4 times the root of the beat's length.
- Arterial compliances: 4, summed over its arteries.
- Ratio of resistances: half to twice that of 3 for the body, and from 3 to 6 for the lungs.
- Peak elastance: 7 for the LV, partly under dobutamine, and 4 for the RV. Atrial elastances: from 2 to 4.
- Venous compliance: 3, give or take half, for the body, and from 4 to 3 for the lungs.
- Heart rate: 4, widened from 85. Stressed volume: our own choice of half to twice the healthy adult's.
"""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flwr_cardio.errors import SettingsError

Reals = NDArray[np.float64]
Patients = dict[str, Reals]
"""By name, a value for each patient."""

ELASTANCE, RESISTANCE, COMPLIANCE, AREA = "mmHg/ml", "mmHg s/ml", "ml/mmHg", "cm²"
# A later peak would leave the ventricle no time to relax.
LATEST_PEAK = 0.6
# How many times below or above the population's range a value may lie.
REACH = 15
HEART_RATES = (25, 220)
LARGEST_LEAK = 2
SURROGATE_PATIENTS = 40_000
"""On whom a surrogate is trained, by default."""


@dataclass(frozen=True)
class Parameter:
    label: str
    unit: str
    healthy: float
    range: tuple[float, float]
    """Of the synthetic population, which is uniform in the logarithm."""


PARAMETERS = {
    "heart_rate": Parameter("Heart rate", "/min", 70, (50, 100)),
    "stressed_volume": Parameter("Stressed blood volume", "ml", 800, (400, 1600)),
    "lv_max_elastance": Parameter("LV peak elastance", ELASTANCE, 2.5, (0.4, 8.4)),
    "lv_min_elastance": Parameter("LV diastolic elastance", ELASTANCE, 0.08, (0.066, 0.26)),
    "lv_dead_volume": Parameter("LV dead volume", "ml", 5, (5, 85)),
    "lv_peak_time": Parameter("LV time at peak elastance", "s", 0.32, (0.23, 0.44)),
    "systemic_resistance": Parameter("Systemic resistance", RESISTANCE, 0.9, (0.6, 1.55)),
    "systemic_compliance": Parameter("Systemic compliance", COMPLIANCE, 1.42, (0.75, 3.43)),
    "systemic_ratio": Parameter("Systemic proximal to distal resistance", "", 0.05, (0.025, 0.1)),
    "rv_max_elastance": Parameter("RV peak elastance", ELASTANCE, 0.6, (0.5, 3.3)),
    "rv_min_elastance": Parameter("RV diastolic elastance", ELASTANCE, 0.04, (0.034, 0.143)),
    "rv_dead_volume": Parameter("RV dead volume", "ml", 10, (10, 82)),
    "rv_peak_time": Parameter("RV time at peak elastance", "s", 0.32, (0.23, 0.44)),
    "pulmonary_resistance": Parameter("Pulmonary resistance", RESISTANCE, 0.07, (0.028, 0.31)),
    "pulmonary_compliance": Parameter("Pulmonary compliance", COMPLIANCE, 3.4, (1.5, 7.2)),
    "pulmonary_ratio": Parameter("Pulmonary proximal to distal resistance", "", 0.34, (0.04, 0.34)),
    "la_elastance": Parameter("LA passive elastance", ELASTANCE, 0.15, (0.09, 0.5)),
    "ra_elastance": Parameter("RA passive elastance", ELASTANCE, 0.15, (0.07, 0.3)),
    "systemic_vein_compliance": Parameter("Systemic venous compliance", COMPLIANCE, 20.5, (10.25, 30.75)),
    "pulmonary_vein_compliance": Parameter("Pulmonary venous compliance", COMPLIANCE, 9, (5.3, 20.5)),
    "mitral_area": Parameter("Mitral valve area", AREA, 4.5, (4, 5)),
    "aortic_area": Parameter("Aortic valve area", AREA, 3.5, (3, 4)),
    "tricuspid_area": Parameter("Tricuspid valve area", AREA, 6.5, (5, 8)),
    "pulmonary_area": Parameter("Pulmonary valve area", AREA, 4, (3.5, 4.5)),
    **{
        f"{valve}_leak": Parameter(f"{valve.capitalize()} regurgitant orifice", AREA, 0, (0, 0))
        for valve in ("mitral", "aortic", "tricuspid", "pulmonary")
    },
}
VARYING = tuple(name for name, parameter in PARAMETERS.items() if parameter.range[0])

# Illustrations, before any compensation by the rest of the body.
CONDITIONS: dict[str, dict[str, float]] = {
    "healthy": {},
    "dilated": {"lv_max_elastance": 0.7, "lv_dead_volume": 40},
    "hypertrophic": {"lv_max_elastance": 4.5, "lv_min_elastance": 0.2},
    "aortic-stenosis": {"aortic_area": 0.8},
    "aortic-regurgitation": {"aortic_leak": 0.3},
    "mitral-stenosis": {"mitral_area": 1.0},
    "mitral-regurgitation": {"mitral_leak": 0.4},
}


def usual_peak_time(heart_rate: ArrayLike) -> Reals:
    """Systole shortens with the square root of the beat's length."""
    period = 60 / np.asarray(heart_rate, float)
    return np.asarray(np.minimum(0.35 * np.sqrt(period), 0.9 * LATEST_PEAK * period))


def patients(values: Mapping[str, ArrayLike]) -> Patients:
    """Every parameter, checked. Each value is a number or a list with one for each patient; the rest are healthy."""
    for name, value in values.items():
        _check(name, np.asarray(value, float))
    usual: dict[str, ArrayLike] = {name: parameter.healthy for name, parameter in PARAMETERS.items()}
    if "heart_rate" in values:
        usual["lv_peak_time"] = usual["rv_peak_time"] = usual_peak_time(values["heart_rate"])
    arrays = np.broadcast_arrays(*(np.array(value, float, ndmin=1) for value in (usual | dict(values)).values()))
    complete = dict(zip(usual, arrays, strict=True))
    for side in ("lv", "rv"):
        if (complete[f"{side}_max_elastance"] <= complete[f"{side}_min_elastance"]).any():
            raise SettingsError(f"A ventricle stiffens as it beats. Set `{side}_max_elastance` above its minimum.")
    if not has_time_to_fill(complete).all():
        raise SettingsError(
            f"The heart has no time to fill. Keep `lv_peak_time` and `rv_peak_time` under {LATEST_PEAK:.0%} of a beat."
        )
    return complete


def has_time_to_fill(values: Patients) -> NDArray[np.bool_]:
    return np.asarray(
        np.maximum(values["lv_peak_time"], values["rv_peak_time"]) * values["heart_rate"] <= 60 * LATEST_PEAK
    )


def with_conditions(names: Iterable[str]) -> dict[str, float]:
    values: dict[str, float] = {}
    for name in names:
        if name not in CONDITIONS:
            raise SettingsError(f"There is no condition `{name}`. Choose from {', '.join(CONDITIONS)}.")
        if values.keys() & CONDITIONS[name].keys():
            raise SettingsError(f"`{name}` contradicts or repeats an earlier condition. Leave one out.")
        values |= CONDITIONS[name]
    return values


def _check(name: str, values: Reals) -> None:
    if name not in PARAMETERS:
        guesses = difflib.get_close_matches(name.lower(), PARAMETERS, n=1)
        hint = f"Did you mean `{guesses[0]}`?" if guesses else f"Choose from {', '.join(PARAMETERS)}."
        raise SettingsError(f"The circulation has no parameter `{name}`. {hint}")
    parameter = PARAMETERS[name]
    low, high = parameter.range[0] / REACH, parameter.range[1] * REACH or LARGEST_LEAK
    if name == "heart_rate":
        low, high = HEART_RATES
    elif name.endswith("dead_volume"):
        low = 0
    if (odd := values[~((low <= values) & (values <= high))]).size:
        raise SettingsError(f"`{name}` cannot be {odd[0]:g}. Give {low:.3g} to {high:g} {parameter.unit}".strip() + ".")
