"""4D NIfTI cines and their masks."""

import gzip
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from flwr_cardio.data.study import MIN_FRAMES, Masks, Spacing, Structure, Study, check_voxel_count
from flwr_cardio.errors import DataError
from flwr_cardio.files import digest_files, write_atomically

SUFFIX = re.compile(r"\.nii(\.gz)?$", re.IGNORECASE)
MM_PER_UNIT = {"meter": 1000.0, "mm": 1.0, "micron": 0.001, "unknown": 1.0}
# Cine slices are 5 to 10 mm deep and pixels 1 to 2 mm wide, so the slice axis stands out by more than this ratio.
THICK_SLICE_RATIO = 1.5


@dataclass(frozen=True)
class NiftiSource:
    path: Path
    mask_paths: tuple[tuple[int, Path], ...] = ()
    """Frame, from 0, and the file with its contours."""

    def fingerprint(self) -> str:
        frames = [frame for frame, _ in self.mask_paths]
        return digest_files([self.path, *(path for _, path in self.mask_paths)], salt=repr(frames))

    def read(self) -> Study:
        image = open_cine(self.path)
        mm = MM_PER_UNIT[image.header.get_xyzt_units()[0]]
        sizes = [mm * float(size) for size in image.header.get_zooms()[:3]]
        column, row, depth = _find_axes(image.shape[:3], sizes)
        voxels = _read_voxels(image, self.path).reshape(*image.shape[:3], -1)
        masks = {frame: _read_mask(path).transpose(depth, row, column) for frame, path in self.mask_paths}
        return Study(
            images=np.ascontiguousarray(voxels.transpose(3, depth, row, column)),
            spacing=Spacing(sizes[row], sizes[column], (sizes[depth],) * image.shape[depth]),
            masks=masks,
            affine=np.diag([mm, mm, mm, 1.0]) @ image.affine,
            axes=(column, row, depth),
        )


def stem(path: Path) -> str:
    return SUFFIX.sub("", path.name)


def open_cine(path: Path) -> nibabel.Nifti1Image:
    """Read the header alone, and check that it describes a cine."""
    image = _open(path)
    # Some converters put time on the fifth axis and leave the fourth at length 1.
    frames = [length for length in image.shape[3:] if length > 1]
    if len(frames) != 1 or frames[0] < MIN_FRAMES:
        raise DataError(
            f"{path.name} has shape {' x '.join(map(str, image.shape))}, so it is not a cine. Give the 4D image: "
            f"three axes of space and at least {MIN_FRAMES} frames over a heartbeat."
        )
    return image


def write_masks(path: Path, masks: Masks, study: Study) -> None:
    """Save (frame, slice, row, column) masks on the study's own grid, in its source's axis order."""
    volume = masks.transpose(3, 2, 1, 0).transpose(*np.argsort(study.axes), 3)
    affine = study.affine
    if affine is None:
        affine = np.diag([study.spacing.column, study.spacing.row, float(np.median(study.spacing.slices)), 1.0])
    image = nibabel.Nifti1Image(volume, affine)
    image.header.set_xyzt_units("mm")
    write_atomically(path, gzip.compress(image.to_bytes(), compresslevel=1, mtime=0))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ImageFileError, HeaderDataError, OSError, EOFError, ValueError, TypeError, zlib.error) as error:
        raise DataError(f"{path.name} is damaged or is not NIfTI ({error}). Copy or export it again.") from error


def _open(path: Path) -> nibabel.Nifti1Image:
    with _reading(path):
        image = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Image):
        raise DataError(f"{path.name} is not a NIfTI image. Export it again.")
    check_voxel_count(math.prod(image.shape))
    return image


def _read_voxels(image: nibabel.Nifti1Image, path: Path) -> NDArray[np.float32]:
    with _reading(path):
        return np.asarray(image.dataobj, dtype=np.float32)


def _read_mask(path: Path) -> Masks:
    values = _read_voxels(_open(path), path)
    if values.ndim < 3 or math.prod(values.shape[3:]) != 1 or not np.isin(values, list(Structure)).all():
        raise DataError(f"{path.name} is not a 3D mask of 0, 1 (RV), 2 (myocardium) and 3 (LV). Save it as one.")
    return values.reshape(values.shape[:3]).astype(np.uint8)


def _find_axes(shape: tuple[int, ...], sizes: list[float]) -> tuple[int, int, int]:
    """The file's column, row and slice axes."""
    thick_slices = max(sizes) > THICK_SLICE_RATIO * float(np.median(sizes))
    depth = int(np.argmax(sizes) if thick_slices else np.argmin(shape))
    column, row = (axis for axis in range(3) if axis != depth)
    return column, row, depth
