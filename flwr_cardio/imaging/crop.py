"""The heart's neighbourhood as the U-Net of version 0.1.0 sees it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Images, Study
from flwr_cardio.imaging.localise import locate_heart
from flwr_cardio.imaging.window import Window, cut_window

# Intensities are scaled by a square of this side, so that crops of different sizes agree.
CENTRE_MM = 120
BLACK_AND_WHITE_PERCENTILES = (1, 99)
BRIGHTEST = 1.25
# Brings the deviation over time to about the range of the images.
MOTION_GAIN = 3
EDGE_PIXELS = 3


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

    def better_centre(self, heart: NDArray[np.bool_]) -> tuple[float, float] | None:
        """Where `heart`, (row, column), runs into the crop's edge: the middle of its extent, in the study's pixels."""
        found = np.argwhere(heart & self.window.in_view)
        if not len(found) or (found.min() >= EDGE_PIXELS and found.max() < self.window.side - EDGE_PIXELS):
            return None
        middle, positions = (
            (found.min(axis=0) + found.max(axis=0)) / 2,
            (self.window.study_rows, self.window.study_columns),
        )
        row, column = (float(np.abs(at - wanted).argmin()) for at, wanted in zip(positions, middle, strict=True))
        return row, column


def crop_heart(study: Study, *, side: int, pixel_mm: float, centre: tuple[float, float] | None = None) -> Crop:
    """`centre` is a (row, column) of the study; by default, where it beats."""
    window = cut_window(study, centre or locate_heart(study), side=side, pixel_mm=pixel_mm)
    central = np.abs(np.arange(side) - (side - 1) / 2) * pixel_mm <= CENTRE_MM / 2
    sample = window.images[..., window.in_view & np.outer(central, central)][..., ::3]
    black, white = np.percentile(sample, BLACK_AND_WHITE_PERCENTILES).astype(np.float32)
    images = ((window.images - black) / ((white - black) or np.float32(1))).clip(0, BRIGHTEST) * window.in_view
    return Crop(window, images, MOTION_GAIN * images.std(axis=0))
