"""Finding the brain in a volume, by fitting the ICBM 152 brain to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import permutations, product

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from numpy.typing import NDArray
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation
from skimage.filters import threshold_otsu

from flwr_cardio.errors import CardioError, DataError

Floats = NDArray[np.floating]

NOT_A_HEAD = "Give a 3D MRI of a whole head; a chest has no face to remove."
# In mm, in the atlas's space.
CENTRE = np.array([0.0, -20.0, 10.0])
CENTRE_BELOW_SCALP = 75.0
SHELL = 5.0
TISSUES = 8
# The atlas is about a tenth larger than an adult's brain.
USUAL_SCALE, SCALES = 0.92, (0.65, 1.2)
MIN_EXTENT_MM, MAX_VOXEL_MM = 100, 6
MIN_FIT, MIN_IN_VIEW = 0.3, 0.8
# Of each pass: blur, points, shells around the brain, and how many of the best poses go into it. The first reaches out
# to the air, so that the scalp's edge cannot pass for the brain's.
PASSES = ((4.0, 1600, 5, 24), (2.5, 4000, 2, 3), (1.2, 16000, 1, 1))
FIRST_STEP_MM = 8.0
# A step of 1 in any parameter moves the brain's surface by about 1 mm.
RADIUS_MM = 70.0


@dataclass(frozen=True)
class Volume:
    voxels: Floats
    affine: Floats
    """Voxel index to mm."""

    def at(self, points: Floats, outside: float = np.nan) -> Floats:
        """Interpolated at (..., 3) mm."""
        indices = np.moveaxis(apply_affine(np.linalg.inv(self.affine), points), -1, 0)
        return np.asarray(ndimage.map_coordinates(self.voxels, indices, order=1, cval=outside))

    def blurred(self, mm: float) -> "Volume":
        """And thinned out as far as the blur allows."""
        sizes = voxel_sizes(self.affine)
        steps, voxels = np.maximum(mm // sizes, 1).astype(int), self.voxels
        for axis, (size, step) in enumerate(zip(sizes, steps, strict=True)):
            voxels = ndimage.gaussian_filter1d(voxels, mm / size, axis).take(range(0, voxels.shape[axis], step), axis)
        return Volume(voxels, self.affine @ np.diag([*steps, 1]))


@dataclass(frozen=True)
class Fit:
    to_world: Floats
    """From the atlas's mm to the volume's."""
    quality: float
    """The share of the variance inside the brain that the atlas's tissues explain, in any contrast."""


@cache
def atlas() -> tuple[Volume, Volume]:
    """The brain's T1 picture, and the distance in mm from the brain."""
    try:
        from nilearn.datasets import load_mni152_template
    except ModuleNotFoundError as error:
        raise CardioError("Defacing needs a brain atlas. Run: pip install 'flwr-cardio[deface]'") from error
    image = load_mni152_template()
    picture = Volume(image.get_fdata(dtype=np.float32), image.affine)
    coarse = picture.blurred(2)
    brain = ndimage.binary_fill_holes(picture.voxels[::2, ::2, ::2] > 0)
    return picture, Volume(ndimage.distance_transform_edt(~brain, 2), coarse.affine)


def find_brain(head: Volume) -> Fit:
    """Tries every way up, since headers are often wrong about it. The atlas is symmetric, so mirrors need no try."""
    sizes = voxel_sizes(head.affine)
    if min(sizes * head.voxels.shape) < MIN_EXTENT_MM or max(sizes) > MAX_VOXEL_MM or not np.ptp(head.voxels):
        raise DataError(f"The volume is blank, too small or too thickly sliced to show a head. {NOT_A_HEAD}")
    poses: list[Floats] = []
    for blur, count, shells, kept in PASSES:
        blurred, (points, tissues) = head.blurred(blur), _samples(blur, count, shells)
        first = not poses
        fits = [_refine(pose, blurred, points, tissues, rigid=first) for pose in poses[:kept] or _upright(blurred)]
        poses = [pose for _, pose in sorted(fits, key=lambda fit: -fit[0])]
    values = blurred.at(apply_affine(poses[0], points))[tissues < TISSUES]
    quality = _explained(values, tissues[tissues < TISSUES])
    if quality < MIN_FIT or np.isfinite(values).mean() < MIN_IN_VIEW:
        raise DataError(f"No whole brain was found in the volume (fit {quality:.2f}). {NOT_A_HEAD}")
    return Fit(poses[0], quality)


