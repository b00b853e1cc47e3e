"""A compact U-Net that labels one short-axis slice."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from flwr_cardio.data.study import Structure

GROUPS = 4


class UNet(nn.Module):
    """Maps (slice, channel, row, column) to logits, (slice, structure, row, column). Sides must divide by 16.

    On a CPU most of a U-Net's time goes to its finest level. This one starts at half the resolution, and its last layer
    emits 2 x 2 pixels at a time. GroupNorm, unlike BatchNorm, keeps no statistics that differ between hospitals.
    """

    def __init__(self, channels: int, widths: Sequence[int], first_kernel: int = 4) -> None:
        super().__init__()
        steps = list(pairwise(widths))
        self.stem = nn.Sequential(_layer(channels, widths[0], first_kernel, stride=2), _layer(widths[0], widths[0]))
        self.down = nn.ModuleList(
            nn.Sequential(_layer(fine, coarse, stride=2), _layer(coarse, coarse)) for fine, coarse in steps
        )
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in reversed(steps))
        self.up = nn.ModuleList(_layer(fine, fine) for fine, _ in reversed(steps))
        self.head = nn.Sequential(nn.Conv2d(widths[0], 4 * len(Structure), 3, padding=1), nn.PixelShuffle(2))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, slices: Tensor) -> Tensor:
        features = self.stem(slices.contiguous(memory_format=torch.channels_last))
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(features)
        for narrow, up in zip(self.narrow, self.up, strict=True):
            features = up(skips.pop() + nn.functional.interpolate(narrow(features), scale_factor=2.0))
        logits: Tensor = self.head(features)
        return logits


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False),
        nn.GroupNorm(GROUPS, outputs),
        nn.ReLU(inplace=True),
    )
