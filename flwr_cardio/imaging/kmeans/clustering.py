"""The MF-LSTM paper's adaptive k-means: intensity clusters, re-seeded until their bright objects are roundest."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from flwr_cardio.data.study import Images
from flwr_cardio.imaging.masks.components import IN_PLANE
from flwr_cardio.imaging.window import PIXEL_MM, Floats

CLUSTERS = 3
ROUNDS = 10
MAX_RESEEDINGS = 3
HISTOGRAM_BINS = 128
MIN_OBJECT_MM2 = 36.0
# Papillary muscles are holes in the blood pool, and would spoil its circularity.
MAX_HOLE_MM2 = 200.0


@dataclass(frozen=True)
class Objects:
    """The connected regions of a stack of binary images, one entry each, in pixels."""

    plane: NDArray[np.intp]
    centre: Floats
    """(object, 2): row and column."""
    area: Floats
    circularity: Floats
    """4 pi area / perimeter^2: 1 for a disc, less for any other shape."""

    @property
    def goodness(self) -> float:
        """Mean circularity, weighted by area."""
        return float(np.average(self.circularity, weights=self.area)) if len(self.area) else 0.0


def find_objects(foreground: NDArray[np.bool_]) -> Objects:
    """Describe the regions in each plane of (plane, row, column), with their small holes filled."""
    gaps, _ = ndimage.label(~foreground, IN_PLANE)
    foreground = foreground | (np.bincount(gaps.ravel()) * PIXEL_MM**2 < MAX_HOLE_MM2)[gaps]
    labels, count = ndimage.label(foreground, IN_PLANE)
    plane, row, column = np.nonzero(foreground)
    label = labels[foreground] - 1
    padded = np.pad(foreground, ((0, 0), (1, 1), (1, 1))).view(np.uint8)
    neighbours = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]
    area = np.bincount(label, minlength=count).astype(np.float64)
    # Crofton's formula: averaged over directions, a staircase is 4 / pi times as long as the curve that it follows.
    perimeter = np.bincount(label, 4 - neighbours[foreground], count) * np.pi / 4
    means = np.column_stack([np.bincount(label, index, count) / area for index in (plane, row, column)])
    kept = area * PIXEL_MM**2 >= MIN_OBJECT_MM2
    circularity = np.minimum(4 * np.pi * area / perimeter**2, 1)
    return Objects(np.rint(means[kept, 0]).astype(np.intp), means[kept, 1:], area[kept], circularity[kept])


def kmeans(values: Images, seeds: Floats) -> Floats:
    """The rising cluster centres after `ROUNDS` of Lloyd's algorithm, run on the histogram of `values`."""
    counts, edges = np.histogram(values.astype(np.float64), HISTOGRAM_BINS)
    levels = (edges[:-1] + edges[1:]) / 2
    centres = np.sort(seeds)
    for _ in range(ROUNDS):
        cluster = np.searchsorted((centres[:-1] + centres[1:]) / 2, levels)
        size, total = (np.bincount(cluster, weights, len(centres)) for weights in (counts, counts * levels))
        centres = np.where(size > 0, total / size.clip(min=1), centres)
    return centres


def adaptive_kmeans(images: Images, region: NDArray[np.bool_]) -> list[Objects]:
    """Cluster the pixels of (plane, row, column) that lie in `region`; give the bright objects of each clustering.

    The first clustering gives the objects of its two brightest clusters together, then of its brightest alone. Each
    re-seeding adds a centre between the two brightest, which parts pools that had run together, until goodness stops
    rising.
    """
    values = images[:, region]
    centres = kmeans(values, np.quantile(values, (np.arange(CLUSTERS) + 0.5) / CLUSTERS))
    found = [find_objects(images > centres[:2].mean()), find_objects(images > centres[-2:].mean())]
    for _ in range(MAX_RESEEDINGS):
        centres = kmeans(values, np.append(centres, centres[-2:].mean()))
        found.append(find_objects(images > centres[-2:].mean()))
        if found[-1].goodness <= found[-2].goodness:
            break
    return found