def _samples(blur: float, count: int, shells: int) -> tuple[Floats, NDArray[np.intp]]:
    """Points of the atlas with their kind: a level of brightness, or after those a shell around the brain."""
    picture, distance = atlas()
    near = np.argwhere(distance.voxels <= shells * SHELL)
    chosen = near[np.random.default_rng(0).choice(len(near), count, replace=False)]
    points, shell = apply_affine(distance.affine, chosen), np.ceil(distance.voxels[tuple(chosen.T)] / SHELL).astype(int)
    inside = shell == 0
    brightness = picture.blurred(blur).at(points, 0)
    levels = np.quantile(brightness[inside], np.arange(1, TISSUES) / TISSUES)
    return points, np.where(inside, np.searchsorted(levels, brightness), TISSUES - 1 + shell)


def _upright(head: Volume) -> Iterator[Floats]:
    """For each way that the voxel axes could lie, the brain placed under the top of the head."""
    body = ndimage.binary_opening(head.voxels > threshold_otsu(head.voxels.ravel()) / 2 + head.voxels.min() / 2)
    tissue = apply_affine(head.affine, np.argwhere(body if body.any() else np.ones_like(body)))
    left, _, right = np.linalg.svd(head.affine[:3, :3] / voxel_sizes(head.affine))
    directions = (left @ right).T
    for (front, top, _), (forwards, upwards) in product(permutations(range(3)), product((1, -1), repeat=2)):
        ahead, up = forwards * directions[front], upwards * directions[top]
        heights = tissue @ up
        level = np.quantile(heights, 0.999) - CENTRE_BELOW_SCALP
        middle = tissue[heights >= level].mean(axis=0)
        pose = np.eye(4)
        pose[:3, :3] = USUAL_SCALE * np.column_stack([np.cross(ahead, up), ahead, up])
        pose[:3, 3] = middle + (level - middle @ up) * up - pose[:3, :3] @ CENTRE
        yield pose


def _refine(
    pose: Floats, head: Volume, points: Floats, tissues: NDArray[np.intp], *, rigid: bool
) -> tuple[float, Floats]:
    def moved(steps: Floats) -> Floats:
        """Shift, turn, and either one scale or three with shears."""
        turn, *shape = np.split(steps[3:] / RADIUS_MM, [3, 6])
        linear = np.diag(np.broadcast_to(np.exp(shape[0]), 3))
        linear[np.triu_indices(3, 1)] = shape[1] if len(shape[1]) else 0
        change = np.eye(4)
        change[:3, :3] = Rotation.from_rotvec(turn).as_matrix() @ linear
        change[:3, 3] = steps[:3] + CENTRE - change[:3, :3] @ CENTRE
        return pose @ change

    def cost(steps: Floats) -> float:
        to_world = moved(steps)
        scales = np.linalg.svdvals(to_world[:3, :3])
        misshapen = max(scales[0] - SCALES[1], SCALES[0] - scales[-1], 0)
        values = head.at(apply_affine(to_world, points))
        explained = _explained(values, tissues) + _explained(values[inside], tissues[inside])
        return float(10 * misshapen - explained * np.isfinite(values[inside]).mean())

    inside = tissues < TISSUES
    size = 7 if rigid else 12
    simplex = np.vstack([np.zeros(size), np.eye(size) * (FIRST_STEP_MM if rigid else FIRST_STEP_MM / 3)])
    options = {
        "initial_simplex": simplex,
        "maxfev": 200 if rigid else 700,
        "xatol": 0.1,
        "fatol": 1e-4,
        "adaptive": True,
    }
    best = optimize.minimize(cost, simplex[0], method="Nelder-Mead", options=options)
    return -best.fun, moved(best.x)


def _explained(values: Floats, tissues: NDArray[np.intp]) -> float:
    """The correlation ratio."""
    seen = np.isfinite(values)
    if not seen.any():
        return 0.0
    values, tissues = values[seen] - values[seen].mean(), tissues[seen]
    between = (np.bincount(tissues, values) ** 2 / np.bincount(tissues).clip(min=1)).sum()
    return float(between / (values @ values or 1))
