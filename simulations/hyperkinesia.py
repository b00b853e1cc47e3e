"""The paper's image-input MF-LSTM on the paper's own data, under splits that leak and under one that does not."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from numpy.typing import NDArray
from skimage.transform import resize
from torch import nn

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.cohort.splits import assign_folds
from flwr_cardio.data.study import Case
from flwr_cardio.imaging.equalise import equalise
from flwr_cardio.models.mf_lstm import MfLstm
from flwr_cardio.progress import progress
from flwr_cardio.settings import Settings
from flwr_cardio.training.task import Examples, Setup, Task, Totals
from simulations.common import SEEDS, print_table, train_in_one_place
from simulations.scoring import class_scores

FRAMES = 25
SIDE = 24
FOLDS = 5
# The paper's sizes. One pass shows each slice 20 times, from different starting frames.
PAPER = {
    "imaging.phases": FRAMES,
    "lstm.segments": 5,
    "lstm.hidden": 256,
    "lstm.layers": 2,
    "rounds": 1,
    "train.optimiser": "adamw",
    "train.learning_rate": 0.001,
    "train.batch_size": 32,
    "train.method": "fedavg",
}


class ImageSeries(Task):
    """An example for each image, as the paper counts them: its slice's equalised cine, starting at that image."""

    def examples(self, cases: Sequence[Case]) -> Examples:
        cines, labels = [], []
        for case in cases:
            images = equalise(case.source.read().images).swapaxes(0, 1)
            small = resize(images, (len(images), FRAMES, SIDE, SIDE)).reshape(len(images), FRAMES, -1)
            cines.append((small - small.mean()) / small.std())
            labels += [self.setup.classes.index(case.label)] * len(images) * FRAMES
        starts = (np.arange(FRAMES)[:, None] + np.arange(FRAMES)) % FRAMES
        return Examples(torch.tensor(np.concatenate(cines)[:, starts]).flatten(0, 1).float(), torch.tensor(labels))

    def build_model(self, description: Totals | None) -> nn.Module:
        return MfLstm(SIDE * SIDE, len(self.setup.classes), self.setup.settings.lstm)


def main(data: Annotated[Path, typer.Argument(help="The HyperkinesiaML folders, with a manifest.csv.")]) -> None:
    """Cross-validate with images, slices or examinations as the unit that is split."""
    compare(open_cohort(data, any_view=True).cases, Settings().replace(PAPER))


def compare(cases: Sequence[Case], settings: Settings) -> None:
    task = ImageSeries(Setup(settings, sorted({case.label for case in cases})))
    parts = [task.examples([case]) for case in cases]
    examples = Examples(torch.cat([part.inputs for part in parts]), torch.cat([part.targets for part in parts]))
    units = {
        "Image": np.arange(len(examples)),
        "Slice": np.arange(len(examples)) // FRAMES,
        "Examination": np.repeat([case.patient for case in cases], [len(part) for part in parts]),
    }
    rows = []
    for name, unit in units.items():
        with progress(f"Split by {name.lower()}: seed", len(SEEDS)) as advance:
            runs = []
            for seed in SEEDS:
                runs.append(_cross_validate(task, examples, unit.astype(str), seed))
                advance(f"accuracy {runs[-1][0]:.3f}")
        accuracy, *others = np.transpose(runs)
        spread = f"{accuracy.mean():.3f} ({accuracy.min():.2f} to {accuracy.max():.2f})"
        rows.append([name, len(set(unit)), spread, *(f"{values.mean():.2f}" for values in others)])
    majority = examples.targets.bincount().max() / len(examples)
    rows.append(["None: always the commonest class", "", f"{majority:.3f}", "", "", "", ""])
    print_table(["Split by", "Units", "Accuracy (range over seeds)", "Precision", "Recall", "F1", "AUC"], rows)


def _cross_validate(task: Task, examples: Examples, unit: NDArray[np.str_], seed: int) -> list[float]:
    homes = assign_folds(dict(zip(unit, map(str, examples.targets.tolist()), strict=True)), FOLDS, seed)
    folds = torch.tensor([homes[name] for name in unit])
    probabilities = np.zeros((len(examples), len(task.setup.classes)))
    for fold in range(FOLDS):
        model = train_in_one_place(task, examples[folds != fold], seed, fold).eval()
        with torch.inference_mode():
            probabilities[folds == fold] = model(examples.inputs[folds == fold]).softmax(dim=1)
    scores = class_scores(probabilities, examples.targets.numpy(), task.setup.classes)
    return [scores[name] for name in ("accuracy", "precision", "recall", "f1", "auc")]


if __name__ == "__main__":
    typer.run(main)
