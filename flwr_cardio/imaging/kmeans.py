"""Segmentation without annotation: adaptive k-means finds the left ventricle, and contours are traced from there."""

import numpy as np

from flwr_cardio.data.study import Masks, Structure, Study
from flwr_cardio.imaging import polar
from flwr_cardio.imaging.axis import find_lv_axis, key_frames
from flwr_cardio.imaging.equalise import equalise
from flwr_cardio.imaging.left_ventricle import trace_left_ventricle
from flwr_cardio.imaging.localise import locate_heart
from flwr_cardio.imaging.right_ventricle import find_right_ventricle
from flwr_cardio.imaging.window import SIDE, cut_window


def segment_kmeans(study: Study, *, equalised: bool = True) -> Masks:
    """Label every frame: (frame, slice, row, column), with the values of `Structure`.

    With `equalised`, the clusters are found after generalised histogram equalisation. Contours always follow the
    scanner's own intensities, since equalising moves the midpoint of an edge.
    """
    window = cut_window(study, locate_heart(study))
    samples = key_frames(window.images)
    axis = find_lv_axis(window, equalise(samples) if equalised else samples)
    lv = trace_left_ventricle(window.images, axis)
    rv = find_right_ventricle(window, lv)

    rows, columns = _covered(window.study_rows), _covered(window.study_columns)
    at_rows, at_columns = window.study_rows[rows], window.study_columns[columns]
    cavity, ventricle = polar.fill(lv.centres, [lv.endocardium_mm, lv.epicardium_mm], at_rows, at_columns)
    masks = np.zeros(study.images.shape, np.uint8)
    inside = masks[..., rows, columns]
    inside[rv.take(np.rint(at_rows).astype(int), axis=2).take(np.rint(at_columns).astype(int), axis=3)] = Structure.RV
    inside[ventricle] = Structure.MYOCARDIUM
    inside[cavity] = Structure.LV
    return masks


def _covered(positions: np.ndarray) -> slice:
    """The study's rows or columns that lie in the window."""
    return slice(*np.searchsorted(positions, (0, SIDE - 1)))
