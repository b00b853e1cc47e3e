"""The segmenter that models of version 0.1.0 hold: a U-Net that sees one slice and its motion."""

import hashlib
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from flwr_cardio.data.study import Images, Masks, Structure, Study
from flwr_cardio.errors import DataError
from flwr_cardio.files import digest_files
from flwr_cardio.imaging.crop import Crop, crop_heart
from flwr_cardio.imaging.masks.components import keep_one_heart
from flwr_cardio.models import unet
from flwr_cardio.models.weights import Weights, best_device, set_weights

SIDE = 96
PIXEL_MM = 1.75
NO_VENTRICLE = "The segmenter finds no left ventricle where the cine moves. Give a bright-blood short-axis cine."


class UnetSegmenter:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self._network = unet.UNet(channels=2, widths=(24, 40, 64, 80), first_kernel=6)
        set_weights(self._network, weights)
        self._network.eval().to(best_device())
        weights_digest = hashlib.sha256(safetensors.numpy.save(dict(weights))).hexdigest()
        self._fingerprint = digest_files([Path(__file__), Path(unet.__file__)], salt=weights_digest)

    def fingerprint(self) -> str:
        return self._fingerprint

    @torch.inference_mode()
    def __call__(self, study: Study) -> Masks:
        crop = crop_heart(study, side=SIDE, pixel_mm=PIXEL_MM)
        # Motion can be strongest at one wall of a large heart, and the crop around it then cuts off the RV.
        glimpse = keep_one_heart(self._probabilities(crop, 0).argmax(axis=1).astype(np.uint8)[None])
        if centre := crop.better_centre(np.asarray(glimpse.any(axis=(0, 1)))):
            crop = crop_heart(study, side=SIDE, pixel_mm=PIXEL_MM, centre=centre)
        # Probabilities are resampled rather than labels, so that contours keep the study's own resolution.
        found = [crop.window.restore(self._probabilities(crop, t)).argmax(axis=1) for t in range(len(study.images))]
        masks = np.zeros(study.images.shape, np.uint8)
        masks[..., *crop.window.footprint] = keep_one_heart(np.array(found, np.uint8))
        if not (masks == Structure.LV).any():
            raise DataError(NO_VENTRICLE)
        return masks

    def _probabilities(self, crop: Crop, frame: int) -> Images:
        """(slice, structure, row, column)"""
        logits: torch.Tensor = self._network(torch.from_numpy(crop.channels(frame)).to(best_device()))
        return logits.contiguous().softmax(dim=1).cpu().numpy()
