import numpy as np
from scipy import ndimage

from flwr_cardio.imaging.kmeans import polar
from flwr_cardio.imaging.window import PIXEL_MM


def test_rays_agree_with_scipy_even_beyond_the_edge():
    rng = np.random.default_rng(0)
    images, centres = rng.random((2, 3, 20, 24), np.float32), rng.uniform(5, 15, (2, 3, 2))
    radii_mm = np.arange(0.0, 40, 3)
    points = centres[1, 2, :, None, None] + polar.DIRECTIONS.T[..., None] * radii_mm / PIXEL_MM
    expected = ndimage.map_coordinates(images[1, 2], points, order=1, mode="nearest")
    np.testing.assert_allclose(polar.sample_rays(images, centres, radii_mm)[1, 2], expected, atol=3e-3)


def test_the_best_loop_ignores_a_distant_lure():
    loop = np.rint(10 + 3 * np.sin(polar.ANGLES)).astype(int)
    scores = np.eye(30, dtype=np.float32)[loop]
    scores[0, 25] = 3
    np.testing.assert_array_equal(polar.best_loop(scores, bend_cost=0.1), loop)


def test_the_hull_bridges_a_dent_with_its_chord():
    dented = np.full(polar.RAYS, 20.0)
    dented[[-1, 0, 1]] = 8
    expected = np.where(dented < 20, 20 * np.cos(polar.ANGLES[2]) / np.cos(polar.ANGLES), 20)
    np.testing.assert_allclose(polar.convex(dented), expected)


def test_an_off_centre_circle_fills_and_recentres():
    offset, radius = np.array([3.0, -4.0]), 12
    along = polar.DIRECTIONS @ offset
    radii_mm = (along + np.sqrt(radius**2 - offset @ offset + along**2))[None, None] * PIXEL_MM
    np.testing.assert_allclose(polar.centre_offset(radii_mm)[0, 0], offset, atol=1e-6)
    pixels = np.arange(40.0)
    (inside,) = polar.fill(np.full((1, 1, 2), 20.0), [radii_mm], pixels, pixels)
    distance = np.hypot(pixels[:, None] - 23, pixels - 16)
    assert np.abs(distance[inside[0, 0] != (distance < radius)] - radius).max(initial=0) < 0.15
