"""The segmenter that models of version 0.1.0 hold: a U-Net that sees one slice and its motion."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray

from flwr_cardio.data.study import Images, Masks, Structure, Study
from flwr_cardio.errors import DataError
from flwr_cardio.files import digest_files
from flwr_cardio.imaging.localise import locate_heart
from flwr_cardio.imaging.masks.components import keep_one_heart
from flwr_cardio.imaging.window import Window, cut_window
from flwr_cardio.models import unet
from flwr_cardio.models.weights import Weights, best_device, set_weights

SIDE = 96
PIXEL_MM = 1.75
# Intensities are scaled by a square of this side, so that crops of different sizes agree.
CENTRE_MM = 120
BLACK_AND_WHITE_PERCENTILES = (1, 99)
BRIGHTEST = 1.25
# Brings the deviation over time to about the range of the images.
MOTION_GAIN = 3
EDGE_PIXELS = 3
NO_VENTRICLE = "The segmenter finds no left ventricle where the cine moves. Give a bright-blood short-axis cine."


@dataclass(frozen=True)
class Crop:
    window: Window
    images: Images
    """(frame, slice, row, column), from 0 to about 1 whatever the scanner's range, and 0 outside the study."""
    motion: Images
    """(slice, row, column): the deviation over time, which tells the RV's blood from equally bright fat."""

    def better_centre(self, heart: NDArray[np.bool_]) -> tuple[float, float] | None:
        """Where `heart`, (row, column), runs into the crop's edge: the middle of its extent, in the study's pixels."""
        found = np.argwhere(heart & self.window.in_view)
        if not len(found) or (found.min() >= EDGE_PIXELS and found.max() < SIDE - EDGE_PIXELS):
            return None
        middle = (found.min(axis=0) + found.max(axis=0)) / 2
        positions = self.window.study_rows, self.window.study_columns
        row, column = (float(np.abs(at - wanted).argmin()) for at, wanted in zip(positions, middle, strict=True))
        return row, column


def crop_heart(study: Study, centre: tuple[float, float] | None = None) -> Crop:
    """`centre` is a (row, column) of the study; by default, where it beats."""
    window = cut_window(study, centre or locate_heart(study), side=SIDE, pixel_mm=PIXEL_MM)
    central = np.abs(np.arange(SIDE) - (SIDE - 1) / 2) * PIXEL_MM <= CENTRE_MM / 2
    sample = window.images[..., window.in_view & np.outer(central, central)][..., ::3]
    black, white = np.percentile(sample, BLACK_AND_WHITE_PERCENTILES).astype(np.float32)
    images = ((window.images - black) / ((white - black) or np.float32(1))).clip(0, BRIGHTEST) * window.in_view
    return Crop(window, images, MOTION_GAIN * images.std(axis=0))


class UnetSegmenter:
    def __init__(self, weights: Weights) -> None:
        self._network = unet.UNet(channels=2, widths=(24, 40, 64, 80), first_kernel=6)
        set_weights(self._network, weights)
        self._network.eval().to(best_device())
        weights_digest = hashlib.sha256(safetensors.numpy.save(dict(weights))).hexdigest()
        self._fingerprint = digest_files([Path(__file__), Path(unet.__file__)], salt=weights_digest)

    def fingerprint(self) -> str:
        return self._fingerprint

    @torch.inference_mode()
    def __call__(self, study: Study) -> Masks:
        crop = crop_heart(study)
        # Motion can be strongest at one wall of a large heart, and the crop around it then cuts off the RV.
        glimpse = keep_one_heart(self._probabilities(crop, 0).argmax(axis=1).astype(np.uint8)[None])
        if centre := crop.better_centre(np.asarray(glimpse.any(axis=(0, 1)))):
            crop = crop_heart(study, centre)
        # Probabilities are resampled rather than labels, so that contours keep the study's own resolution.
        found = [crop.window.restore(self._probabilities(crop, t)).argmax(axis=1) for t in range(len(study.images))]
        masks = np.zeros(study.images.shape, np.uint8)
        masks[..., *crop.window.footprint] = keep_one_heart(np.array(found, np.uint8))
        if not (masks == Structure.LV).any():
            raise DataError(NO_VENTRICLE)
        return masks

    def _probabilities(self, crop: Crop, frame: int) -> Images:
        """(slice, structure, row, column)"""
        channels = np.stack([crop.images[frame], crop.motion], axis=1)
        logits: torch.Tensor = self._network(torch.from_numpy(channels).to(best_device()))
        return logits.contiguous().softmax(dim=1).cpu().numpy()
