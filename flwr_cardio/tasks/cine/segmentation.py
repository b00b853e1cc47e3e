"""Fine-tuning the built-in segmenter's outliner on whatever frames have reference masks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from flwr_cardio.data.study import Case, Structure
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.masks.outlines import outlines_everything, trusted_slices
from flwr_cardio.models.builtin import BuiltinSegmenter, shipped_weights
from flwr_cardio.models.builtin.networks import OUTLINER
from flwr_cardio.models.builtin.views import CHANNELS
from flwr_cardio.parallel import map_on_all_cores
from flwr_cardio.settings import TrainSettings
from flwr_cardio.tasks.cine.init import load_init
from flwr_cardio.training.augmentation import random_views, vary_contrast, vary_neighbours
from flwr_cardio.training.task import Examples, Task, Totals

# Slices are kept wider and finer than the network sees them, so that turning and zooming neither cuts nor blurs.
STORED_SIDE = 160
VIEW_SHARE = 0.8
SHARE_LEVELS = 255
# Where every frame has a mask, neighbouring frames add little but time.
MAX_FRAMES = 4
MONITORED_SLICES = 12
DICE_SMOOTHING_PIXELS = 10


class Segmentation(Task):
    """An example is a slice: its channels as float16, and each structure's share of a pixel as uint8."""

    draws_only_from_generator = True

    @property
    def train_settings(self) -> TrainSettings:
        return self.setup.settings.unet

    def examples(self, cases: Sequence[Case]) -> Examples:
        read = partial(_annotated_frames, BuiltinSegmenter())
        frames = [frame for own in map_on_all_cores(read, cases, "Reading masks", threads=True) for frame in own]
        square = STORED_SIDE, STORED_SIDE
        return Examples(
            torch.cat([torch.zeros(0, CHANNELS, *square).half(), *(frame.inputs for frame in frames)]),
            torch.cat([torch.zeros(0, len(Structure), *square).byte(), *(frame.targets for frame in frames)]),
        )

    def build_model(self, description: Totals | None) -> nn.Module:
        init = load_init(self.setup)
        earlier = init and init.segmenter
        fine_tuned = earlier.fine_tuned if isinstance(earlier, BuiltinSegmenter) else None
        return OUTLINER.build(fine_tuned or shipped_weights())

    def augment(self, batch: Examples, random: torch.Generator) -> Examples:
        views = _views(batch, random)
        return Examples(vary_neighbours(vary_contrast(views.inputs, random), random), views.targets)

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        return outline_loss(model(inputs), targets)

    @torch.inference_mode()
    def monitor(self, model: nn.Module, unseen: Examples) -> Totals:
        """On the same few views each round. The run's scores come from whole studies, in the diagnosis stage."""
        pair = np.zeros(2)
        if unseen:
            random = torch.Generator().manual_seed(0)
            views = _views(unseen[torch.randperm(len(unseen), generator=random)[:MONITORED_SLICES]], random)
            found = model.eval()(views.inputs.to(next(model.parameters()).device)).argmax(dim=1).cpu()
            share, truth = views.targets.max(dim=1)
            found, truth = found[share > 0], truth[share > 0]
            pair[:] = 2 * ((found == truth) & (truth > 0)).sum(), found.count_nonzero() + truth.count_nonzero()
        return {"Dice on test slices": pair}

    def evaluate(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Totals:
        return {}


def outline_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy plus soft Dice. `targets` holds each structure's share of a pixel, and 0 out of view."""
    log_probabilities = logits.contiguous().log_softmax(dim=1)
    in_view = targets.sum(dim=1, keepdim=True)
    found, truth = log_probabilities[:, 1:].exp() * in_view, targets[:, 1:]
    overlap, sizes = 2 * (found * truth).sum((0, 2, 3)), (found**2 + truth**2).sum((0, 2, 3))
    dice = ((overlap + DICE_SMOOTHING_PIXELS) / (sizes + DICE_SMOOTHING_PIXELS)).mean()
    return 1 - dice - (log_probabilities * targets).sum() / in_view.sum().clamp(min=1)


def _views(batch: Examples, random: torch.Generator) -> Examples:
    planes = torch.cat([batch.inputs.float(), batch.targets / SHARE_LEVELS], dim=1)
    views = random_views(planes, OUTLINER.side, VIEW_SHARE, random)
    return Examples(views[:, :CHANNELS], views[:, CHANNELS:])


def _annotated_frames(segmenter: BuiltinSegmenter, case: Case) -> list[Examples]:
    """A frame that leaves out a structure would teach that it is background, and is passed over.

    So is a study that cannot be used; the diagnosis stage counts those.
    """
    try:
        study = case.source.read()
        frames = [frame for frame, mask in sorted(study.masks.items()) if outlines_everything(mask)]
        if not frames:
            return []
        view = replace(segmenter.view(study).varied(zoom=VIEW_SHARE), side=STORED_SIDE, central=VIEW_SHARE)
    except DataError:
        return []
    examples = []
    for frame in frames[:: math.ceil(len(frames) / MAX_FRAMES)]:
        slices, shares = torch.from_numpy(trusted_slices(study.masks[frame])), view.shares(study.masks[frame])
        examples.append(Examples(view.channels(frame).half(), (SHARE_LEVELS * shares).round().byte())[slices])
    return examples
