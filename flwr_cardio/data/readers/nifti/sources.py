"""Studies from NIfTI files: one 4D file, or a file for each phase."""

from dataclasses import dataclass, replace

import numpy as np

from flwr_cardio.data.readers import nifti
from flwr_cardio.data.readers.nifti.extension import CineFacts, file_order
from flwr_cardio.data.readers.nifti.geometry import Geometry
from flwr_cardio.data.readers.nifti.names import Phase
from flwr_cardio.data.readers.options import VoxelSize
from flwr_cardio.data.readers.views import is_base_first
from flwr_cardio.data.study import Images, Spacing, Structure, Study, check_voxel_count
from flwr_cardio.data.tree import File, digest
from flwr_cardio.errors import DataError


@dataclass(frozen=True)
class Phases:
    """What tells which frame a mask of one phase belongs to."""

    frames: tuple[tuple[Phase, int], ...] = ()
    stills: tuple[tuple[Phase, File], ...] = ()
    """Single frames of the cine, saved again beside it."""


@dataclass(frozen=True)
class NiftiSource:
    files: tuple[File, ...]
    """Their frames follow each other."""
    spacing: VoxelSize | None = None
    """In case the files state none."""
    backwards: bool = False
    """For a pair in one file whose end-systole comes first."""
    phases: Phases = Phases()

    def fingerprint(self) -> str:
        return digest(self.files, (self.spacing, self.backwards))

    def read(self) -> Study:
        first, *others = self.files
        image = nifti.open_volume(first)
        check_voxel_count(int(np.prod(image.shape)) * len(self.files))
        if not others and (facts := CineFacts.stated_in(image)):
            images = nifti.read_voxels(image, first).transpose(np.argsort(file_order(facts.axes)))
            return facts.study(np.ascontiguousarray(images))
        geometry = Geometry.of(image, first.name, self.spacing)
        images = read_frames(first, geometry.axes)
        row, column, depth = geometry.size
        study = Study(
            # Each further file takes its place below, once there is a grid to put it on.
            images=images.repeat(len(self.files), axis=0) if others else images,
            spacing=Spacing(row, column, (depth,) * images.shape[1]),
            affine=geometry.affine,
            axes=geometry.axes,
            base_first=is_base_first(geometry.affine, geometry.axes),
        )
        for frame, file in enumerate(others, 1):
            own = Geometry.of(nifti.open_volume(file), file.name, self.spacing)
            if not np.allclose(sorted(own.size), sorted(geometry.size), rtol=1e-3):
                raise DataError(f"{file.name} and {first.name} differ in voxel size. Export the phases alike.")
            (study.images[frame],) = _images_only(nifti.read_on_grid(file, study), file)
        return replace(study, images=study.images[::-1].copy() if self.backwards else study.images)


def read_frames(file: File, axes: tuple[int, int, int]) -> Images:
    """(frame, slice, row, column)"""
    column, row, depth = axes
    voxels = nifti.read_frames_last(nifti.open_volume(file), file)
    return _images_only(np.ascontiguousarray(voxels.transpose(3, depth, row, column)), file)


def _images_only(voxels: Images, file: File) -> Images:
    if 0 < voxels.max() <= max(Structure) and np.array_equal(voxels, voxels.round()):
        raise DataError(f"{file.name} holds masks, not images. To use them, give their folder as `--masks`.")
    return voxels
