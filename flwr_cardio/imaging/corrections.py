"""Measuring a study whose contours a clinician has corrected."""

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Masks, Structure, Study
from flwr_cardio.imaging.masks.outlines import outlines_whole_heart, trusted_slices
from flwr_cardio.imaging.measures import measure
from flwr_cardio.imaging.segmenters import Segmenter, run_segmenter

# Of the segmenter's LV. A correction removes a slice or two of atrium; leaving out more means that work stopped there.
MOST_REMOVED = 0.3


def measure_corrected(study: Study, segmenter: Segmenter) -> tuple[Masks, NDArray[np.float64]]:
    """The masks and their (frame, measure) curves, with the study's own masks in place of the segmenter's.

    Often only end-diastole and end-systole are corrected. The frames between them then get a share of each
    correction, since a step in a curve would read as motion.
    """
    frames, corrected = len(study.images), sorted(study.masks)
    if len(corrected) == frames and all(map(outlines_whole_heart, study.masks.values())):
        masks = np.stack([study.masks[frame] for frame in corrected])
        return masks, measure(masks, study.spacing)
    masks = run_segmenter(segmenter, study)
    curves = measure(masks, study.spacing)
    if not corrected:
        return masks, curves
    merged = masks.copy()
    for frame in corrected:
        slices = _corrected_slices(masks[frame], study.masks[frame])
        merged[frame, slices] = _overlay(masks[frame, slices], study.masks[frame][slices])
    changes = (measure(merged, study.spacing) - curves)[corrected]
    shifts = np.column_stack([np.interp(np.arange(frames), corrected, change, period=frames) for change in changes.T])
    return merged, np.asarray((curves + shifts).clip(min=0))


def _corrected_slices(found: Masks, given: Masks) -> NDArray[np.bool_]:
    """Slices left empty beside the outlined ones are corrections too, unless they hold much of the heart."""
    outlined, cavity = np.asarray(given.any(axis=(1, 2))), np.count_nonzero(found == Structure.LV, axis=(1, 2))
    return outlined if cavity[~outlined].sum() > MOST_REMOVED * cavity.sum() else trusted_slices(given)


def _overlay(found: Masks, given: Masks) -> Masks:
    """A structure that `given` leaves out stays as found. Where the cavity shrinks, the wall takes its place."""
    kept = found.copy()
    if Structure.LV in given:
        kept[found == Structure.LV] = Structure.MYOCARDIUM
    if Structure.MYOCARDIUM in given:
        kept[kept == Structure.MYOCARDIUM] = Structure.BACKGROUND
    if Structure.RV in given:
        kept[kept == Structure.RV] = Structure.BACKGROUND
    return np.where(given > 0, given, kept)
