"""The diagnostic model's input: measures over one common cycle, on scales where ratios are differences."""

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Covariates
from flwr_cardio.imaging.cycle import end_diastole, end_systole, resample_cycle
from flwr_cardio.imaging.measures import MEASURES, WALLS

TYPICAL_BODY_SURFACE_M2 = 1.9

# A rough mean and deviation of each, for adults. Under DP they stand in for the patients' own.
TYPICAL_FEATURES = {
    "LV volume index": (4.1, 0.4),
    "RV volume index": (4.1, 0.4),
    "myocardial mass index": (4.2, 0.3),
    "LV volume over end-diastolic": (0.77, 0.2),
    "RV volume over end-diastolic": (0.77, 0.2),
    "RV over LV volume": (0.0, 0.3),
    "mass over LV volume": (0.1, 0.6),
    "LV diameter": (3.5, 0.2),
    "mean wall": (2.3, 0.3),
    "thickest wall": (2.4, 0.3),
    "spread of wall between slices": (0.1, 0.1),
    "least wall thickening": (1.0, 1.5),
    "mean wall thickening": (1.6, 2.0),
    "greatest wall thickening": (2.0, 2.0),
    "spread of wall thickening": (0.5, 0.5),
    "age": (50.0, 15.0),
    "male": (0.5, 0.5),
    "body mass index": (3.3, 0.2),
}
FEATURES = tuple(TYPICAL_FEATURES)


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
