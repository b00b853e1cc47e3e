"""Studies and contours that are wrong on purpose, to test the distribution check and quality control."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from flwr_cardio.data.study import Masks, Spacing, Structure, Study
from flwr_cardio.imaging.localise import locate_heart
from flwr_cardio.imaging.segments import find_anatomy

Random = np.random.Generator
EDIT_MM = 10


@dataclass(frozen=True, eq=False)
class InMemory:
    """A case's source, for a study that no file holds."""

    study: Study

    def fingerprint(self) -> str:
        return hashlib.sha256(self.study.images.tobytes()).hexdigest()

    def read(self) -> Study:
        return self.study


def only_noise(study: Study, random: Random) -> Study:
    return replace(study, images=random.normal(100, 30, study.images.shape).astype(np.float32))


def drowned_in_noise(study: Study, random: Random) -> Study:
    """As strong as the image's own contrast."""
    noise = random.normal(0, study.images.std(), study.images.shape)
    return replace(study, images=(study.images + noise).astype(np.float32))


def shuffled_frames(study: Study, random: Random) -> Study:
    return replace(study, images=random.permutation(study.images))


def motionless(study: Study, random: Random) -> Study:
    """One frame throughout, with a little fresh noise in each."""
    noise = random.normal(0, 0.05 * study.images.std(), study.images.shape)
    return replace(study, images=(study.images[:1] + noise).astype(np.float32))


def cut_along_the_axis(study: Study, random: Random) -> Study:
    """A stack of long-axis planes, interpolated from the short-axis ones."""
    depth, slices = np.mean(study.spacing.slices), study.images.shape[1]
    rows = locate_heart(study)[0] + (np.arange(slices) - slices / 2) * depth / study.spacing.row
    planes = study.images[:, :, rows.round().astype(int).clip(0, study.images.shape[2] - 1)].swapaxes(1, 2)
    images = ndimage.zoom(planes, (1, 1, depth / study.spacing.row, 1), order=1)
    return Study(np.pad(images, ((0, 0), (0, 0), (20, 20), (0, 0))), study.spacing)


def stacked(long_axis: Study) -> Callable[[Study, Random], Study]:
    """A real long-axis cine, turned and repeated into a stack, since a single slice is referred for that alone."""

    def fault(study: Study, random: Random) -> Study:
        turned = ndimage.rotate(long_axis.images[:, :1], random.uniform(0, 360), (2, 3), reshape=False, order=1)
        images = np.concatenate([np.roll(turned, shift, axis=3) for shift in range(len(study.spacing.slices))], axis=1)
        return Study(images, replace(long_axis.spacing, slices=study.spacing.slices))

    return fault


def shifted(mask: Masks, spacing: Spacing, random: Random) -> Masks:
    angle = random.uniform(0, 2 * np.pi)
    pixels = EDIT_MM * np.array([0, np.sin(angle) / spacing.row, np.cos(angle) / spacing.column])
    return ndimage.shift(mask, pixels, order=0)


def ventricles_swapped(mask: Masks, spacing: Spacing, random: Random) -> Masks:
    return np.array([0, Structure.LV, Structure.MYOCARDIUM, Structure.RV], np.uint8)[mask]


def cavity_halved(mask: Masks, spacing: Spacing, random: Random) -> Masks:
    """In area: the wall's inner contour is drawn too far in."""
    depth = np.array([ndimage.distance_transform_edt(plane == Structure.LV) for plane in mask])
    rim = (depth > 0) & (depth < 0.3 * depth.max(axis=(1, 2), keepdims=True))
    return np.where(rim, Structure.MYOCARDIUM, mask).astype(np.uint8)


def half_erased(mask: Masks, spacing: Spacing, random: Random) -> Masks:
    middle = np.nonzero(mask == Structure.LV)[1].mean()
    return np.where(np.arange(mask.shape[1])[:, None] < middle, mask, 0).astype(np.uint8)


