"""The figures that a cardiologist reads first."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import PAIR_FRAMES
from flwr_cardio.imaging.cycle import end_diastole, end_systole
from flwr_cardio.imaging.measures import MEASURES, WALLS

# As a share of the stroke volume.
NEAR_EXTREME = 0.15


class Figure(NamedTuple):
    title: str
    unit: str


FIGURES = {
    **{
        f"{side}_{name}": Figure(f"{side.upper()} {title}", unit)
        for side in ("lv", "rv")
        for name, title, unit in (
            ("edv_ml", "end-diastolic volume", "ml"),
            ("esv_ml", "end-systolic volume", "ml"),
            ("sv_ml", "stroke volume", "ml"),
            ("ef_percent", "ejection fraction", "%"),
            ("output_l_min", "output", "l/min"),
        )
    },
    "lv_mass_g": Figure("LV mass", "g"),
}
"""By the names of `measure`'s columns. Each but an ejection fraction is also indexed to the body's surface."""
FIGURES |= {
    f"{name}_m2": Figure(f"{own.title} index", f"{own.unit}/m²") for name, own in FIGURES.items() if own.unit != "%"
}


@dataclass(frozen=True)
class Ventricle:
    edv_ml: float
    esv_ml: float
    ejection_fraction: float | None
    """In percent; None where the ventricle was not found, or where quality control withholds it."""
    edv_ml_per_m2: float | None
    """Indexed to body surface area, where height and weight are known."""
    esv_ml_per_m2: float | None
    end_diastole: int
    """The frame, from 0, at which this ventricle is fullest."""
    end_systole: int

    @property
    def stroke_ml(self) -> float:
        return self.edv_ml - self.esv_ml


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
    unreliable: Sequence[str] = field(default_factory=list)
    """Those of `lv`, `rv` and `myocardium` whose figures are spoilt by a problem that quality control found."""

    def renumbered(self, frames: Sequence[int]) -> "CardiacFunction":
        """With the study's own numbers for the frames, of which only these were measured."""
        lv, rv = (
            replace(own, end_diastole=frames[own.end_diastole], end_systole=frames[own.end_systole])
            for own in (self.lv, self.rv)
        )
        return replace(self, end_diastole=lv.end_diastole, end_systole=lv.end_systole, lv=lv, rv=rv)


def cardiac_function(
    curves: NDArray[np.float64], body_surface_m2: float | None = None, corrected: Sequence[int] = ()
) -> CardiacFunction:
    """`curves` is (frame, measure), in the order of `MEASURES`. A `corrected` frame near an extreme stands for it."""
    lv, rv = (curves[:, MEASURES.index(name)] for name in ("lv_volume_ml", "rv_volume_ml"))
    fullest, emptiest = _extremes(lv, corrected)
    # The RV often empties later than the LV. A pair has no other frames to offer.
    rv_extremes = (fullest, emptiest) if len(curves) == PAIR_FRAMES else _extremes(rv, corrected)
    diastole, systole = (dict(zip(MEASURES, curves[frame].tolist(), strict=True)) for frame in (fullest, emptiest))

    def indexed(value: float) -> float | None:
        return value / body_surface_m2 if body_surface_m2 else None

    def ventricle(volumes: NDArray[np.float64], frames: tuple[int, int]) -> Ventricle:
        edv, esv = volumes[list(frames)].tolist()
        return Ventricle(edv, esv, _percent(edv - esv, edv), indexed(edv), indexed(esv), *frames)

    return CardiacFunction(
        end_diastole=fullest,
        end_systole=emptiest,
        lv=ventricle(lv, (fullest, emptiest)),
        rv=ventricle(rv, rv_extremes),
        mass_g=diastole["myocardial_mass_g"],
        mass_g_per_m2=indexed(diastole["myocardial_mass_g"]),
        wall_thickness_mm=[diastole[name] for name in MEASURES[WALLS]],
        wall_thickening=[_percent(systole[name] - diastole[name], diastole[name]) for name in MEASURES[WALLS]],
    )


def figures(function: CardiacFunction, heart_rate: float | None = None) -> dict[str, float | None]:
    """By `FIGURES`. None for what was not found or is withheld, and where the body's size or the rate is unknown."""
    found: dict[str, float | None] = {
        "lv_mass_g": function.mass_g or None,
        "lv_mass_g_m2": function.mass_g_per_m2 or None,
    }
    for side, own in (("lv", function.lv), ("rv", function.rv)):
        if not own.edv_ml:
            continue
        values = {"edv_ml": own.edv_ml, "esv_ml": own.esv_ml}
        if own.ejection_fraction is not None:
            found[f"{side}_ef_percent"] = own.ejection_fraction
            values["sv_ml"] = own.stroke_ml
            values |= {"output_l_min": own.stroke_ml * heart_rate / 1000} if heart_rate else {}
        for name, value in values.items():
            found[f"{side}_{name}"] = value
            found[f"{side}_{name}_m2"] = own.edv_ml_per_m2 and value * own.edv_ml_per_m2 / own.edv_ml
    return {name: found.get(name) for name in FIGURES}


def _extremes(volumes: NDArray[np.float64], corrected: Sequence[int]) -> tuple[int, int]:
    fullest, emptiest = end_diastole(volumes), end_systole(volumes)
    near = NEAR_EXTREME * abs(volumes[fullest] - volumes[emptiest])
    full = (frame for frame in corrected if volumes[frame] >= volumes[fullest] - near)
    empty = (frame for frame in corrected if volumes[frame] <= volumes[emptiest] + near)
    return max(full, key=volumes.__getitem__, default=fullest), min(empty, key=volumes.__getitem__, default=emptiest)


def _percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None
