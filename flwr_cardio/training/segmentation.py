"""Training the U-Net on whatever frames have reference masks."""

import math
from collections.abc import Sequence

import joblib
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flwr_cardio.data.study import Case, Masks
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.crop import OUT_OF_VIEW, crop_heart
from flwr_cardio.imaging.outlines import outlines_everything, trusted_slices
from flwr_cardio.models.segmenter import PIXEL_MM
from flwr_cardio.models.unet import CHANNELS, UNet
from flwr_cardio.models.weights import set_weights
from flwr_cardio.parallel import map_on_all_cores
from flwr_cardio.settings import TrainSettings
from flwr_cardio.training.augmentation import random_views, vary_contrast
from flwr_cardio.training.task import Examples, Task, Totals

# Slices are kept larger and finer than the network sees them, so that turning and zooming neither cuts nor blurs.
STORED_SIDE = 160
STORED_PIXEL_MM = 1.25
TRAINING_SIDE = 80
VIEW_SHARE = TRAINING_SIDE * PIXEL_MM / (STORED_SIDE * STORED_PIXEL_MM)
# Where every frame has a mask, neighbouring frames add little but time.
MAX_FRAMES = 4
MONITORED_SLICES = 12
DICE_SMOOTHING_PIXELS = 10


class Segmentation(Task):
    """An example is a slice: (channel, row, column) inputs and (row, column) labels."""

    draws_only_from_generator = True

    @property
    def train_settings(self) -> TrainSettings:
        return self.setup.settings.unet

    def examples(self, cases: Sequence[Case]) -> Examples:
        with joblib.parallel_config(prefer="threads"):
            pairs = [pair for frames in map_on_all_cores(_annotated_frames, cases, "Reading masks") for pair in frames]
        square = STORED_SIDE, STORED_SIDE
        inputs = np.concatenate([np.zeros((0, CHANNELS, *square), np.float16), *(images for images, _ in pairs)])
        targets = np.concatenate([np.zeros((0, *square), np.uint8), *(labels for _, labels in pairs)])
        return Examples(torch.from_numpy(inputs), torch.from_numpy(targets))

    def build_model(self, description: Totals | None) -> nn.Module:
        model = UNet()
        if self.setup.init and self.setup.init.unet:
            set_weights(model, self.setup.init.unet)
        return model

    def augment(self, batch: Examples, random: torch.Generator) -> Examples:
        views = _views(batch, random)
        return Examples(vary_contrast(views.inputs, random), views.targets)

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy plus soft Dice. `targets` holds each structure's share of a pixel, and 0 out of view."""
        log_probabilities: Tensor = model(inputs).contiguous().log_softmax(dim=1)
        in_view = targets.sum(dim=1, keepdim=True)
        found, truth = (log_probabilities.exp() * in_view)[:, 1:], targets[:, 1:]
        overlap, sizes = 2 * (found * truth).sum((0, 2, 3)), (found**2 + truth**2).sum((0, 2, 3))
        dice = ((overlap + DICE_SMOOTHING_PIXELS) / (sizes + DICE_SMOOTHING_PIXELS)).mean()
        return 1 - dice - (log_probabilities * targets).sum() / in_view.sum().clamp(min=1)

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
        return {"Dice on unseen slices": pair}

    def evaluate(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Totals:
        return {}


def _views(batch: Examples, random: torch.Generator) -> Examples:
    shares = batch.targets[:, None] == torch.arange(OUT_OF_VIEW)[:, None, None]
    planes = torch.cat([batch.inputs.float(), shares.float()], dim=1)
    views = random_views(planes, TRAINING_SIDE, VIEW_SHARE, random)
    return Examples(views[:, :CHANNELS], views[:, CHANNELS:])


def _annotated_frames(case: Case) -> list[tuple[NDArray[np.float16], Masks]]:
    """A frame that leaves out a structure would teach that it is background, and is passed over.

    So is a study that cannot be used; the diagnosis stage counts those.
    """
    try:
        study = case.source.read()
        frames = [frame for frame, mask in sorted(study.masks.items()) if outlines_everything(mask)]
        if not frames:
            return []
        crop = crop_heart(study, side=STORED_SIDE, pixel_mm=STORED_PIXEL_MM)
    except DataError:
        return []
    pairs = []
    for frame in frames[:: math.ceil(len(frames) / MAX_FRAMES)]:
        slices = trusted_slices(study.masks[frame])
        pairs.append((crop.channels(frame)[slices].astype(np.float16), crop.reference(study.masks[frame])[slices]))
    return pairs
