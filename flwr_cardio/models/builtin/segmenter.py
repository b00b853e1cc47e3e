"""Outlining every frame of a study."""

import hashlib

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from flwr_cardio.data.study import Masks, Structure, Study
from flwr_cardio.errors import DataError
from flwr_cardio.files import digest_files
from flwr_cardio.imaging.components import tidy_heart
from flwr_cardio.models.builtin.locator import NO_VENTRICLE, find_heart, look_closer
from flwr_cardio.models.builtin.networks import FOLDER, LOCATOR, OUTLINER, probabilities, shipped_weights
from flwr_cardio.models.builtin.views import View
from flwr_cardio.models.weights import Weights

# A study of few frames has time to spare, so its outlines are averaged over these: (degrees, zoom, mirror).
VARIATIONS = ((0, 1, False), (0, 1, True), (12, 1.08, False), (12, 0.93, True), (-12, 0.93, False), (-12, 1.08, True))
LOOKS_AT_A_SLICE = 12
# In a cine of many frames each frame borrows from its neighbours instead. This is the Gaussian's width, in beats.
SMOOTHING_BEATS = 0.022


class BuiltinSegmenter:
    """Labels every frame of a short-axis cine or pair, with no annotation. `fine_tuned` replaces the outliner."""

    def __init__(self, fine_tuned: Weights | None = None) -> None:
        self.fine_tuned = fine_tuned
        weights = shipped_weights(LOCATOR), fine_tuned or shipped_weights(OUTLINER)
        self._locator, self._outliner = LOCATOR.build(weights[0]).eval(), OUTLINER.build(weights[1]).eval()
        digest = hashlib.sha256(b"".join(safetensors.numpy.save(dict(each)) for each in weights)).hexdigest()
        self._fingerprint = digest_files([*sorted(FOLDER.glob("*.py")), FOLDER.parent / "unet.py"], salt=digest)

    def fingerprint(self) -> str:
        return self._fingerprint

    @torch.inference_mode()
    def __call__(self, study: Study) -> Masks:
        view, frames = self.view(study), len(study.images)
        variations = VARIATIONS[: max(1, LOOKS_AT_A_SLICE // frames)]
        views = [view.varied(degrees=degrees, zoom=zoom, mirror=mirror) for degrees, zoom, mirror in variations]
        found = [self._outline(each) for each in views]
        masks = np.zeros(study.images.shape, np.uint8)
        for frame in range(frames):
            # Probabilities are resampled rather than labels, so that contours keep the study's own resolution.
            shares = sum(each.restore(own[frame], view.footprint) for each, own in zip(views, found, strict=True))
            masks[frame, :, *view.footprint] = tidy_heart(np.asarray(shares) / len(views))
        if not (masks == Structure.LV).any():
            raise DataError(NO_VENTRICLE)
        return masks

    def view(self, study: Study) -> View:
        """The study as the outliner sees it."""
        return look_closer(View(study, find_heart(study, self._locator), OUTLINER.side), self._outliner)

    def _outline(self, view: View) -> Tensor:
        """(frame, slice, structure, row, column), without the background."""
        frames = len(view.study.images)
        found = torch.stack([probabilities(self._outliner, view.channels(frame))[:, 1:] for frame in range(frames)])
        weight = float(np.exp(-0.5 / (SMOOTHING_BEATS * frames) ** 2))
        if weight < 0.01:
            return found
        # The last frame does not borrow from the first, since many cines stop short of a whole beat.
        padded = torch.cat([found[:1], found, found[-1:]])
        return (found + weight * (padded[:-2] + padded[2:])) / (1 + 2 * weight)
