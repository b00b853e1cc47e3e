"""A model, two tasks and a segmenter that flwr-cardio finds through this package's entry points."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from flwr_cardio.data.site_data import SiteData
from flwr_cardio.data.study import Case, Masks, Study
from flwr_cardio.imaging.kmeans import segment_kmeans
from flwr_cardio.settings import LstmSettings
from flwr_cardio.training.statistic import Statistic
from flwr_cardio.training.task import Examples, Task, Totals


class Gru(nn.Module):
    """`model=gru`: maps (study, phase, feature) to (study, class) logits."""

    def __init__(self, features: int, classes: int, sizes: LstmSettings) -> None:
        super().__init__()
        self.gru = nn.GRU(features, sizes.hidden, batch_first=True)
        self.output = nn.Linear(sizes.hidden, classes)

    def forward(self, cycles: Tensor) -> Tensor:
        return self.output(self.gru(cycles)[0].mean(dim=1))


class BodySize(Task):
    """`task=body_size`: how much of the diagnosis can be guessed without looking at the heart."""

    def examples(self, cases: Sequence[Case]) -> Examples:
        known = [case for case in cases if case.covariates.body_surface_m2]
        sizes = [[case.covariates.height_cm / 100 - 1.7, case.covariates.weight_kg / 100 - 0.75] for case in known]
        labels = [self.setup.classes.index(case.label) for case in known]
        return Examples(torch.tensor(sizes).reshape(-1, 2), torch.tensor(labels, dtype=torch.int64))

    def build_model(self, description: Totals | None) -> nn.Module:
        return nn.Linear(2, len(self.setup.classes))


class MeanHeight(Statistic):
    """The first stage of `task=stature`. Heights are in units of 2.5 m, since DP cuts each patient's value to 1."""

    def rows(self, data: SiteData) -> Totals:
        heights = {case.patient: case.covariates.height_cm / 250 for case in data.cases if case.covariates.height_cm}
        return {"patients": np.ones(len(heights)), "height": np.array(list(heights.values()))}


class Guess(Task):
    """The second stage. The mean goes into the model, so that `predict` finds it there."""

    def usable(self, cases: Sequence[Case]) -> Sequence[Case]:
        return [case for case in cases if case.covariates.height_cm]

    def examples(self, cases: Sequence[Case]) -> Examples:
        # k-anonymity may have blanked a height that was known.
        known = self.usable(cases)
        heights = torch.tensor([case.covariates.height_cm / 250 for case in known]).reshape(-1, 1)
        labels = [self.setup.classes.index(case.label) for case in known]
        return Examples(heights, torch.tensor(labels, dtype=torch.int64))

    def build_model(self, description: Totals | None) -> nn.Module:
        sums, hidden = self.setup.sums.get("mean height"), self.setup.options.hidden
        mean = float(sums["height"] / max(sums["patients"], 1)) if sums else 0.0
        return nn.Sequential(Centre(mean), nn.Linear(1, hidden), nn.ReLU(), nn.Linear(hidden, len(self.setup.classes)))


class Centre(nn.Module):
    def __init__(self, mean: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([mean]))

    def forward(self, heights: Tensor) -> Tensor:
        """In units of 10 cm."""
        return 25 * (heights - self.mean)


class Smoothed:
    """`segmenter=smoothed`: adaptive k-means, on images that are blurred first."""

    SIGMA_PIXELS = 0.7

    def fingerprint(self) -> str:
        """Results are cached under it, so it must change whenever the masks would."""
        return f"smoothed {self.SIGMA_PIXELS}"

    def __call__(self, study: Study) -> Masks:
        """(frame, slice, row, column) uint8 labels: 1 RV, 2 myocardium, 3 LV cavity."""
        blurred = ndimage.gaussian_filter(study.images, self.SIGMA_PIXELS, axes=(2, 3))
        return segment_kmeans(replace(study, images=blurred))
