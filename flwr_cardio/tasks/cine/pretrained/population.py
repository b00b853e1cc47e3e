"""A broad population of phantom hearts, as a segmenter would measure them.

Drawing and segmenting images takes a second a study. Measures are therefore taken from the phantom's true masks, with a
segmenter's kinds of error added, and only the signs of the distribution check come from images.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from flwr_cardio.data.phantom import PhantomPatient, PhantomSource, draw_patient
from flwr_cardio.data.phantom.canvas import window_around
from flwr_cardio.data.phantom.heart import contraction
from flwr_cardio.data.phantom.patient import draw_any_heart
from flwr_cardio.data.phantom.scanner import draw_any_scanner
from flwr_cardio.data.study import Covariates, Images, Masks, Spacing, Structure, Study
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.analysis import analyse
from flwr_cardio.imaging.measures import SECTORS, Areas, Floats, measure_areas, sector_areas, sector_radius
from flwr_cardio.imaging.segmenters import Segmenter

# Of every five hearts, this many have one of the phantom's conditions. The others may be of any build.
CONDITIONS_IN_FIVE = 3
CROPPED_SHARE = 0.35
CINE_FRAMES = (12, 35)
APICAL_SHARE_OF_INFARCTS = 0.6
UNKNOWN_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class DrawnHeart:
    patient: PhantomPatient
    condition: str | None
    """None for a heart of any build."""
    squeeze: Floats
    """The share of the stroke volume that is out in each frame of `areas`, rising from 0 to 1."""
    areas: Areas
    spacing: Spacing


def draw_heart(seed: int, index: int) -> DrawnHeart:
    rng = np.random.default_rng([seed, index, 1])
    # Labels repeat with period five, so the choice goes by groups of five.
    named = index // 5 % 5 < CONDITIONS_IN_FIVE
    patient = _widened(draw_patient(seed, index), rng) if named else draw_any_heart(seed, index)
    scanner = draw_any_scanner(seed, index, pixel_mm=2, field_mm=180)
    source = PhantomSource(patient, replace(scanner, variety=rng.uniform(0.5, 1)))
    squeeze = contraction(scanner.frames, patient.systole)
    order = np.argsort(squeeze)
    areas = sector_areas(source.true_masks()[order], source.spacing)
    if patient.label == "MINF" and rng.random() < APICAL_SHARE_OF_INFARCTS:
        areas = _with_still_apex(areas, rng)
    return DrawnHeart(patient, patient.label if named else None, squeeze[order].astype(float), areas, source.spacing)


def _widened(patient: PhantomPatient, rng: np.random.Generator) -> PhantomPatient:
    """The phantom's patients are mild and middle-aged. A clinic also sees slight young hearts and end-stage ones."""
    size, wall, ejection = rng.uniform(0.75, 1.1), rng.uniform(0.75, 1.1), 1.0
    if patient.label == "DCM":
        severity = rng.random()
        size, wall, ejection = 1 + 0.4 * severity, rng.uniform(0.9, 1.3), 1 - 0.55 * severity
    elif patient.label == "HCM":
        wall = rng.uniform(1, 1.25)
    elif patient.label == "MINF":
        wall, ejection = rng.uniform(0.85, 1.2), rng.uniform(0.75, 1.1)
    return replace(
        patient,
        lv_volume_ml=patient.lv_volume_ml * size,
        lv_ejection_fraction=patient.lv_ejection_fraction * ejection,
        lv_length_mm=patient.lv_length_mm * size**0.2,
        wall_mm=patient.wall_mm * wall,
        rv_volume_ml=patient.rv_volume_ml * (rng.uniform(0.85, 1.3) if patient.label == "RV" else min(size, 1.1)),
    )


def _with_still_apex(areas: Areas, rng: np.random.Generator) -> Areas:
    """The phantom's infarcts run from base to apex. Many real ones leave the base to do the apex's work."""
    outlined = areas.cavity[0].any(axis=1)
    level = (np.cumsum(outlined) / outlined.sum())[:, None]
    scar = rng.uniform(0.5, 1) * np.clip((level - rng.uniform(0.3, 0.6)) / 0.2, 0, 1)
    inner, outer = sector_radius(areas.cavity, SECTORS), sector_radius(areas.disc, SECTORS)
    wall = outer - inner
    # The valve leaves the basal slices as the heart shortens, and they must stay empty then.
    motion = np.where(outer > 0, 1.25 * (1 - scar), 1)
    inner, wall = (each[0] + motion * (each - each[0]) for each in (inner, wall))
    return _with_radii(areas, inner, inner + wall * (1 - rng.uniform(0, 0.4) * scar))