def scribbled(mask: Masks, spacing: Spacing, random: Random) -> Masks:
    """Blots of cavity on a tenth of the heart's surroundings."""
    field = ndimage.gaussian_filter(random.normal(size=mask.shape), (0, 3, 3))
    near = ndimage.maximum_filter(mask > 0, (1, 15, 15))
    return np.where(near & (field > np.quantile(field, 0.9)), Structure.LV, mask).astype(np.uint8)


IMAGE_FAULTS = (only_noise, drowned_in_noise, shuffled_frames, motionless, cut_along_the_axis)
MASK_FAULTS = (shifted, ventricles_swapped, cavity_halved, half_erased, scribbled)


class Heart(NamedTuple):
    """A study and the masks of its every frame. Each fault below changes both alike."""

    study: Study
    masks: Masks

    def changed(self, change: Callable[[np.ndarray], np.ndarray], **fields: object) -> "Heart":
        return Heart(replace(self.study, images=change(self.study.images), masks={}, **fields), change(self.masks))

    def with_slices(self, order: np.ndarray) -> "Heart":
        spacing = replace(self.study.spacing, slices=tuple(np.take(self.study.spacing.slices, order)))
        return self.changed(lambda array: array[:, order], spacing=spacing)

    def with_frames(self, order: np.ndarray) -> "Heart":
        """Counted from end-diastole."""
        return self.changed(lambda array: array[(self.diastole + order) % len(array)])

    def with_contours(self, masks: Masks) -> "Heart":
        """As if a user had given them."""
        return Heart(replace(self.study, masks=dict(enumerate(masks))), masks)

    def scaled(self, factor: float) -> "Heart":
        spacing = self.study.spacing
        return self.changed(np.asarray, spacing=Spacing(factor * spacing.row, factor * spacing.column, spacing.slices))

    @property
    def volumes(self) -> np.ndarray:
        return np.count_nonzero(self.masks == Structure.LV, axis=(1, 2, 3))

    @property
    def diastole(self) -> int:
        return int(self.volumes.argmax())

    @property
    def lv(self) -> np.ndarray:
        """The slices with a cavity at end-diastole, from base to apex."""
        cavity = (self.masks[self.diastole] == Structure.LV).any(axis=(1, 2))
        return np.array([index for index in find_anatomy(self.study, self.masks).slices if cavity[index]])

    @property
    def centre(self) -> np.ndarray:
        """The LV's row and column."""
        return np.argwhere(self.masks == Structure.LV)[:, 2:].mean(axis=0).astype(int)

    def between(self, base: float, apex: float) -> "Heart":
        """Only the slices between these shares of the LV's length. At 0 or 1, those beyond that end stay."""
        lv, everything = self.lv, np.arange(self.masks.shape[1])
        along = (everything - lv[0]) * np.sign(lv[-1] - lv[0])
        first, last = round(base * len(lv)) if base else -np.inf, round(apex * len(lv)) if apex < 1 else np.inf
        return self.with_slices(everything[(first <= along) & (along < last)])


def without_base(heart: Heart, random: Random) -> Heart:
    return heart.between(0.3, 1)


def without_apex(heart: Heart, random: Random) -> Heart:
    return heart.between(0, 0.7)


def basal_half(heart: Heart, random: Random) -> Heart:
    return heart.between(0, 0.5)


def apical_half(heart: Heart, random: Random) -> Heart:
    return heart.between(0.5, 1)


def blank_slice(heart: Heart, random: Random) -> Heart:
    kept = np.arange(heart.masks.shape[1]) != random.choice(heart.lv[1:-1])
    return heart.changed(lambda array: array * kept[:, None, None])


