"""The diagnostic model's input: measures over one common cycle, on scales where ratios are differences."""

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Covariates
from flwr_cardio.imaging.cycle import end_diastole, end_systole, resample_cycle
from flwr_cardio.imaging.measures import MEASURES, WALLS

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
    "mean wall",
    "thickest wall",
    "spread of wall between slices",
    "least wall thickening",
    "mean wall thickening",
    "greatest wall thickening",
    "spread of wall thickening",
    "age",
    "male",
    "body mass index",
)


def cycle_features(curves: NDArray[np.float64], covariates: Covariates, phases: int) -> NDArray[np.float32]:
    """(frame, measure) to (phase, feature), from end-diastole on, in the order of `FEATURES` and `covariates.extra`.

    Nothing here depends on other patients, on the number of frames or on the phase at which the cine starts.
    """
    volumes = curves[:, MEASURES.index("lv_volume_ml")]
    cycle = resample_cycle(curves, end_diastole(volumes), end_systole(volumes), phases)
    values = dict(zip(MEASURES, cycle.T, strict=True))
    walls = np.array([values[name] for name in MEASURES[WALLS]])
    thickening = walls - walls[:, :1]
    # The 1 keeps a structure that was not found finite.
    lv, rv, mass, diameter = (
        np.log1p(values[name]) for name in ("lv_volume_ml", "rv_volume_ml", "myocardial_mass_g", "lv_diameter_mm")
    )
    body = np.log(covariates.body_surface_m2 or TYPICAL_BODY_SURFACE_M2)
    columns = [
        *(lv - body, rv - body, mass - body),
        *(np.exp(lv - lv[0]), np.exp(rv - rv.max()), rv - lv, mass - lv, diameter - body / 2),
        *(
            np.log1p(walls.mean(axis=0)),
            np.log1p(walls.max(axis=0)),
            values["slice_spread_mm"] / (1 + walls.mean(axis=0)),
        ),
        *(thickening.min(axis=0), thickening.mean(axis=0), thickening.max(axis=0), thickening.std(axis=0)),
    ]
    return np.column_stack([*columns, np.tile(_patient_features(covariates), (phases, 1))]).astype(np.float32)


def _patient_features(covariates: Covariates) -> NDArray[np.float64]:
    """NaN where unknown."""
    body_mass = covariates.body_mass_index and np.log(covariates.body_mass_index)
    return np.array(
        [covariates.age, covariates.sex and covariates.sex == "M", body_mass, *covariates.extra], np.float64
    )
