"""Stacks with a NIfTI file for each slice, as dcm2niix writes them where each slice is a series."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import nibabel
import numpy as np

from flwr_cardio.data.readers import nifti
from flwr_cardio.data.readers.depths import slice_depths
from flwr_cardio.data.readers.grid import PARALLEL, SAME_SLICE_MM, Grid, common_grids, resample, stack_affine
from flwr_cardio.data.readers.nifti.geometry import Affine, Geometry, find_axes, sized_affine
from flwr_cardio.data.readers.nifti.names import stem
from flwr_cardio.data.readers.nifti.sources import read_frames
from flwr_cardio.data.readers.options import VoxelSize
from flwr_cardio.data.readers.timing import Timing, align, counted, spread_over_beat
from flwr_cardio.data.readers.views import is_base_first
from flwr_cardio.data.study import MIN_FRAMES, Spacing, Study, check_voxel_count
from flwr_cardio.data.tree import File, digest, group_by
from flwr_cardio.errors import DataError

MIXED = (
    "Several files with one slice each lie at the same place, and their names do not tell the stacks apart. Put each "
    "stack in a folder of its own, and keep the affines that the converter wrote."
)


class Slice(NamedTuple):
    file: File
    grid: Grid

    @classmethod
    def of(cls, file: File, image: nibabel.Nifti1Image) -> "Slice | None":
        """None unless the file is the cine of one slice."""
        axes = find_axes(image)
        if image.shape[axes[2]] > 1 or nifti.count_frames(image, file) < MIN_FRAMES:
            return None
        return cls(file, _grid(image, sized_affine(image), axes))


@dataclass(frozen=True)
class SlicesSource:
    files: tuple[File, ...]
    """In order through the heart."""
    spacing: VoxelSize | None
    repeated: int
    """How many earlier scans of these slices were dropped."""
    lost: tuple[str, ...] = ()

    @classmethod
    def of(cls, slices: Sequence[Slice], spacing: VoxelSize | None, lost: tuple[str, ...]) -> "SlicesSource":
        """A slice is scanned again because the first try was poor, and the repeat has the higher series number."""
        positions = _positions(slices)
        if 2 * sum(len(own) > 1 for own in positions) > len(positions):
            raise DataError(MIXED)
        last = [max((item.file for item in own), key=_numbers) for own in positions]
        return cls(tuple(last), spacing, len(slices) - len(positions), lost)

    def fingerprint(self) -> str:
        return digest(self.files, (self.spacing, self.lost, "slices"))

    def read(self) -> Study:
        images = [nifti.open_volume(file) for file in self.files]
        check_voxel_count(sum(int(np.prod(image.shape)) for image in images))
        geometries = [Geometry.of(i, file.name, self.spacing) for i, file in zip(images, self.files, strict=True)]
        grids = [_grid(image, own.affine, own.axes) for image, own in zip(images, geometries, strict=True)]
        targets = common_grids(grids)
        counts = [nifti.count_frames(image, file) for image, file in zip(images, self.files, strict=True)]
        clock = align([Timing(range(count), frames=count) for count in counts])
        check_voxel_count(clock.frames * len(grids) * int(np.prod(targets[0].shape)))
        volume = np.empty((clock.frames, len(grids), *targets[0].shape), np.float32)
        for index, (file, geometry) in enumerate(zip(self.files, geometries, strict=True)):
            frames = [resample(own[0], grids[index], targets[index]) for own in read_frames(file, geometry.axes)]
            spread_over_beat(frames, clock.places[index] or (), volume[:, index])

        through = [abs(float(targets[0].normal @ (grid.centre - targets[0].centre))) for grid in targets]
        depths = slice_depths(through, geometries[0].size[2])
        affine = stack_affine(targets, depths.mm[0])
        row, column = targets[0].pixel_mm.round(4).tolist()
        repeats = counted({"Slices scanned more than once, of which the last scan was kept": self.repeated})
        return Study(
            volume,
            Spacing(row, column, depths.mm),
            affine=affine,
            warnings=(*repeats, *clock.warnings, *depths.warnings, *self.lost),
            base_first=is_base_first(affine),
            lost=(*depths.lost, *self.lost),
        )


def group_slices(slices: Sequence[Slice]) -> Iterator[list[Slice]]:
    """Those of each stack, by their affines and, where two stacks overlap, by their names."""
    normals = np.array([item.grid.normal for item in slices])
    left = np.arange(len(slices))
    while left.size:
        parallel = np.linalg.norm(np.cross(normals[left], normals[left[0]]), axis=1) <= 2 * PARALLEL
        yield from _split_by_name([slices[index] for index in left[parallel]])
        left = left[~parallel]


def is_even_stack(slices: Sequence[Slice]) -> bool:
    gaps = np.diff(sorted(slices[0].grid.normal @ item.grid.centre for item in slices))
    return bool(gaps.size and gaps.min() > SAME_SLICE_MM >= np.ptp(gaps))


def shared_name(files: Sequence[File]) -> str:
    """The words with which all their names begin."""
    return "_".join(_words(files[0])[: _shared_words(files)])


def _split_by_name(slices: list[Slice]) -> Iterator[list[Slice]]:
    shared = _shared_words([item.file for item in slices])
    parts = list(group_by(slices, lambda item: tuple(_words(item.file)[: shared + 1])).values())
    # Files that all lie at one place, and are not named as slices, are the single slices of several people.
    lone = len(_positions(slices)) == 1 and not any("slice" in item.file.name.casefold() for item in slices)
    if lone:
        yield from ([item] for item in slices)
    elif len(parts) > 1 and not is_even_stack(slices) and 2 * sum(len(part) > 1 for part in parts) > len(parts):
        yield from (stack for part in parts for stack in _split_by_name(part))
    else:
        yield slices


def _positions(slices: Sequence[Slice]) -> list[list[Slice]]:
    normal = common_grids([item.grid for item in slices])[0].normal
    positions: list[list[Slice]] = []
    for item in sorted(slices, key=lambda item: normal @ item.grid.centre):
        if not positions or normal @ (item.grid.centre - positions[-1][0].grid.centre) > SAME_SLICE_MM:
            positions.append([])
        positions[-1].append(item)
    return positions


def _grid(image: nibabel.Nifti1Image, affine: Affine, axes: tuple[int, int, int]) -> Grid:
    column, row, _ = axes
    return Grid.of(affine[:3, 3], affine[:3, row], affine[:3, column], (image.shape[row], image.shape[column]))


def _words(file: File) -> list[str]:
    return stem(file).split("_")


def _shared_words(files: Sequence[File]) -> int:
    columns = list(zip(*map(_words, files), strict=False))
    return next((n for n, words in enumerate(columns) if len(set(words)) > 1), len(columns))


def _numbers(file: File) -> list[int]:
    """From the end of the name, where converters put the series."""
    return [int(number) for number in reversed(re.findall(r"\d+", stem(file)))]