def cut_by_the_edge(heart: Heart, random: Random) -> Heart:
    """A quarter of the heart's width, on any side."""
    axis, side = random.integers(2, 4), random.integers(2)
    start, end = np.nonzero(heart.masks)[axis].min(), np.nonzero(heart.masks)[axis].max()
    kept = (
        np.arange(end - (end - start) // 4) if side else np.arange(start + (end - start) // 4, heart.masks.shape[axis])
    )
    return heart.changed(lambda array: array.take(kept, axis))


def repeated_slice(heart: Heart, random: Random) -> Heart:
    """With fresh noise, as if it were scanned twice."""
    study, masks = heart.with_slices(np.sort([*range(heart.masks.shape[1]), random.choice(heart.lv[1:-1])]))
    noise = random.normal(0, 0.03 * study.images.std(), study.images.shape).astype(np.float32)
    return Heart(replace(study, images=study.images + noise), masks)


def shuffled_slices(heart: Heart, random: Random) -> Heart:
    order = np.arange(heart.masks.shape[1])
    while abs(np.diff(order)).max() == 1:
        order = random.permutation(order)
    return heart.with_slices(order)


def two_slices_exchanged(heart: Heart, random: Random) -> Heart:
    """Any two of the LV's that are not adjacent."""
    first = random.integers(len(heart.lv) - 2)
    order, pair = np.arange(heart.masks.shape[1]), heart.lv[[first, random.integers(first + 2, len(heart.lv))]]
    order[pair] = pair[::-1]
    return heart.with_slices(order)


def neighbours_exchanged(heart: Heart, random: Random) -> Heart:
    first = random.integers(1, len(heart.lv) - 2)
    order, pair = np.arange(heart.masks.shape[1]), heart.lv[first : first + 2]
    order[pair] = pair[::-1]
    return heart.with_slices(order)


def one_slice_out_of_step(heart: Heart, random: Random) -> Heart:
    return _out_of_step(heart, heart.lv[len(heart.lv) // 2 :][:1], random)


def alternate_slices_out_of_step(heart: Heart, random: Random) -> Heart:
    return _out_of_step(heart, heart.lv[1::2], random)


def _out_of_step(heart: Heart, slices: np.ndarray, random: Random) -> Heart:
    """By a quarter to a half of the beat. In a pair, the phases change places."""
    shift = max(1, round(random.uniform(0.25, 0.5) * len(heart.masks)))
    late = np.isin(np.arange(heart.masks.shape[1]), slices)[:, None, None]
    return heart.changed(lambda array: np.where(late, np.roll(array, shift, axis=0), array))


def a_third_of_the_beat(heart: Heart, random: Random) -> Heart:
    return heart.with_frames(np.arange(len(heart.masks) // 3))


def half_of_the_beat(heart: Heart, random: Random) -> Heart:
    return heart.with_frames(np.arange(len(heart.masks) // 2))


def two_thirds_of_the_beat(heart: Heart, random: Random) -> Heart:
    return heart.with_frames(np.arange(2 * len(heart.masks) // 3))


def middle_of_the_beat(heart: Heart, random: Random) -> Heart:
    return heart.with_frames(len(heart.masks) // 6 + np.arange(len(heart.masks) // 2))


def one_and_a_half_beats(heart: Heart, random: Random) -> Heart:
    return heart.with_frames(np.arange(3 * len(heart.masks) // 2))


def two_beats(heart: Heart, random: Random) -> Heart:
    return heart.with_frames(np.arange(2 * len(heart.masks)))


def misplaced_frame(heart: Heart, random: Random) -> Heart:
    """End-diastole again, just after end-systole."""
    order = np.arange(len(heart.masks))
    order[(heart.volumes.argmin() - heart.diastole + 1) % len(order)] = 0
    return heart.with_frames(order)


def no_contraction(heart: Heart, random: Random) -> Heart:
    return heart.with_frames(np.zeros(len(heart.masks), int))


def pixels_too_small(heart: Heart, random: Random) -> Heart:
    return heart.scaled(0.4)


def pixels_too_large(heart: Heart, random: Random) -> Heart:
    return heart.scaled(2.2)


def two_hearts(heart: Heart, random: Random) -> Heart:
    """Side by side in the image."""
    return heart.changed(lambda array: np.concatenate([array, array], axis=3))


def second_lv_drawn(heart: Heart, random: Random) -> Heart:
    left = np.where(heart.masks >= Structure.MYOCARDIUM, heart.masks, 0)
    copy = np.roll(left, np.ptp(np.nonzero(left)[3]) + 2, axis=3)
    return heart.with_contours(np.where(heart.masks > 0, heart.masks, copy))


def wall_erased(heart: Heart, random: Random) -> Heart:
    """From the contours, over a quarter of the ring."""
    return heart.with_contours(np.where(_quarter_of_wall(heart, random), 0, heart.masks).astype(np.uint8))


def wall_painted_over(heart: Heart, random: Random) -> Heart:
    """In the images, where a quarter of the ring becomes as bright as blood."""
    gap = ndimage.maximum_filter(_quarter_of_wall(heart, random), (1, 1, 5, 5))
    images = heart.study.images.copy()
    for index in heart.lv:
        images[:, index][gap[:, index]] = np.median(images[:, index][heart.masks[:, index] == Structure.LV])
    return Heart(replace(heart.study, images=images, masks={}), heart.masks)


def _quarter_of_wall(heart: Heart, random: Random) -> np.ndarray:
    rows, columns = np.indices(heart.masks.shape[2:]) - heart.centre[:, None, None]
    angles = np.angle((columns + 1j * rows) * np.exp(2j * np.pi * random.random()))
    return (heart.masks == Structure.MYOCARDIUM) & (abs(angles) < np.pi / 4)


def wall_drawn_as_a_line(heart: Heart, random: Random) -> Heart:
    """The cavity takes in all of the wall but its outermost pixels."""
    inside = ndimage.binary_erosion(
        heart.masks >= Structure.MYOCARDIUM, np.array([[[[0, 1, 0], [1, 1, 1], [0, 1, 0]]]])
    )
    return heart.with_contours(np.where(inside, Structure.LV, heart.masks).astype(np.uint8))


def rv_drawn_in_one_slice(heart: Heart, random: Random) -> Heart:
    elsewhere = (np.arange(heart.masks.shape[1]) != heart.lv[len(heart.lv) // 2])[:, None, None]
    return heart.with_contours(heart.masks * ~(elsewhere & (heart.masks == Structure.RV)))


Fault = Callable[[Heart, Random], Heart]
QUALITY_FAULTS: dict[Fault, str] = {
    without_base: "missing_base",
    without_apex: "missing_apex",
    basal_half: "missing_apex",
    apical_half: "missing_base",
    blank_slice: "empty_slice",
    cut_by_the_edge: "cut_by_edge",
    repeated_slice: "repeated_slices",
    shuffled_slices: "slices_out_of_order",
    two_slices_exchanged: "slices_out_of_order",
    neighbours_exchanged: "slices_out_of_order",
    one_slice_out_of_step: "slices_out_of_step",
    alternate_slices_out_of_step: "slices_out_of_step",
    a_third_of_the_beat: "partial_beat",
    half_of_the_beat: "partial_beat",
    two_thirds_of_the_beat: "short_beat",
    middle_of_the_beat: "short_beat",
    one_and_a_half_beats: "several_beats",
    two_beats: "several_beats",
    misplaced_frame: "volume_jump",
    no_contraction: "impossible_lvef",
    pixels_too_small: "impossible_size",
    pixels_too_large: "impossible_size",
    two_hearts: "two_lvs",
    second_lv_drawn: "two_lvs",
    wall_erased: "broken_ring",
    wall_painted_over: "broken_ring",
    wall_drawn_as_a_line: "impossible_mass",
    rv_drawn_in_one_slice: "unequal_stroke_volumes",
}
"""Each with the code of the problem that names it best."""
CINE_FAULTS = (
    a_third_of_the_beat,
    half_of_the_beat,
    two_thirds_of_the_beat,
    middle_of_the_beat,
    one_and_a_half_beats,
    two_beats,
    misplaced_frame,
)
"""A pair cannot have these."""
