"""Finding the heart in a whole study, so that the outliner always sees it at one size and with the RV on the left.

Every step treats a mirrored or quarter-turned image alike, so such an image gets the same outlines.
"""

import itertools
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.data.study import Spacing, Structure, Study
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.localise import locate_heart
from flwr_cardio.imaging.masks.components import largest_body
from flwr_cardio.imaging.window import cut_window
from flwr_cardio.models.builtin.networks import LOCATOR, probabilities
from flwr_cardio.models.builtin.threads import map_frames
from flwr_cardio.models.builtin.views import Heart, Pose, View, pixel_positions
from flwr_cardio.models.unet import UNet

LOCATOR_FIELD_MM = 240.0
COARSE_MM = LOCATOR_FIELD_MM / LOCATOR.side
WIDEST_FIELD_MM = 600.0
LOCATOR_SLICES = 5
KEY_FRAME_REACH_MM = 45.0
# A heart that is found further from the centre, as a share of half the field, is looked at again.
OFF_CENTRE = 0.3
CLOSER_LOOK_ZOOM = 0.87
# The outliner's field over the root of the heart's area, and its limits.
FIELD_OVER_HEART = 1.7
FIELD_MM = (70.0, 260.0)
NO_VENTRICLE = "The segmenter finds no left ventricle where the images change. Give a bright-blood short-axis cine."

Shares = NDArray[np.float32]
"""(slice, structure, row, column)"""


def find_heart(study: Study, locator: UNet) -> Heart:
    coarse = _coarse(study)
    row, column = locate_heart(coarse)
    middle = (coarse.images.shape[-1] - 1) / 2
    centre = complex(column - middle, row - middle) * COARSE_MM
    first, second = _most_different_frames(coarse, centre)

    pair = Study(study.images[[first, second]], study.spacing)
    for _ in range(2):
        pose = Pose(centre, LOCATOR_FIELD_MM / 2)
        view = View(pair, Heart(pose, 0, 1, base_first=True), LOCATOR.side)
        shares = _look(view, locator)
        volumes = [each[:, Structure.LV].sum() + each[:, Structure.RV].sum() for each in shares]
        fuller = int(volumes[1] > volumes[0])
        heart = describe_heart(_one_heart(0.7 * shares[fuller] + 0.3 * shares[1 - fuller]), view.positions)
        if abs(heart.pose.centre - centre) < OFF_CENTRE * abs(pose.right):
            break
        centre = heart.pose.centre
    return replace(heart, fullest=(first, second)[fuller], emptiest=(second, first)[fuller])


def look_closer(view: View, outliner: UNet) -> View:
    """The outliner's own first outlines give a better pose, above all for an RV that is larger than the locator saw."""
    wide = view.varied(zoom=CLOSER_LOOK_ZOOM)
    shares = probabilities(outliner, wide.channels(view.heart.fullest)).numpy()
    better = describe_heart(_one_heart(shares), wide.positions)
    return replace(view, heart=replace(view.heart, pose=better.pose, base_first=better.base_first))


def describe_heart(shares: Shares, positions: NDArray[np.complex128]) -> Heart:
    """From the outlines at end-diastole, taken as frame 0, with end-systole as frame 1."""
    left, right = shares[:, Structure.LV] + shares[:, Structure.MYOCARDIUM], shares[:, Structure.RV]
    silhouette = (left + right).max(axis=0)
    centre = np.average(positions, weights=silhouette)
    pixel_area = abs(positions[0, 1] - positions[0, 0]) * abs(positions[1, 0] - positions[0, 0])
    field_mm = np.clip(FIELD_OVER_HEART * np.sqrt(silhouette.sum() * pixel_area), *FIELD_MM)

    left_areas, right_areas = left.sum(axis=(1, 2)), right.sum(axis=(1, 2))
    left_centres = (left * positions).sum(axis=(1, 2)) / left_areas.clip(min=1)
    away_from_rv = ((left_centres[:, None, None] - positions) * right)[left_areas > 1].sum()
    direction = np.exp(1j * np.angle(away_from_rv))
    # Either hand serves the outliner. This choice only has to follow the image when that is mirrored.
    skew = np.average(((positions - centre) / direction).imag ** 3, weights=silhouette)

    areas = left_areas + 2 * right_areas
    order = np.arange(len(areas))
    base_first = np.average(order, weights=areas**3) <= np.average(order, weights=np.sqrt(areas))
    return Heart(Pose(complex(centre), complex(direction * field_mm / 2), bool(skew > 0)), 0, 1, bool(base_first))


def _coarse(study: Study) -> Study:
    rows, columns = study.images.shape[2:]
    field_mm = min(max(rows * study.spacing.row, columns * study.spacing.column), WIDEST_FIELD_MM)
    window = cut_window(
        study, ((rows - 1) / 2, (columns - 1) / 2), side=int(field_mm / COARSE_MM) + 2, pixel_mm=COARSE_MM
    )
    images = np.where(window.in_view, window.images, window.images.min())
    return Study(images, Spacing(COARSE_MM, COARSE_MM, study.spacing.slices))


def _most_different_frames(coarse: Study, centre: complex) -> tuple[int, int]:
    """Around a heart, these are end-diastole and end-systole or close to them, in either order."""
    near = np.abs(pixel_positions(coarse) - centre) < KEY_FRAME_REACH_MM
    frames = coarse.images[..., near].reshape(len(coarse.images), -1).astype(np.float64)
    # The root keeps the flare of fast blood from deciding.
    frames = np.sqrt(frames - frames.min())
    products = frames @ frames.T
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    first, second = sorted(np.unravel_index(distances.argmax(), distances.shape))
    return int(first), int(second)


def _look(view: View, locator: UNet) -> list[Shares]:
    """A few slices at each of the two frames, averaged over the square's eight symmetries."""
    count = len(view.study.spacing.slices)
    chosen = np.unique((np.arange(LOCATOR_SLICES) + 0.5) * count // LOCATOR_SLICES).astype(int).tolist()

    def at(frame: int) -> Shares:
        slices, total = view.channels(frame)[chosen], 0
        for turns, flips in itertools.product(range(4), ([], [-1])):
            found = probabilities(locator, slices.rot90(turns, (-2, -1)).flip(flips))
            total += found.flip(flips).rot90(-turns, (-2, -1)).numpy() / 8
        return np.asarray(total)

    return map_frames(at, range(2))


def _one_heart(shares: Shares) -> Shares:
    labels = shares.argmax(axis=1)
    body = largest_body(labels > Structure.BACKGROUND)
    if not (labels[body] == Structure.LV).any():
        raise DataError(NO_VENTRICLE)
    return np.asarray(shares * ndimage.binary_dilation(body, np.ones((1, 3, 3), bool))[:, None])
