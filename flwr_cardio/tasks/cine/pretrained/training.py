"""Pre-training the representation and the distribution check on the phantom alone: `make representation`.

From a seed that no simulation can have, it draws 2,500 hearts from wider ranges than the phantom's own, and two in five
are of any build. Each is measured six times from its true masks, as a pair or a cine, with a segmenter's kinds of error
and often a cropped stack. The distribution check learns from 200 drawn studies that the built-in segmenter outlines.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from flwr_cardio.files import write_atomically
from flwr_cardio.imaging.features import FEATURES, cycle_features
from flwr_cardio.imaging.measures import measure_areas
from flwr_cardio.models import pretrained
from flwr_cardio.models.builtin import BuiltinSegmenter
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.flow import SignFlow
from flwr_cardio.models.mf_lstm import MfLstm
from flwr_cardio.models.pretrained import CONDITIONS, MEASURED_TRAITS, PERSONAL_TRAITS, PHASES, SIZES, TRAITS
from flwr_cardio.models.scale import Standardiser, feature_moments
from flwr_cardio.models.weights import Weights, get_weights
from flwr_cardio.progress import progress
from flwr_cardio.tasks.cine.pretrained.population import as_recorded, as_segmented, draw_heart, draw_signs
from flwr_cardio.training.loop import seeded, use_one_thread

# Beyond every `seed` that a run may have, so that no simulated patient was trained on here.
FIRST_SEED = 2**32
HEARTS = 2500
UNSEEN_HEARTS = 750
STUDIES_OF_A_HEART = 6
STEPS = 4000
BATCH_SIZE = 128
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.02
DROPOUT = 0.05
# In standard deviations of each feature, for all in which real hearts differ from drawn ones.
NOISE_OVER_CYCLE = 0.3
NOISE_PER_PHASE = 0.15
# Beside the mean squared error of the other traits.
CONDITIONS_WEIGHT = 4 / 3

SEGMENTED_STUDIES = 200
PAIRS_PER_CINE = 4
FLOW_STEPS = 300
# In deviations. Real studies vary more than drawn ones, so the density must be wider than the phantom's own.
FLOW_NOISE = 1.0


class Studies(NamedTuple):
    inputs: Tensor
    """(study, phase, feature)"""
    traits: Tensor
    """The true values of all but the conditions, in the features' units."""
    conditions: Tensor
    """A place in `CONDITIONS`, or -1."""
    hearts: Tensor


def draw_studies(seed: int, hearts: range, each: int) -> Studies:
    rows = []
    with progress("Drawing hearts", len(hearts)) as advance:
        for index in hearts:
            heart, rng = draw_heart(seed, index), np.random.default_rng([seed, index, 3])
            extremes = measure_areas(heart.areas, heart.spacing)[[0, -1]]
            true = cycle_features(extremes, heart.patient.covariates, PHASES)
            measured = [true[phase, FEATURES.index(name)] for name, phase in MEASURED_TRAITS]
            condition = list(CONDITIONS).index(heart.condition) if heart.condition else -1
            for _ in range(each):
                inputs = cycle_features(as_segmented(heart, rng), as_recorded(heart.patient, rng), PHASES)
                personal = [inputs[0, FEATURES.index(name)] for name in PERSONAL_TRAITS]
                rows.append((inputs, [*measured, *personal], condition, index))
            advance("")
    return Studies(*(torch.from_numpy(np.array(column)) for column in zip(*rows, strict=True)))


def train_representation(studies: Studies, steps: int = STEPS) -> Classifier:
    """Squared errors make each trait an expected value, so that a linear head on them is well behaved."""
    model = Classifier(MfLstm(len(FEATURES), TRAITS, replace(SIZES, dropout=DROPOUT)), len(FEATURES))
    model.fit_scale(feature_moments(studies.inputs))
    scale = Standardiser(studies.traits.shape[1])
    scale.fit_scale(feature_moments(studies.traits))
    inputs, traits = model.standardise(studies.inputs), scale.standardise(studies.traits)
    conditions = torch.eye(len(CONDITIONS))[studies.conditions] - 1 / len(CONDITIONS)
    from_images = torch.tensor([name not in PERSONAL_TRAITS for name in FEATURES])
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=steps, pct_start=0.05)
    with progress("Training the representation: step", steps) as advance:
        for batch in torch.randint(len(inputs), (steps, BATCH_SIZE)):
            cycles = inputs[batch]
            noise = NOISE_OVER_CYCLE * torch.randn_like(cycles[:, :1]) + NOISE_PER_PHASE * torch.randn_like(cycles)
            found, others = model.network(cycles + noise * from_images).tensor_split([len(CONDITIONS)], dim=1)
            brier = (found - conditions[batch]).square().sum(dim=1) * (studies.conditions[batch] >= 0)
            loss = CONDITIONS_WEIGHT * brier.mean() + (others - traits[batch]).square().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            advance("")
    return model


def segmented_signs(seed: int, studies: int) -> Tensor:
    segmenter, signs = BuiltinSegmenter(), []
    with progress("Segmenting studies", studies) as advance:
        for index in range(studies):
            signs += draw_signs(seed, index, segmenter, cine=index % (PAIRS_PER_CINE + 1) == 0)
            advance("")
    return torch.tensor(np.array(signs), dtype=torch.float32)


def train_flow(signs: Tensor, steps: int = FLOW_STEPS) -> SignFlow:
    flow = SignFlow()
    flow.fit_scale(feature_moments(signs))
    optimiser = torch.optim.Adam(flow.parameters(), LEARNING_RATE)
    for _ in range(steps):
        optimiser.zero_grad()
        flow(flow.standardise(signs) + FLOW_NOISE * torch.randn_like(signs)).mean().backward()
        optimiser.step()
    return flow


def pretrain(seed: int) -> dict[str, Weights]:
    """By file name. The same seed gives the same weights on one kind of CPU."""
    use_one_thread()
    studies = draw_studies(FIRST_SEED + seed, range(HEARTS), STUDIES_OF_A_HEART)
    unseen = draw_studies(FIRST_SEED + seed, range(HEARTS, HEARTS + UNSEEN_HEARTS), 2)
    signs = segmented_signs(FIRST_SEED + seed, SEGMENTED_STUDIES)
    with seeded(seed):
        model = train_representation(studies)
    with seeded(seed):
        flow = train_flow(signs)
    sample: Weights = {
        "traits": model.logits(unseen.inputs).astype(np.float16),
        "conditions": unseen.conditions.numpy().astype(np.int8),
        "hearts": unseen.hearts.numpy().astype(np.int16),
    }
    return {
        pretrained.REPRESENTATION: get_weights(model),
        pretrained.FLOW: get_weights(flow),
        pretrained.SAMPLE: sample,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=pretrained.FOLDER, help="Default: in place of the package's own.")
    arguments = parser.parse_args()
    for name, weights in pretrain(arguments.seed).items():
        write_atomically(arguments.out / name, safetensors.numpy.save(dict(weights)))


if __name__ == "__main__":
    main()
