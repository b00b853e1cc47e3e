"""Training the built-in segmenter on the phantom alone: `python -m flwr_cardio.tasks.cine.pretraining`."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from flwr_cardio.data.phantom import PhantomSource
from flwr_cardio.data.phantom.canvas import window_around
from flwr_cardio.data.phantom.patient import draw_any_heart
from flwr_cardio.data.phantom.scanner import draw_any_scanner
from flwr_cardio.data.study import Masks, Structure, Study
from flwr_cardio.files import write_atomically
from flwr_cardio.models.builtin.locator import COARSE_MM, LOCATOR_FIELD_MM, describe_heart
from flwr_cardio.models.builtin.networks import FOLDER, LOCATOR, OUTLINER, Network
from flwr_cardio.models.builtin.views import Heart, Pose, View, pixel_positions
from flwr_cardio.models.unet import UNet
from flwr_cardio.models.weights import Weights, best_device, get_weights
from flwr_cardio.progress import progress
from flwr_cardio.tasks.cine.segmentation import outline_loss
from flwr_cardio.training.augmentation import vary_contrast, vary_neighbours
from flwr_cardio.training.loop import seeded, use_one_thread
from flwr_cardio.training.optimisers import Muon, split_for_muon

BATCH_SIZE = 16
LEARNING_RATE = 0.008
WEIGHT_DECAY = 0.05
WARM_UP_STEPS = 50
# Each round draws new hearts, and trains on each of their slices about three times.
HEARTS_A_ROUND = 60
STEPS_A_ROUND = 350
CUT_IMAGE_CHANCE = 0.3
# From the LV's outline to each edge of a cut image.
CUT_MARGIN_MM = (-8, 85)
# Slices that lie further from the ventricles teach little.
EMPTY_SLICES_KEPT = 2
SHARE_LEVELS = 255

Slices = tuple[Tensor, Tensor]
"""Channels as float16 and shares as uint8, each (slice, ..., row, column)."""


@dataclass(frozen=True)
class Recipe:
    """What one network learns from."""

    network: Network
    rounds: int
    pixel_mm: float
    field_mm: float
    look: Callable[[Heart, np.random.Generator], Heart]
    """From the true description of a heart to the one that the network will be given."""


def as_located(heart: Heart, rng: np.random.Generator) -> Heart:
    """With errors somewhat larger than the locator's, and now and then much larger."""
    error = 2.5 if rng.random() < 0.1 else 1
    shift = complex(*rng.normal(0, 0.055 * error, 2))
    pose = heart.pose.varied(degrees=rng.normal(0, 13 * error), zoom=rng.lognormal(0, 0.08 * error), shift=shift)
    return replace(heart, pose=pose)


def as_scanned(heart: Heart, rng: np.random.Generator) -> Heart:
    """Anywhere near the centre, turned any way, and with neither the phases nor the slices in a known order."""
    pose = Pose(heart.pose.centre, LOCATOR_FIELD_MM / 2)
    shift = complex(*rng.normal(0, 0.18, 2))
    pose = pose.varied(degrees=rng.uniform(0, 360), zoom=rng.lognormal(0, 0.12), shift=shift)
    first, second = rng.permutation(2).tolist()
    return Heart(pose, first, second, base_first=rng.random() < 0.5)


RECIPES = (
    Recipe(LOCATOR, rounds=20, pixel_mm=0.75 * COARSE_MM, field_mm=280, look=as_scanned),
    Recipe(OUTLINER, rounds=42, pixel_mm=1.6, field_mm=190, look=as_located),
)


def draw_slices(recipe: Recipe, seed: int, index: int) -> Slices:
    """Of one heart at end-diastole, at end-systole and at a moment between them."""
    rng = np.random.default_rng([seed, index])
    scanner = draw_any_scanner(seed, index, pixel_mm=recipe.pixel_mm, field_mm=recipe.field_mm)
    source = PhantomSource(draw_any_heart(seed, index), scanner)
    images, masks = source.render(np.array([rng.uniform(0, 0.1), rng.uniform(0.9, 1), rng.random()], np.float32))
    if rng.random() < CUT_IMAGE_CHANCE:
        window = _cutting_window(masks[0], scanner.pixel_mm, rng)
        images, masks = images[..., *window], masks[..., *window]
    study = Study(images, source.spacing)
    shares = np.stack([masks[0] == structure for structure in Structure], axis=1).astype(np.float32)
    heart = replace(describe_heart(shares, pixel_positions(study)), base_first=True)
    view, near = View(study, recipe.look(heart, rng), recipe.network.side), _near_ventricles(masks[0])
    channels = torch.cat([view.channels(frame)[near] for frame in range(len(images))])
    targets = torch.cat([view.shares(mask)[near] for mask in masks])
    return channels.half(), (SHARE_LEVELS * targets).round().byte()


