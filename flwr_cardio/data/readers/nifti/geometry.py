"""The size and place of a NIfTI file's voxels. A header states the size twice, as pixdim and in the sform."""

from dataclasses import dataclass
from itertools import product

import nibabel
import numpy as np
from nibabel import orientations
from numpy.typing import NDArray

from flwr_cardio.data.readers.options import GIVE_SPACING, VoxelSize
from flwr_cardio.errors import DataError

Affine = NDArray[np.float64]

# Metres and microns.
MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}
# Cine slices are 5 to 10 mm deep and pixels 1 to 2 mm wide, so the slice axis stands out by more than this ratio.
THICK_SLICE_RATIO = 1.5
# A file saved without its spacing claims 1 mm, and fewer slices of that depth than this cannot hold a heart.
MIN_MILLIMETRE_SLICES = 40
# As a share. People round the sizes that they type.
SAME_SIZE = 0.02


@dataclass(frozen=True, eq=False)
class Geometry:
    axes: tuple[int, int, int]
    """The file's column, row and slice axes."""
    size: VoxelSize
    affine: Affine
    """Scaled to that size."""
    from_user: bool
    """Whether the size is the one that the user gave."""

    @classmethod
    def of(cls, image: nibabel.Nifti1Image, name: str, given: VoxelSize | None) -> "Geometry":
        pixdim, sform = _stated_sizes(image)
        sizes = _sizes(image)
        column, row, depth = axes = find_axes(image)
        unit = _is_unit(sizes)
        # A writer that knows no spacing leaves 1, so pixels of 1 mm count only if a real sform says so too.
        real_sform = bool(image.header["sform_code"]) and not _is_unit(sform).all()
        vouched = real_sform or is_oblique(image.affine) or unit.all()
        too_thin = unit[depth] and image.shape[depth] < MIN_MILLIMETRE_SLICES
        clash = ~_is_unit(pixdim) & ~_is_unit(sform) & ~np.isclose(pixdim, sform, rtol=SAME_SIZE)
        from_user = given is not None and bool(unit.any() or clash.any())
        if given is not None and from_user:
            sizes[[row, column, depth]] = given
        elif clash.any():
            raise DataError(
                f"{name} states two voxel sizes, {in_mm(pixdim)} as pixdim and {in_mm(sform)} in its sform. "
                f"{GIVE_SPACING}"
            )
        elif too_thin or (unit[[row, column]].any() and not vouched):
            raise DataError(f"{name} was saved without its spacing, as voxels of {in_mm(sizes)}. {GIVE_SPACING}")
        size = float(sizes[row]), float(sizes[column]), float(sizes[depth])
        return cls(axes, size, _scaled(affine_mm(image), sizes), from_user)


def in_mm(sizes: NDArray[np.float64] | tuple[float, ...]) -> str:
    return " x ".join(f"{size:.3g}" for size in sizes) + " mm"


def find_axes(image: nibabel.Nifti1Image) -> tuple[int, int, int]:
    """The file's column, row and slice axes."""
    sizes, shape = _sizes(image), (*image.shape, 1, 1)[:3]
    thick_slices = sizes.max() > THICK_SLICE_RATIO * np.median(sizes)
    depth = int(np.argmax(sizes) if thick_slices else np.argmin(shape))
    column, row = (axis for axis in range(3) if axis != depth)
    return column, row, depth


def affine_mm(image: nibabel.Nifti1Image) -> Affine:
    return np.asarray(np.diag([*[_mm_per_unit(image)] * 3, 1.0]) @ image.affine)


def sized_affine(image: nibabel.Nifti1Image) -> Affine:
    return _scaled(affine_mm(image), _sizes(image))


def is_oblique(affine: Affine) -> bool:
    return bool(np.count_nonzero(affine[:3, :3].round(3)) > 3)


def without_shear(affine: Affine, axes: tuple[int, int, int]) -> Affine:
    """The nearest affine whose axes are at right angles, as ITK demands. The slices keep their plane."""
    directions, lengths = np.linalg.qr(affine[:3, axes])
    upright = affine.copy()
    upright[:3, axes] = directions * lengths.diagonal()
    return affine if np.allclose(upright, affine, rtol=0, atol=1e-6) else upright


def turn(
    values: NDArray[np.float32], affine: Affine, target: Affine, shape: tuple[int, ...]
) -> NDArray[np.float32] | None:
    """The values in the target's axis order, if swaps and flips put every voxel within half a voxel of its place."""
    to_target = np.linalg.pinv(target) @ affine
    swaps = orientations.io_orientation(to_target) if np.isfinite(to_target).all() else np.full((3, 2), np.nan)
    if np.isnan(swaps).any():
        return None
    turned = np.asarray(orientations.apply_orientation(values, swaps))
    corners = np.array([(*corner, 1) for corner in product(*((0, length - 1) for length in shape))]).T
    error = to_target @ orientations.inv_ornt_aff(swaps, values.shape[:3]) @ corners - corners
    return turned if turned.shape[:3] == shape and np.abs(error).max() < 0.5 else None


def _mm_per_unit(image: nibabel.Nifti1Image) -> float:
    return MM_PER_UNIT_CODE.get(int(image.header["xyzt_units"]) % 8, 1.0)


def _stated_sizes(image: nibabel.Nifti1Image) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """By pixdim and by the affine, in mm, with 1 for a size that is missing."""
    stated = np.array([image.header["pixdim"][1:4], np.linalg.norm(image.affine[:3, :3], axis=0)], np.float64)
    missing = _is_unit(stated) | ~(np.isfinite(stated) & (stated > 0))
    pixdim, sform = np.where(missing, 1.0, stated * _mm_per_unit(image))
    return pixdim, sform


def _sizes(image: nibabel.Nifti1Image) -> NDArray[np.float64]:
    pixdim, sform = _stated_sizes(image)
    return np.where(_is_unit(pixdim), sform, pixdim)


def _is_unit(sizes: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.isclose(sizes, 1, rtol=0, atol=1e-4)


def _scaled(affine: Affine, sizes: NDArray[np.float64]) -> Affine:
    lengths = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.linalg.det(affine[:3, :3]):
        return np.diag([*sizes, 1.0])
    if np.allclose(lengths, sizes, rtol=1e-5):
        return affine
    return np.asarray(affine @ np.diag([*sizes / lengths, 1.0]))
