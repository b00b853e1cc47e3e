"""Choosing the pictures that show how a study was segmented."""

import numpy as np

from flwr_cardio.data.study import Masks, Structure, Study
from flwr_cardio.imaging.cycle import end_diastole, end_systole
from flwr_cardio.report.content import Overlay

VIEW_MM = 150
WHITE_PERCENTILE = 99.5


def extreme_phases(title: str, study: Study, masks: Masks) -> list[Overlay]:
    """The middle slice around the heart, at its fullest and its emptiest; among frames with a reference, if any."""
    volumes = np.count_nonzero(masks == Structure.LV, axis=(1, 2, 3))
    fullest, emptiest = end_diastole(volumes), end_systole(volumes)
    if len(study.masks) > 1:
        emptiest, *_, fullest = sorted(study.masks, key=lambda frame: np.sum(study.masks[frame] == Structure.LV))
    middle = masks.shape[1] // 2
    heart = np.argwhere(masks[fullest].any(axis=0))
    centre = heart.mean(axis=0) if len(heart) else np.array(masks.shape[2:]) / 2
    sizes = np.minimum(VIEW_MM // np.array([study.spacing.row, study.spacing.column]), masks.shape[2:]).astype(int)
    top, left = np.clip(centre - sizes / 2, 0, masks.shape[2:] - sizes).astype(int)
    view = middle, slice(top, top + sizes[0]), slice(left, left + sizes[1])
    black, white = np.percentile(study.images[:, *view], [0, WHITE_PERCENTILE])
    return [
        Overlay(
            caption=f"{title}, {phase}",
            image=((study.images[frame][view] - black) / ((white - black) or 1)).clip(0, 1).astype(np.float32),
            mask=masks[frame][view],
            reference=study.masks[frame][view] if frame in study.masks else None,
            pixel_aspect=study.spacing.row / study.spacing.column,
        )
        for phase, frame in (("end-diastole", fullest), ("end-systole", emptiest))
    ]
