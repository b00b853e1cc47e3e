"""The heart's neighbourhood as a segmentation network sees it."""

from dataclasses import dataclass

import numpy as np

from flwr_cardio.data.study import Images, Masks, Structure, Study
from flwr_cardio.imaging.localise import locate_heart
from flwr_cardio.imaging.window import Window, cut_window

# Intensities are scaled by a square of this side, so that crops of different sizes agree.
CENTRE_MM = 120
BLACK_AND_WHITE_PERCENTILES = (1, 99)
BRIGHTEST = 1.25
# Brings the deviation over time to about the range of the images.
MOTION_GAIN = 3
# Marks the pixels of a reference mask that the study does not cover.
OUT_OF_VIEW = len(Structure)


@dataclass(frozen=True)
class Crop:
    window: Window
    images: Images
    """(frame, slice, row, column), from 0 to about 1 whatever the scanner's range, and 0 outside the study."""
    motion: Images
    """(slice, row, column): the deviation over time, which tells the RV's blood from equally bright fat."""

    def channels(self, frame: int) -> Images:
        """(slice, channel, row, column): the frame, and the motion."""
        return np.stack([self.images[frame], self.motion], axis=1)

    def reference(self, mask: Masks) -> Masks:
        """A (slice, row, column) mask on the study's grid, resampled as the images were."""
        shares = self.window.resample(np.stack([mask == value for value in Structure]).astype(np.float32))
        return np.where(self.window.in_view, shares.argmax(axis=0), OUT_OF_VIEW).astype(np.uint8)


def crop_heart(study: Study, *, side: int, pixel_mm: float) -> Crop:
    window = cut_window(study, locate_heart(study), side=side, pixel_mm=pixel_mm)
    central = np.abs(np.arange(side) - (side - 1) / 2) * pixel_mm <= CENTRE_MM / 2
    sample = window.images[..., window.in_view & np.outer(central, central)][..., ::3]
    black, white = np.percentile(sample, BLACK_AND_WHITE_PERCENTILES).astype(np.float32)
    images = ((window.images - black) / ((white - black) or np.float32(1))).clip(0, BRIGHTEST) * window.in_view
    return Crop(window, images, MOTION_GAIN * images.std(axis=0))
