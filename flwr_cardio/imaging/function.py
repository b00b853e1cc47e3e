"""The figures that a cardiologist reads first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.imaging.cycle import end_diastole, end_systole
from flwr_cardio.imaging.measures import MEASURES

# As a share of the stroke volume.
NEAR_EXTREME = 0.15


@dataclass(frozen=True)
class Ventricle:
    edv_ml: float
    esv_ml: float
    ejection_fraction: float | None
    """In percent; None where the ventricle was not found."""
    edv_ml_per_m2: float | None
    """Indexed to body surface area, where height and weight are known."""
    esv_ml_per_m2: float | None


@dataclass(frozen=True)
class CardiacFunction:
    end_diastole: int
    """The frame, from 0, at which the LV is fullest."""
    end_systole: int
    lv: Ventricle
    rv: Ventricle
    mass_g: float
    mass_g_per_m2: float | None
    wall_thickness_mm: list[float]
    """By sector, at end-diastole."""
    wall_thickening: list[float | None]
    """By sector, in percent of the end-diastolic thickness."""


def cardiac_function(
    curves: NDArray[np.float64], body_surface_m2: float | None = None, corrected: Sequence[int] = ()
) -> CardiacFunction:
    """`curves` is (frame, measure), in the order of `MEASURES`. A `corrected` frame near an extreme stands for it."""
    volumes = curves[:, MEASURES.index("lv_volume_ml")]
    fullest, emptiest = end_diastole(volumes), end_systole(volumes)
    near = NEAR_EXTREME * abs(volumes[fullest] - volumes[emptiest])
    fullest = max(
        (t for t in corrected if volumes[t] >= volumes[fullest] - near), key=volumes.__getitem__, default=fullest
    )
    emptiest = min(
        (t for t in corrected if volumes[t] <= volumes[emptiest] + near), key=volumes.__getitem__, default=emptiest
    )
    diastole, systole = (dict(zip(MEASURES, curves[frame].tolist(), strict=True)) for frame in (fullest, emptiest))
    walls = [name for name in MEASURES if name.startswith("wall_")]

    def indexed(value: float) -> float | None:
        return value / body_surface_m2 if body_surface_m2 else None

    def ventricle(name: str) -> Ventricle:
        edv, esv = diastole[name], systole[name]
        return Ventricle(edv, esv, _percent(edv - esv, edv), indexed(edv), indexed(esv))

    return CardiacFunction(
        end_diastole=fullest,
        end_systole=emptiest,
        lv=ventricle("lv_volume_ml"),
        rv=ventricle("rv_volume_ml"),
        mass_g=diastole["myocardial_mass_g"],
        mass_g_per_m2=indexed(diastole["myocardial_mass_g"]),
        wall_thickness_mm=[diastole[name] for name in walls],
        wall_thickening=[_percent(systole[name] - diastole[name], diastole[name]) for name in walls],
    )


def _percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None
