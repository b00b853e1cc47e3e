"""A study as a network sees it: a square that is turned and scaled, with each slice beside its neighbours.

A position is a complex number in mm from the centre of the image: real along a row, and imaginary down a column.
"""

import cmath
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from flwr_cardio.data.study import Masks, Structure, Study

# The slice, its neighbours towards the base and the apex, and the same slice at end-diastole and at end-systole.
CHANNELS = 5
NEIGHBOUR_MM = 10.0
# Brightness is scaled by the pixels within this share of half the side.
SCALING_RADIUS = 0.78
BLACK_AND_WHITE_PERCENTILES = (1, 98)


@dataclass(frozen=True)
class Pose:
    """Where the square lies in the image."""

    centre: complex
    right: complex
    """From the centre to the middle of the square's right edge."""
    mirrored: bool = False

    @property
    def down(self) -> complex:
        return self.right * (-1j if self.mirrored else 1j)

    def place(self, within: complex) -> complex:
        """The position of a point of the square, whose edges lie at -1 and 1."""
        return self.centre + within.real * self.right + within.imag * self.down

    def pixel_positions(self, side: int) -> NDArray[np.complex128]:
        steps = (np.arange(side) + 0.5) * 2 / side - 1
        return np.asarray(self.centre + steps * self.right + steps[:, None] * self.down)

    def varied(self, *, degrees: float = 0, zoom: float = 1, shift: complex = 0, mirror: bool = False) -> "Pose":
        right = self.right * cmath.rect(1 / zoom, np.radians(-degrees if self.mirrored else degrees))
        return Pose(self.place(shift), right, self.mirrored != mirror)


@dataclass(frozen=True)
class Heart:
    """What the outliner must be told of a study."""

    pose: Pose
    fullest: int
    emptiest: int
    """Frames near end-diastole and end-systole."""
    base_first: bool


@dataclass(frozen=True)
class View:
    study: Study
    heart: Heart
    side: int
    central: float = 1.0
    """The share of the side that a network will see, where the rest is a margin for augmentation."""

    def varied(self, *, degrees: float = 0, zoom: float = 1, shift: complex = 0, mirror: bool = False) -> "View":
        pose = self.heart.pose.varied(degrees=degrees, zoom=zoom, shift=shift, mirror=mirror)
        return replace(self, heart=replace(self.heart, pose=pose))

    def channels(self, frame: int) -> Tensor:
        """(slice, channel, row, column). A neighbour beyond the stack is black, as is all that the image misses."""
        images = self._scaled(self.resample(self.study.images[frame]))
        step = max(1, round(NEIGHBOUR_MM / float(np.median(self.study.spacing.slices))))
        own = torch.arange(len(images))
        neighbours = []
        for offset in (-step, step) if self.heart.base_first else (step, -step):
            index = (own + offset).clamp(0, len(images) - 1)
            neighbours.append(images[index] * (index != own)[:, None, None])
        return torch.stack([images, *neighbours, *self._extremes], dim=1)

    def shares(self, mask: Masks) -> Tensor:
        """(slice, structure, row, column): each structure's share of a pixel, and 0 where the image ends."""
        shares = self.resample(np.stack([mask == structure for structure in Structure], axis=1).astype(np.float32))
        return shares * self._in_image

    def resample(self, planes: NDArray[np.float32]) -> Tensor:
        """(..., row, column) from the study's grid to the square's. Finer pixels are averaged, against aliasing."""
        flat = torch.from_numpy(np.array(planes, np.float32, order="C")).flatten(0, -3)[None]
        fine = functional.grid_sample(flat, self._grid, padding_mode="border", align_corners=False)
        factor = fine.shape[-1] // self.side
        return (functional.avg_pool2d(fine, factor) if factor > 1 else fine).reshape(*planes.shape[:-2], -1, self.side)

    def restore(self, planes: Tensor, positions: NDArray[np.complex128]) -> Tensor:
        """(..., row, column) from the square's grid to any grid of positions. Beyond the square it gives 0."""
        pose = self.heart.pose
        within = (positions - pose.centre) / pose.right
        grid = np.stack([within.real, -within.imag if pose.mirrored else within.imag], axis=-1)
        grids = torch.tensor(grid, dtype=torch.float32)[None]
        restored = functional.grid_sample(planes.flatten(0, -3)[None], grids, align_corners=False)
        return restored.reshape(*planes.shape[:-2], *within.shape)

    @property
    def positions(self) -> NDArray[np.complex128]:
        """(row, column) of the square."""
        return self.heart.pose.pixel_positions(self.side)

    @cached_property
    def footprint(self) -> tuple[slice, slice]:
        """The study's rows and columns that the square may cover."""
        pose, positions = self.heart.pose, pixel_positions(self.study)
        reach = abs(pose.right.real) + abs(pose.right.imag)
        rows, columns = (
            slice(*np.searchsorted(along, (middle - reach, middle + reach)))
            for along, middle in ((positions[:, 0].imag, pose.centre.imag), (positions[0].real, pose.centre.real))
        )
        return rows, columns

    @cached_property
    def _grid(self) -> Tensor:
        """For `grid_sample`, to which the image's edges are -1 and 1."""
        pose, spacing = self.heart.pose, self.study.spacing
        rows, columns = self.study.images.shape[2:]
        pixel_mm = 2 * abs(pose.right) / self.side
        samples = self.side * max(1, round(pixel_mm / min(spacing.row, spacing.column) - 0.1))
        places = pose.pixel_positions(samples)
        grid = np.stack([places.real / (columns * spacing.column), places.imag / (rows * spacing.row)], axis=-1)
        return torch.tensor(2 * grid, dtype=torch.float32)[None]

    @cached_property
    def _in_image(self) -> Tensor:
        inside = (self._grid.abs() <= 1).all(dim=-1).float()
        return functional.adaptive_avg_pool2d(inside, self.side)[0] > 0.5

    @cached_property
    def _raw_extremes(self) -> Tensor:
        return self.resample(self.study.images[[self.heart.fullest, self.heart.emptiest]])

    @cached_property
    def _extremes(self) -> Tensor:
        return self._scaled(self._raw_extremes)

    @cached_property
    def _black_and_span(self) -> tuple[Tensor, Tensor]:
        """By slice. A surface coil can make one end of the stack many times brighter, which is half undone."""
        steps = torch.linspace(-1, 1, self.side)
        central = self._in_image & (steps**2 + steps[:, None] ** 2 < (SCALING_RADIUS * self.central) ** 2)
        sample = self._raw_extremes[..., central if central.any() else ~central].transpose(0, 1).flatten(1)
        black, white = np.percentile(sample[:, ::3].numpy(), BLACK_AND_WHITE_PERCENTILES, axis=1).astype(np.float32)
        span = (white - black) ** 0.6 * np.median(white - black) ** 0.4
        return torch.tensor(black)[:, None, None], torch.tensor(np.where(span > 0, span, 1))[:, None, None]

    def _scaled(self, images: Tensor) -> Tensor:
        """Black is 0 and white is 1. Brighter pixels approach 2."""
        black, span = self._black_and_span
        linear = ((images - black) / span).clamp(min=0)
        return 2 * linear / (1 + linear) * self._in_image


def pixel_positions(study: Study) -> NDArray[np.complex128]:
    """(row, column)"""
    rows, columns = (np.arange(count) - (count - 1) / 2 for count in study.images.shape[2:])
    return np.asarray(columns * study.spacing.column + 1j * rows[:, None] * study.spacing.row)
