"""The diagnostic model's input: measures over one common cycle, on scales where ratios are differences."""

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Covariates
from flwr_cardio.imaging.cycle import end_diastole, resample_cycle
from flwr_cardio.imaging.measures import MEASURES

TYPICAL_BODY_SURFACE_M2 = 1.9

FEATURES = (
    "LV volume index",
    "RV volume index",
    "myocardial mass index",
    "LV volume over end-diastolic",
    "RV volume over end-diastolic",
    "RV over LV volume",
    "mass over LV volume",
    "LV diameter",
    "thinnest wall",
    "thickest wall",
    "least wall thickening",
    "mean wall thickening",
    "spread of wall thickening",
    "age",
    "male",
    "body mass index",
)


def cycle_features(curves: NDArray[np.float64], covariates: Covariates, phases: int) -> NDArray[np.float32]:
    """(frame, measure) to (phase, feature), from end-diastole on, in the order of `FEATURES`.

    Nothing here depends on other patients, on the number of frames or on the phase at which the cine starts.
    """
    start = end_diastole(curves[:, MEASURES.index("lv_volume_ml")])
    # The 1 keeps a structure that was not found finite.
    logs = dict(zip(MEASURES, np.log1p(resample_cycle(curves, start, phases)).T, strict=True))
    body = np.log(covariates.body_surface_m2 or TYPICAL_BODY_SURFACE_M2)
    lv, rv, mass = logs["lv_volume_ml"], logs["rv_volume_ml"], logs["myocardial_mass_g"]
    thickening = np.array([wall - wall[0] for name, wall in logs.items() if name.startswith("wall_")])
    columns = [
        *(lv - body, rv - body, mass - body),
        *(np.exp(lv - lv[0]), np.exp(rv - rv.max()), rv - lv, mass - lv),
        *(logs["lv_diameter_mm"] - body / 2, logs["thinnest_wall_mm"], logs["thickest_wall_mm"]),
        *(thickening.min(axis=0), thickening.mean(axis=0), thickening.std(axis=0)),
    ]
    return np.column_stack([*columns, np.tile(_patient_features(covariates), (phases, 1))]).astype(np.float32)


def _patient_features(covariates: Covariates) -> NDArray[np.float64]:
    """NaN where unknown."""
    height, weight = covariates.height_cm, covariates.weight_kg
    body_mass = np.log(weight / (height / 100) ** 2) if height and weight else None
    return np.array([covariates.age, covariates.sex and covariates.sex == "M", body_mass], np.float64)