def _cutting_window(mask: Masks, pixel_mm: float, rng: np.random.Generator) -> tuple[slice, slice]:
    """A field of view that often cuts the RV, and now and then the LV."""
    least, most = CUT_MARGIN_MM
    top, bottom, left, right = ((least + (most - least) * rng.random(4) ** 1.5) / pixel_mm).astype(int)
    rows, columns = window_around(mask.max(axis=0) >= Structure.MYOCARDIUM)
    return slice(max(rows.start - top, 0), rows.stop + bottom), slice(
        max(columns.start - left, 0), columns.stop + right
    )


def _near_ventricles(mask: Masks) -> slice:
    outlined = np.flatnonzero(mask.any(axis=(1, 2)))
    return slice(max(outlined[0] - EMPTY_SLICES_KEPT, 0), outlined[-1] + EMPTY_SLICES_KEPT)


def pretrain(recipe: Recipe, seed: int) -> Weights:
    """The same seed gives the same weights on one kind of CPU, however many cores it has."""
    use_one_thread()
    with seeded(seed):
        network = recipe.network.build()
    hidden, rest = split_for_muon(network)
    muon, adam = Muon(hidden, 0, WEIGHT_DECAY), torch.optim.AdamW(rest, weight_decay=WEIGHT_DECAY, fused=True)
    random = torch.Generator().manual_seed(seed)
    with progress(f"Training the {recipe.network.name}: round", recipe.rounds) as advance:
        for round_ in range(recipe.rounds):
            indices = range(round_ * HEARTS_A_ROUND, (round_ + 1) * HEARTS_A_ROUND)
            hearts = [draw_slices(recipe, seed, index) for index in indices]
            channels, targets = (torch.cat(parts) for parts in zip(*hearts, strict=True))
            passes = math.ceil(STEPS_A_ROUND * BATCH_SIZE / len(targets))
            order = torch.cat([torch.randperm(len(targets), generator=random) for _ in range(passes)])
            total = 0.0
            for step, batch in enumerate(torch.split(order, BATCH_SIZE)[:STEPS_A_ROUND], round_ * STEPS_A_ROUND):
                rate = LEARNING_RATE * _schedule(step, recipe.rounds * STEPS_A_ROUND)
                muon.learning_rate = adam.param_groups[0]["lr"] = rate
                total += _backward(network, channels[batch].float(), targets[batch] / SHARE_LEVELS, random)
                muon.step()
                adam.step()
            advance(f"loss {total / STEPS_A_ROUND:.4f}")
    return get_weights(network)


def _schedule(step: int, steps: int) -> float:
    """It ends at zero, since scores on real hearts swing widely while the rate is high."""
    return min((step + 1) / WARM_UP_STEPS, 1, 1.25 * (1 - step / steps))


def _backward(network: UNet, channels: Tensor, targets: Tensor, random: torch.Generator) -> float:
    mirrored = torch.rand(len(targets), generator=random) < 0.5
    for planes in (channels, targets):
        planes[mirrored] = planes[mirrored].flip(-2)
    inputs = vary_neighbours(vary_contrast(channels, random), random)
    loss = outline_loss(network(inputs.to(best_device())), targets.to(best_device()))
    network.zero_grad()
    torch.autograd.backward(loss)
    return loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the built-in segmenter on the phantom alone.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=FOLDER, help="Default: in place of the package's own weights.")
    arguments = parser.parse_args()
    for recipe in RECIPES:
        weights = pretrain(recipe, arguments.seed)
        write_atomically(arguments.out / recipe.network.file_name, safetensors.numpy.save(dict(weights)))


if __name__ == "__main__":
    main()
