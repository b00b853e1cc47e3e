"""Outlining every frame of a study."""

import hashlib

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from flwr_cardio.data.study import Masks, Structure, Study
from flwr_cardio.errors import DataError
from flwr_cardio.files import digest_files
from flwr_cardio.imaging.masks.components import tidy_heart
from flwr_cardio.models.builtin.consistency import settle_slices, smooth_over_time
from flwr_cardio.models.builtin.locator import NO_VENTRICLE, find_heart, look_closer
from flwr_cardio.models.builtin.networks import FOLDER, LOCATOR, OUTLINER, probabilities, shipped_weights
from flwr_cardio.models.builtin.threads import inference_on_one_core, map_frames
from flwr_cardio.models.builtin.views import View, pixel_positions
from flwr_cardio.models.weights import Weights

# Each look at a frame takes the next of these, so that the outliner's whims average out: (degrees, zoom, mirror).
VARIATIONS = ((0, 1, False), (0, 1, True), (12, 1.08, False), (12, 0.93, True), (-12, 0.93, False), (-12, 1.08, True))
# A study of few frames has the time for several looks at each.
LOOKS_AT_A_SLICE = 12
# With this many frames, neighbours are so alike that they can stand in for a second look.
FRAMES_TO_SMOOTH = 20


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

    @inference_on_one_core()
    def __call__(self, study: Study) -> Masks:
        view = self.view(study)
        shares = settle_slices(self._outline(view))
        positions = pixel_positions(study)[view.footprint]
        masks = np.zeros(study.images.shape, np.uint8)
        # Probabilities are resampled rather than labels, so that contours keep the study's own resolution.
        masks[..., *view.footprint] = map_frames(lambda own: tidy_heart(view.restore(own, positions).numpy()), shares)
        if not (masks == Structure.LV).any():
            raise DataError(NO_VENTRICLE)
        return masks

    def view(self, study: Study) -> View:
        """The study as the outliner sees it."""
        return look_closer(View(study, find_heart(study, self._locator), OUTLINER.side), self._outliner)

    def _outline(self, view: View) -> Tensor:
        """Probabilities as (frame, slice, structure, row, column), without the background."""
        frames = len(view.study.images)
        views = [view.varied(degrees=degrees, zoom=zoom, mirror=mirror) for degrees, zoom, mirror in VARIATIONS]

        def look(frame: int, variation: View) -> Tensor:
            found = probabilities(self._outliner, variation.channels(frame))[:, 1:]
            return variation.restore(found, view.positions)

        if frames >= FRAMES_TO_SMOOTH:
            # Counted from end-diastole, so that it does not matter at which phase the cine starts.
            turns = (np.arange(frames) - view.heart.fullest) % frames % 2
            looks = map_frames(lambda frame: look(frame, views[turns[frame]]), range(frames))
            return smooth_over_time(torch.stack(looks))
        views = views[: max(1, LOOKS_AT_A_SLICE // frames)]
        looks = map_frames(lambda frame: torch.stack([look(frame, each) for each in views]).mean(dim=0), range(frames))
        return torch.stack(looks)
