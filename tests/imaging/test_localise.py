import numpy as np
import pytest

from flwr_cardio.data.study import Spacing, Study
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.localise import locate_heart

HEART_MM = (140, 200)
VESSELS_MM = [(230, 190), (250, 80), (50, 60)]


def chest(pixel_mm=(1.5, 1.5), slices=2):
    """A full field with a beating disc, and vessels that flicker three times as strongly."""
    down, across = np.arange(0, 300, pixel_mm[0])[:, None], np.arange(0, 320, pixel_mm[1])
    pulse = np.cos(np.linspace(0, 2 * np.pi, 12, endpoint=False))[:, None, None, None]
    images = np.random.default_rng(0).normal(40, 4, (12, slices, down.size, across.size))
    images += 100 * (np.hypot(down - HEART_MM[0], across - HEART_MM[1]) < 24 + 6 * pulse)
    for row, column in VESSELS_MM:
        images += 150 * (1 + pulse) * (np.hypot(down - row, across - column) < 11)
    return Study(images.astype(np.float32), Spacing(*pixel_mm, (8.0,) * slices))


@pytest.mark.parametrize(("pixel_mm", "slices"), [((1.5, 1.5), 1), ((0.7, 2.1), 2), ((3.5, 3.5), 20)])
def test_the_heart_wins_over_pulsating_vessels(pixel_mm, slices):
    np.testing.assert_allclose(np.multiply(locate_heart(chest(pixel_mm, slices)), pixel_mm), HEART_MM, atol=6)


@pytest.mark.parametrize("gain", [1e-6, 1e4])
def test_phase_and_intensity_range_do_not_matter(gain):
    study = chest()
    changed = Study((np.roll(study.images, 5, axis=0) - 500) * gain, study.spacing)
    assert locate_heart(changed) == pytest.approx(locate_heart(study), abs=0.01)


@pytest.mark.parametrize(("gain", "noise"), [(0, 0), (1, 0), (1, 5), (0, 5)])
def test_a_still_cine_is_refused(gain, noise):
    study = chest()
    images = np.random.default_rng(0).normal(gain * study.images[[0] * 7], noise).astype(np.float32)
    with pytest.raises(DataError, match="Nothing in the cine beats"):
        locate_heart(Study(images, study.spacing))
