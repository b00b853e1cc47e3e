"""Segmentation without annotation: adaptive k-means finds the left ventricle, and contours are traced from there.

It departs from the MF-LSTM paper where that method failed:

- Every clustering, frame and slice votes for the LV, because the roundest object in one image is often a vessel.
- The contours are traced along rays from that object, because a threshold leaves out papillary muscles and gives no
  wall.
- The paper describes its equalisation only for a mask of one pixel. Ours has 3 by 3, which adds contrast across edges.

It suits only bright-blood short-axis cines, and does not recognise a long-axis view. From a single slice the LV is
sometimes not found. The RV is cut off 55 mm from the septum, and at the window's edge.
"""

import numpy as np

from flwr_cardio.data.study import Masks, Structure, Study
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.kmeans import polar
from flwr_cardio.imaging.kmeans.axis import find_lv_axis
from flwr_cardio.imaging.kmeans.left_ventricle import trace_left_ventricle
from flwr_cardio.imaging.kmeans.right_ventricle import trace_right_ventricle
from flwr_cardio.imaging.localise import locate_heart
from flwr_cardio.imaging.window import cut_window

NO_VENTRICLE = (
    "No left ventricle was found: no round pool of blood in a darker wall lies where the cine moves. "
    "Give a bright-blood short-axis cine."
)


def segment_kmeans(study: Study, *, equalised: bool = True) -> Masks:
    """Label every frame: (frame, slice, row, column), with the values of `Structure`.

    With `equalised`, the clusters are found after generalised histogram equalisation. Contours always follow the
    scanner's own intensities, since equalising moves the midpoint of an edge.
    """
    window = cut_window(study, locate_heart(study))
    axis = find_lv_axis(window, equalised=equalised)
    if axis is None:
        raise DataError(NO_VENTRICLE)
    lv = trace_left_ventricle(window.images, axis)
    present = lv.present
    if not present.any():
        raise DataError(NO_VENTRICLE)

    # From the outside in, since each is painted over the one before.
    contours = {
        Structure.RV: trace_right_ventricle(lv),
        Structure.MYOCARDIUM: lv.epicardium_mm,
        Structure.LV: lv.endocardium_mm,
    }
    rows, columns = window.footprint
    insides = polar.fill(lv.centres, list(contours.values()), window.study_rows[rows], window.study_columns[columns])
    masks = np.zeros(study.images.shape, np.uint8)
    for structure, inside in zip(contours, insides, strict=True):
        masks[..., rows, columns][inside] = structure
    masks[:, ~present] = Structure.BACKGROUND
    return masks
