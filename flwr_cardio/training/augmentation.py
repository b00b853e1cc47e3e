"""Slices as other scanners and other operators might have made them."""

import math

import torch
from torch import Tensor
from torch.nn import functional

# Natural logarithms of the largest factors.
ZOOM = 0.2
STRETCH = 0.08
GAMMA = 0.45
SHADING = 0.3
# As a share of half the stored side.
SHIFT = 0.14
NOISE = 0.04


def random_views(planes: Tensor, side: int, share: float, random: torch.Generator) -> Tensor:
    """Turn, mirror, zoom, stretch and shift (slice, channel, row, column), with about `share` of a side in view."""
    turn, mirror, zoom, stretch, across, down = _uniform(random, 6, len(planes))
    size = share * torch.exp(ZOOM * zoom)
    cosine, sine = size * torch.cos(math.pi * turn), size * torch.sin(math.pi * turn)
    height = torch.exp(STRETCH * stretch)
    width = mirror.sign() / height
    maps = torch.stack([cosine * width, -sine * height, SHIFT * across, sine * width, cosine * height, SHIFT * down], 1)
    grid = functional.affine_grid(maps.view(-1, 2, 3), [len(planes), 1, side, side], align_corners=False)
    return functional.grid_sample(planes, grid, align_corners=False)


def vary_contrast(inputs: Tensor, random: torch.Generator) -> Tensor:
    """Gamma on the first channel, which is the image; a coil's smooth shading and noise on all."""
    count = len(inputs)
    image = inputs[:, :1] ** torch.exp(GAMMA * _uniform(random, count, 1, 1, 1))
    coarse = torch.exp(SHADING * _uniform(random, count, 1, 3, 3))
    shading = functional.interpolate(coarse, inputs.shape[2:], mode="bilinear", align_corners=True)
    noise = NOISE * _uniform(random, count, 1, 1, 1) ** 2 * torch.randn(inputs.shape, generator=random)
    return torch.cat([image, inputs[:, 1:]], dim=1) * shading + noise


def _uniform(random: torch.Generator, *shape: int) -> Tensor:
    """From -1 to 1."""
    return 2 * torch.rand(shape, generator=random) - 1
