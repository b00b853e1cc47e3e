"""Who is scanned: a diagnosis, a body, and the physiology that follows from both."""

import math
from dataclasses import dataclass, replace

import numpy as np

from flwr_cardio.data.phantom.streams import Stream, draw_seed
from flwr_cardio.data.study import Covariates

CLASSES = ("DCM", "HCM", "MINF", "NOR", "RV")

MM3_PER_ML = 1000
TYPICAL_BODY_SURFACE_M2 = 1.9
TYPICAL_LV_VOLUME_ML = 145.0
TYPICAL_LV_LENGTH_MM = 84.0
# Women's ventricles are smaller than men's at the same body surface.
FEMALE_HEART_SCALE = 0.92
SEPTUM_DEGREES = 180.0
WEAK_SEPTUM_SHARE_OF_DCM = 0.5
OVERLOADED_RV_SHARE = 0.14


@dataclass(frozen=True)
class Region:
    """A sector of the LV wall that differs from the rest, fully at its centre and not at all beyond its edges."""

    angle_degrees: float
    """0 is the lateral wall, 90 the inferior wall, 180 the septum and 270 the anterior wall."""
    width_degrees: float
    thickness: float
    """Relative to the rest of the wall."""
    motion: float
    """Relative to the rest of the wall; 0 is akinetic."""


@dataclass(frozen=True)
class PhantomPatient:
    """Volumes, length and wall thickness are those at end-diastole."""

    label: str
    covariates: Covariates
    lv_volume_ml: float
    lv_ejection_fraction: float
    lv_length_mm: float
    wall_mm: float
    rv_volume_ml: float
    rv_ejection_fraction: float
    systole: float
    """The fraction of the heartbeat from end-diastole to end-systole."""
    region: Region | None
    """The infarct in MINF, the thick septum in HCM, and in some DCM a weak septum that mimics an infarct."""
    fat_mm: float
    """Depth of the fat on the heart."""
    seed: int
    """Decides all that is of no diagnostic interest, such as posture and texture."""


@dataclass(frozen=True)
class Range:
    """A normal distribution, cut off where its tails would be absurd."""

    mean: float
    deviation: float

    def draw(self, rng: np.random.Generator) -> float:
        return self.mean + self.deviation * float(np.clip(rng.standard_normal(), -2.3, 2.3))


@dataclass(frozen=True)
class Profile:
    """A class's physiology. The defaults are a healthy man's."""

    lv_ml_per_m2: Range = Range(78, 12)
    lv_ejection_fraction: Range = Range(0.61, 0.06)
    wall_mm: Range = Range(8.0, 1.2)
    rv_to_lv_volume: Range = Range(1.06, 0.13)
    rv_ejection_fraction: Range = Range(0.55, 0.07)
    age: Range = Range(46, 12)


HEALTHY = Profile()
# Each disease is centred beyond its clinical threshold and spreads across it, so mild cases resemble another class.
PROFILES = {
    "DCM": Profile(
        Range(120, 22), Range(0.31, 0.09), Range(7.4, 1.1), Range(0.76, 0.14), Range(0.44, 0.1), Range(54, 13)
    ),
    "HCM": Profile(
        Range(70, 11), Range(0.66, 0.07), Range(11.2, 1.9), Range(1.0, 0.13), Range(0.58, 0.07), Range(50, 13)
    ),
    "MINF": Profile(
        Range(101, 19), Range(0.37, 0.08), Range(8.2, 1.2), Range(0.8, 0.14), Range(0.51, 0.09), Range(60, 11)
    ),
    "NOR": HEALTHY,
    "RV": replace(
        HEALTHY,
        lv_ejection_fraction=Range(0.57, 0.07),
        rv_to_lv_volume=Range(1.42, 0.22),
        rv_ejection_fraction=Range(0.42, 0.1),
    ),
}


