"""Slices as other scanners and other operators might have made them."""

import math

import torch
from torch import Tensor
from torch.nn import functional

# Natural logarithms of the largest factors.
ZOOM = 0.14
STRETCH = 0.06
GAMMA = 0.4
GAIN = 0.25
SHADING = 0.2
TURN_RADIANS = math.radians(25)
# As a share of half the side.
SHIFT = 0.08
NOISE = 0.03
# From a 3 x 3 blur at -1 to the ringing of a sharpened image.
SHARPNESS = (-0.8, 0.8)
# Of the channels that hold the neighbours towards the base and the apex.
LOST_NEIGHBOUR_CHANCES = (0.18, 0.08)
ALONE_CHANCE = 0.04
UPSIDE_DOWN_CHANCE = 0.08


def random_views(planes: Tensor, side: int, share: float, random: torch.Generator) -> Tensor:
    """Turn, mirror, zoom, stretch and shift (slice, channel, row, column), with about `share` of a side in view."""
    turn, mirror, zoom, stretch, across, down = _uniform(random, 6, len(planes))
    size = share * torch.exp(ZOOM * zoom)
    cosine, sine = size * torch.cos(TURN_RADIANS * turn), size * torch.sin(TURN_RADIANS * turn)
    width = torch.exp(STRETCH * stretch)
    height = mirror.sign() / width
    maps = torch.stack([cosine * width, -sine * height, SHIFT * across, sine * width, cosine * height, SHIFT * down], 1)
    grid = functional.affine_grid(maps.view(-1, 2, 3), [len(planes), 1, side, side], align_corners=False)
    return functional.grid_sample(planes, grid, align_corners=False)


def vary_contrast(inputs: Tensor, random: torch.Generator) -> Tensor:
    """Gamma, gain, a coil's smooth shading, sharpness and noise, alike for all the channels of a slice."""
    count = len(inputs)
    gamma, gain, noise = _uniform(random, 3, count, 1, 1, 1)
    coarse = torch.exp(GAIN * gain + SHADING * _uniform(random, count, 1, 3, 3))
    shading = functional.interpolate(coarse, inputs.shape[2:], mode="bilinear", align_corners=True)
    grain = NOISE * noise**2 * torch.randn((count, 1, *inputs.shape[2:]), generator=random)
    varied: Tensor = (inputs.clamp(min=1e-6).log() * torch.exp(GAMMA * gamma)).exp() * shading + grain * (inputs > 0)

    least, most = SHARPNESS
    sharpness = least + (most - least) * torch.rand((count, 1, 1, 1), generator=random)
    rows = varied[..., :-2, :] + varied[..., 1:-1, :] + varied[..., 2:, :]
    blurred = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
    varied[..., 1:-1, 1:-1] += sharpness * (varied[..., 1:-1, 1:-1] - blurred)
    return varied


def vary_neighbours(inputs: Tensor, random: torch.Generator) -> Tensor:
    """As if the stack ended at this slice, had no other, or had been taken for upside down. Changes `inputs`."""
    draws = torch.rand((len(inputs), 3), generator=random)
    inputs[:, 1:3] *= (draws[:, :2] > torch.tensor(LOST_NEIGHBOUR_CHANCES))[..., None, None]
    inputs[draws[:, 2] > 1 - ALONE_CHANCE, 1:3] = 0
    upside_down = draws[:, 2] < UPSIDE_DOWN_CHANCE
    inputs[upside_down, 1:3] = inputs[upside_down, 1:3].flip(1)
    return inputs


def _uniform(random: torch.Generator, *shape: int) -> Tensor:
    """From -1 to 1."""
    return 2 * torch.rand(shape, generator=random) - 1