def as_segmented(heart: DrawnHeart, rng: np.random.Generator) -> Floats:
    """(frame, measure) of a pair or a cine, from contours with a segmenter's errors and perhaps a cropped stack."""
    areas, squeeze = heart.areas, heart.squeeze[:, None, None]

    def moved(area: Floats, bias_mm: float, systolic_bias_mm: float) -> Floats:
        error = rng.normal(0, bias_mm) + rng.normal(0, systolic_bias_mm) * squeeze
        error = error + rng.normal(0, 0.3, area.shape) + rng.normal(0, 0.3, (*area.shape[:2], 1))
        return np.asarray((sector_radius(area, SECTORS) + error) * (area > 0))

    areas = _with_radii(areas, moved(areas.cavity, 0.5, 0.6), moved(areas.disc, 0.4, 0.4))
    # At the base in systole, the atrium is often taken for the RV.
    rv = areas.rv * rng.lognormal(0, 0.08) * rng.lognormal(0.04, 0.13) ** squeeze[..., 0]
    kept = np.ones(len(heart.spacing.slices))
    if rng.random() < CROPPED_SHARE:
        outlined = np.flatnonzero(areas.disc[0].any(axis=1))
        kept[: outlined[0] + rng.integers(3)] = kept[outlined[-1] + 1 - rng.integers(2) :] = 0
        rv *= min(1, rng.uniform(0.6, 1.3))
    areas = Areas(areas.cavity * kept[:, None], areas.disc * kept[:, None], rv * kept, areas.towards_rv)
    curves = measure_areas(areas, heart.spacing)
    if rng.random() < 0.5:
        return curves[[0, -1]]
    beat = contraction(int(rng.integers(*CINE_FRAMES)), heart.patient.systole).clip(0) ** rng.uniform(0.6, 1.3)
    cine = np.column_stack([np.interp(beat, heart.squeeze, curve) for curve in curves.T])
    return np.asarray(cine * rng.lognormal(0, 0.015, cine.shape))


def as_recorded(patient: PhantomPatient, rng: np.random.Generator) -> Covariates:
    """Some are unknown, and age is drawn anew, so that the network takes it for no sign of a condition."""
    known = rng.random(3) > UNKNOWN_SHARE
    own = patient.covariates
    return Covariates(
        age=rng.uniform(18, 88) if known[0] else None,
        sex=own.sex if known[1] else None,
        height_cm=own.height_cm if known[2] else None,
        weight_kg=own.weight_kg if known[2] else None,
    )


def _with_radii(areas: Areas, inner: Floats, outer: Floats) -> Areas:
    inner = inner.clip(min=0)
    cavity, disc = (np.pi * radius**2 / SECTORS for radius in (inner, np.maximum(inner, outer)))
    return areas._replace(cavity=cavity, disc=disc)


def draw_signs(seed: int, index: int, segmenter: Segmenter, *, cine: bool) -> list[Floats]:
    """Of a pair, or of a cine and of its two extreme phases. Empty if the segmenter finds no heart."""
    rng = np.random.default_rng([seed, index, 2])
    scanner = replace(draw_any_scanner(seed, index, pixel_mm=1.6, field_mm=190), variety=rng.uniform(0.5, 1))
    patient = (draw_any_heart if index % 2 else draw_patient)(seed, index)
    source = PhantomSource(patient, scanner)
    squeeze = contraction(int(rng.integers(*CINE_FRAMES)), patient.systole) if cine else np.array([0, 1], np.float32)
    images, masks = source.render(squeeze)
    if cine:
        # Scanners share data between neighbouring frames.
        images = ndimage.gaussian_filter1d(images, rng.uniform(0.01, 0.06) * len(images), axis=0, mode="wrap")
    if rng.random() < CROPPED_SHARE:
        images = _cropped(images, masks[0], scanner.pixel_mm, rng)
    spacing = replace(source.spacing, slices=source.spacing.slices[: images.shape[1]])
    try:
        analysis = analyse(Study(images, spacing), segmenter)
    except DataError:
        return []
    return [analysis.signs, analysis.pair_signs] if cine else [analysis.signs]


def _cropped(images: Images, mask: Masks, pixel_mm: float, rng: np.random.Generator) -> Images:
    """Without the slices at the heart's ends, and in a field of view that may cut the RV."""
    outlined = np.flatnonzero(mask.any(axis=(1, 2)))
    spare = min(3, len(outlined) // 3)
    images = images[:, outlined[0] + rng.integers(spare + 1) : outlined[-1] + 1 - rng.integers(spare + 1)]
    rows, columns = window_around(mask.max(axis=0) >= Structure.MYOCARDIUM)
    top, bottom, left, right = (rng.uniform(0, 50, 4) / pixel_mm).astype(int)
    return images[
        ..., max(rows.start - top, 0) : rows.stop + bottom, max(columns.start - left, 0) : columns.stop + right
    ]