def draw_patient(seed: int, index: int) -> PhantomPatient:
    """The `index`th patient of an endless cohort in which any five in a row have one of each class.

    Labels thus repeat with period five: shuffle before dealing patients to hospitals or folds in turn.
    """
    label = CLASSES[Stream.LABELS.generator(seed).permutation(len(CLASSES))[index % len(CLASSES)]]
    profile = PROFILES[label]
    rng = Stream.PATIENT.generator(seed, index)

    female = rng.random() < 0.5
    height_cm = Range(164 if female else 177, 7).draw(rng)
    body_mass_index = Range(26, 3.6).draw(rng)
    covariates = Covariates(
        age=round(profile.age.draw(rng)),
        sex="F" if female else "M",
        height_cm=round(height_cm),
        weight_kg=round(body_mass_index * (height_cm / 100) ** 2),
    )
    assert covariates.body_surface_m2 is not None
    size_m2 = covariates.body_surface_m2 * (FEMALE_HEART_SCALE if female else 1)
    lv_volume_ml = profile.lv_ml_per_m2.draw(rng) * size_m2
    return PhantomPatient(
        label=label,
        covariates=covariates,
        lv_volume_ml=lv_volume_ml,
        lv_ejection_fraction=profile.lv_ejection_fraction.draw(rng),
        # An exponent below a third: a ventricle grows rounder as it dilates.
        lv_length_mm=Range(TYPICAL_LV_LENGTH_MM, 3).draw(rng) * (lv_volume_ml / TYPICAL_LV_VOLUME_ML) ** 0.2,
        wall_mm=profile.wall_mm.draw(rng) * math.cbrt(size_m2 / TYPICAL_BODY_SURFACE_M2),
        rv_volume_ml=profile.rv_to_lv_volume.draw(rng) * lv_volume_ml,
        rv_ejection_fraction=profile.rv_ejection_fraction.draw(rng),
        systole=Range(0.38, 0.035).draw(rng),
        region=_draw_region(label, rng),
        fat_mm=rng.uniform(0.08, 0.2) * body_mass_index,
        seed=draw_seed(rng),
    )


def draw_any_heart(seed: int, index: int) -> PhantomPatient:
    """A patient whose heart may be of any build, well beyond the five classes. It serves to train a segmenter."""
    patient = draw_patient(seed, index)
    rng = Stream.PATIENT.generator(seed, index, 1)

    def factor(deviation: float) -> float:
        return math.exp(Range(0, deviation).draw(rng))

    def fraction(usual: float) -> float:
        return float(np.clip(usual + Range(0, 0.09).draw(rng), 0.06, 0.9))

    size = factor(0.07)
    if rng.random() < OVERLOADED_RV_SHARE:
        lv_volume_ml = rng.uniform(70, 170)
        patient = replace(
            patient,
            lv_volume_ml=lv_volume_ml,
            lv_length_mm=TYPICAL_LV_LENGTH_MM * (lv_volume_ml / TYPICAL_LV_VOLUME_ML) ** 0.3,
            wall_mm=rng.uniform(4.5, 8.5),
            rv_volume_ml=lv_volume_ml * rng.uniform(1.5, 3),
            rv_ejection_fraction=rng.uniform(0.1, 0.55),
        )
    return replace(
        patient,
        lv_volume_ml=patient.lv_volume_ml * size**3 * factor(0.12),
        lv_ejection_fraction=fraction(patient.lv_ejection_fraction),
        lv_length_mm=patient.lv_length_mm * size * factor(0.05),
        wall_mm=patient.wall_mm * size * factor(0.2),
        rv_volume_ml=patient.rv_volume_ml * size**3 * factor(0.2),
        rv_ejection_fraction=fraction(patient.rv_ejection_fraction),
        fat_mm=patient.fat_mm * rng.uniform(0, 1.8),
    )


def _draw_region(label: str, rng: np.random.Generator) -> Region | None:
    if label == "MINF":
        return Region(
            angle_degrees=rng.uniform(0, 360),
            width_degrees=rng.uniform(110, 200),
            thickness=rng.uniform(0.5, 0.95),
            motion=rng.uniform(0, 0.45),
        )
    if label == "HCM":
        return Region(
            angle_degrees=SEPTUM_DEGREES + rng.uniform(-20, 40),
            width_degrees=rng.uniform(140, 220),
            thickness=rng.uniform(1.05, 1.6),
            motion=rng.uniform(0.75, 1),
        )
    if label == "DCM" and rng.random() < WEAK_SEPTUM_SHARE_OF_DCM:
        return Region(
            angle_degrees=SEPTUM_DEGREES + rng.uniform(-30, 30),
            width_degrees=rng.uniform(110, 180),
            thickness=rng.uniform(0.8, 1),
            motion=rng.uniform(0.2, 0.7),
        )
    return None
