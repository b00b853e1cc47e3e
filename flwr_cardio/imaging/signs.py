"""Signs that a study and its contours are of the usual kind. The distribution check learns their joint density.

None depends on the scanner's intensity range, on orientation, or on another patient.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.data.study import Images, Masks, Spacing, Structure, Study
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.function import cardiac_function
from flwr_cardio.imaging.measures import MEASURES, Floats, ratio

Region = NDArray[np.bool_]

# Motion is judged on blocks of this size, which averages the scanner's noise away.
BLOCK_MM = 5.0


class Sign(NamedTuple):
    mean: float
    deviation: float
    """Both are rough. The deviation sets a floor to the cohort's own."""
    meaning: str


SIGNS = {
    "disorder": Sign(0.12, 0.06, "the order of the frames"),
    "motion": Sign(-1.1, 0.3, "the amount of motion"),
    "jitter": Sign(-3.1, 0.6, "the smoothness of the volume curve"),
    "changing mass": Sign(-1.6, 0.4, "the change of the muscle's mass over the beat"),
    "dark cavity": Sign(0.3, 0.12, "the fit of the LV contour to the blood"),
    "bright wall": Sign(0.06, 0.05, "the fit of the wall's contours to the muscle"),
    "dark RV": Sign(0.35, 0.15, "the fit of the RV contour to the blood"),
    "sudden misfit": Sign(0.02, 0.02, "the fit of one frame's contours beside the others'"),
    "open wall": Sign(0.02, 0.04, "gaps in the wall"),
    "ragged cavity": Sign(0.03, 0.04, "the shape of the LV cavity"),
    "ragged heart": Sign(0.03, 0.04, "the shape of the LV's outer contour"),
    "oval": Sign(0.15, 0.08, "the roundness of the LV"),
    "length": Sign(4.2, 0.3, "the length of heart that the slices cover"),
    "taper": Sign(-1.4, 0.5, "the narrowing from base to apex"),
    "crooked": Sign(1.4, 0.4, "the alignment of the slices"),
    "LV volume": Sign(4.9, 0.4, "the LV's size"),
    "RV over LV": Sign(-0.2, 0.6, "the RV's size"),
    "mass over LV": Sign(-0.3, 0.4, "the muscle's mass"),
    "ejection": Sign(0.45, 0.2, "the ejection fraction"),
}
CINE_SIGNS = ("disorder", "motion", "jitter", "sudden misfit")
"""A pair has none of these."""


def study_signs(study: Study, masks: Masks, curves: Floats) -> Floats:
    """In the order of `SIGNS`. Contours count by their worst frame, since an edit may touch only one.

    A pair has NaN for `CINE_SIGNS`.
    """
    # A pixel wider than the heart, so that only the image's own edge hides a border.
    boxes = ndimage.find_objects(ndimage.maximum_filter(masks.max(axis=(0, 1)).clip(max=1), 3))
    if not boxes:
        raise DataError("The contours are empty. Outline the heart, or leave the study to the segmenter.")
    rows, columns = boxes[0]
    images, masks = study.images[..., rows, columns], masks[..., rows, columns]
    values = _motion(images, study.spacing) | _fit(images, masks) | _shape(masks, study.spacing) | _volumes(curves)
    return np.array([np.nan if study.is_pair and name in CINE_SIGNS else values[name] for name in SIGNS])


def _motion(images: Images, spacing: Spacing) -> dict[str, float]:
    rows, columns = (max(1, round(BLOCK_MM / size)) for size in (spacing.row, spacing.column))
    blocks = ndimage.uniform_filter(images, (1, 1, rows, columns))[..., ::rows, ::columns].astype(np.float64)
    change = blocks.var(axis=0).mean()
    return {
        # 1 if each frame is unrelated to the next.
        "disorder": float(ratio(np.square(np.diff(blocks, axis=0)).mean(), 2 * change)),
        "motion": float(np.log(0.01 + np.sqrt(ratio(change, blocks.var())))),
    }


