import numpy as np
import pytest
from scipy.cluster.vq import kmeans2
from skimage import draw, measure

from flwr_cardio.imaging.kmeans.clustering import adaptive_kmeans, find_objects, kmeans


def disc(centre, radius):
    return np.hypot(*(np.indices((80, 80)) - np.reshape(centre, (2, 1, 1)))) < radius


def test_kmeans_agrees_with_scipy():
    values = np.random.default_rng(0).normal([10, 50, 120], 9, (2000, 3)).ravel().astype(np.float32)
    seeds = np.array([0.0, 30, 80])
    np.testing.assert_allclose(kmeans(values, seeds), kmeans2(values, seeds, minit="matrix")[0], atol=0.3)


def test_objects_agree_with_scikit_image():
    planes = np.zeros((2, 80, 80), bool)
    planes[0] = disc((30, 40), 15)
    planes[1][draw.ellipse(35, 42, 8, 28, rotation=0.4)] = True
    regions = [measure.regionprops(plane.astype(int))[0] for plane in planes]
    circularity = [4 * np.pi * region.area / region.perimeter_crofton**2 for region in regions]
    objects = find_objects(planes)
    assert objects.area.tolist() == [region.area for region in regions]
    np.testing.assert_allclose(objects.centre, [region.centroid for region in regions])
    np.testing.assert_allclose(objects.circularity, circularity, atol=0.05)
    assert objects.goodness == pytest.approx(np.average(circularity, weights=objects.area), abs=0.05)


def test_a_papillary_muscle_does_not_spoil_circularity():
    assert find_objects((disc((40, 40), 15) & ~disc((40, 47), 4))[None]).goodness > 0.95


def test_reseeding_parts_pools_that_ran_together():
    image = np.zeros((80, 80), np.float32)
    image[:25] = 30
    image[45:55, 20:60] = 75
    image[disc((50, 20), 14) | disc((50, 60), 14)] = 100
    image += np.random.default_rng(0).normal(0, 1, image.shape)
    found = adaptive_kmeans(image[None], np.ones(image.shape, bool))
    assert len(found[1].area) == 1
    best = max(found, key=lambda objects: objects.goodness)
    np.testing.assert_allclose(best.centre, [(50, 20), (50, 60)], atol=0.5)
