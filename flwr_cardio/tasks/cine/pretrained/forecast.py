"""What a private head will achieve, tried on phantom hearts that the network was not trained on."""

from dataclasses import dataclass

import numpy as np
import torch

from flwr_cardio.models.pretrained import CONDITIONS, SAMPLE, shipped
from flwr_cardio.privacy.accounting import Mechanism
from flwr_cardio.privacy.head import Floats
from flwr_cardio.privacy.randomness import SeededRandomness
from flwr_cardio.privacy.sums import noisy_sums
from flwr_cardio.settings import ReferralSettings
from flwr_cardio.tasks.cine.pretrained.heads import class_head, class_targets, logit_gain, with_constant
from flwr_cardio.uncertainty.calibration import NOISE_VARIANCE, Calibration, Totals, calibration_rows, tempered

DRAWS = 100
# Of the draws, as shares.
SPREAD = (0.1, 0.9)


@dataclass(frozen=True)
class Expectation:
    """On unseen phantom patients of five equally common classes, over many cohorts and draws of the noise."""

    accuracy: float
    low: float
    high: float
    """Eight runs in ten lie between the two."""
    set_size: float
    """The mean size of the 90% prediction sets. At 5, no class is ever ruled out and every study is referred."""


def expect(*, training: int, calibrating: int, noise: float, named: bool) -> Expectation:
    """`noise` is that of all sites together, over the sensitivity. `named`: the classes have the conditions' names."""
    sample, classes = shipped(SAMPLE), len(CONDITIONS)
    known = sample["conditions"] >= 0
    traits = with_constant(sample["traits"][known].astype(np.float64))
    labels, hearts = sample["conditions"][known].astype(np.int64), sample["hearts"][known]
    head = class_head(list(CONDITIONS) if named else [f"class {n}" for n in range(classes)])
    rows = head.rows(traits, class_targets(labels, classes))
    rng, randomness = np.random.default_rng(0), SeededRandomness(torch.Generator().manual_seed(0))

    def release(rows: Totals, patients: int, among: Floats) -> Totals:
        """The noisy sum over that many patients, drawn from the studies in `among`."""
        counts, nobody = rng.multinomial(patients, among / among.sum()), {name: own[:0] for name, own in rows.items()}
        noises, variance = noisy_sums(nobody, Mechanism(noise=noise, rate=1, steps=1), randomness)
        return {name: counts @ own + noises[name] for name, own in rows.items()} | {NOISE_VARIANCE: np.array(variance)}

    accuracies, set_sizes = [], []
    for _ in range(DRAWS):
        unseen = (rng.random(hearts.max() + 1) < 0.5)[hearts]
        sums = release({"": rows}, training, 1.0 * ~unseen)
        logits = logit_gain(classes) * traits[unseen] @ head.fit(sums[""], float(sums[NOISE_VARIANCE]))
        scores = calibration_rows(logits, labels[unseen], np.zeros(len(logits)), private=True)
        calibration = Calibration.fit(release(scores, calibrating, np.ones(len(logits))), ReferralSettings())
        accuracies.append((logits.argmax(axis=1) == labels[unseen]).mean())
        set_sizes.append((tempered(logits) >= calibration.least_probability).sum(axis=1).mean())
    low, high = np.quantile(accuracies, SPREAD).tolist()
    return Expectation(float(np.mean(accuracies)), low, high, float(np.mean(set_sizes)))