def _fit(images: Images, masks: Masks) -> dict[str, float]:
    """How many pixels of each structure lie on the wrong side of the brightness halfway between blood and muscle."""
    cavity, wall, rv = (masks == each for each in (Structure.LV, Structure.MYOCARDIUM, Structure.RV))
    blood, muscle = (
        ratio((images * region).sum((0, 2, 3), np.float64), region.sum((0, 2, 3))) for region in (cavity, wall)
    )
    judged = (cavity.any((0, 2, 3)) & wall.any((0, 2, 3)))[:, None, None]
    bright = images > ((blood + muscle) / 2)[:, None, None]
    dark_cavity, bright_wall, dark_rv = (
        ratio(_count(region & judged & wrong), _count(region & judged))
        for region, wrong in ((cavity, ~bright), (wall, bright), (rv, ~bright))
    )
    misfit = dark_cavity + bright_wall
    return {
        "dark cavity": dark_cavity.max(),
        "bright wall": bright_wall.max(),
        "dark RV": dark_rv.max(),
        "sudden misfit": (misfit - (np.roll(misfit, 1) + np.roll(misfit, -1)) / 2).max(),
    }


def _shape(masks: Masks, spacing: Spacing) -> dict[str, float]:
    cavity, heart = masks == Structure.LV, masks >= Structure.MYOCARDIUM

    def border_mm(inside: Region, outside: Region) -> Floats:
        down = (inside[..., 1:, :] & outside[..., :-1, :]) | (inside[..., :-1, :] & outside[..., 1:, :])
        across = (inside[..., 1:] & outside[..., :-1]) | (inside[..., :-1] & outside[..., 1:])
        return _count(down) * spacing.column + _count(across) * spacing.row

    def raggedness(region: Region) -> float:
        """0 for discs, whose border along the pixels' edges is 8 radii."""
        radii_mm = np.sqrt(region.sum((2, 3)) * spacing.pixel_area / np.pi).sum(axis=1)
        return float(np.log(ratio(border_mm(region, ~region), 8 * radii_mm).max().clip(min=1)))

    return {
        "open wall": ratio(border_mm(cavity, ~heart), border_mm(cavity, ~cavity)).max(),
        "ragged cavity": raggedness(cavity),
        "ragged heart": raggedness(heart),
        **_stacking(heart, spacing),
    }


def _stacking(heart: Region, spacing: Spacing) -> dict[str, float]:
    """From the moments of the LV in each slice. A position is a complex number in mm."""
    grid = spacing.positions(*heart.shape[2:]).ravel()
    powers = np.column_stack([np.ones_like(grid), grid, grid**2, np.abs(grid) ** 2]).astype(np.complex64)
    sums = (heart.reshape(*heart.shape[:2], -1).astype(np.float32) @ powers.view(np.float32)).view(np.complex64)
    areas = sums[..., 0].real.astype(np.float64)
    centres, squares, norms = (sums[..., power] / areas.clip(min=1) for power in (1, 2, 3))
    ovalness = ratio(np.abs(squares - centres**2), norms.real - np.abs(centres) ** 2)
    pairs = np.minimum(areas[:, 1:], areas[:, :-1])
    sizes = areas.mean(axis=0)
    outlined = sizes > 0
    return {
        "oval": ratio((ovalness * areas).sum(axis=1), areas.sum(axis=1)).max(),
        "length": float(np.log1p(outlined @ np.array(spacing.slices))),
        "taper": float(np.log(0.02 + (sizes[outlined].std() / sizes[outlined].mean() if outlined.any() else 0))),
        "crooked": np.log1p(ratio((np.abs(np.diff(centres)) * pairs).sum(axis=1), pairs.sum(axis=1)).max()),
    }


def _volumes(curves: Floats) -> dict[str, float]:
    function = cardiac_function(curves)
    lv, rv, mass = (curves[:, MEASURES.index(name)] for name in ("lv_volume_ml", "rv_volume_ml", "myocardial_mass_g"))
    bends = lv - (np.roll(lv, 1) + np.roll(lv, -1)) / 2
    size = np.log1p(function.lv.edv_ml)
    return {
        "jitter": float(np.log(0.01 + ratio(np.abs(bends).max(), lv.max()))),
        "changing mass": float(np.log(0.05 + ratio(np.ptp(mass), mass.max()))),
        "LV volume": size,
        "RV over LV": np.log1p(rv[function.end_diastole]) - size,
        "mass over LV": np.log1p(function.mass_g) - size,
        "ejection": (function.lv.ejection_fraction or 0) / 100,
    }


def _count(region: Region) -> Floats:
    """By frame."""
    return np.array([np.count_nonzero(frame) for frame in region], np.float64)
