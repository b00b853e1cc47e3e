import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import exposure

from flwr_cardio.imaging.equalise import equalise


def noise(seed):
    return np.random.default_rng(seed).gamma(2, 20, (3, 24, 20)).round().astype(np.float32)


@given(st.integers(0, 1000))
def test_a_mask_of_one_pixel_is_ordinary_equalisation(seed):
    images = noise(seed)
    expected = exposure.equalize_hist(images.astype(np.uint16).reshape(-1, 20)).reshape(images.shape)
    np.testing.assert_allclose(equalise(images, mask_size=1), expected, atol=1e-6)


def test_each_mask_position_spreads_one_count_over_its_range():
    # The three positions see levels 0..0, 0..4095 and 0..4095, so a third of the counts lies at 0.
    result = equalise(np.array([[0, 0, 4095]], np.float32), mask_size=3)
    np.testing.assert_allclose(result, [[(1 + 2 / 4096) / 3, (1 + 2 / 4096) / 3, 1]], rtol=1e-6)


@given(st.integers(0, 1000), st.integers(1, 5))
def test_the_order_of_intensities_is_kept_across_frames(seed, mask_size):
    images = noise(seed)
    result = equalise(images, mask_size=mask_size)
    assert result.dtype == np.float32
    assert 0 <= result.min() < result.max() == 1
    assert (np.diff(result.ravel()[images.argsort(axis=None)]) >= 0).all()


def test_the_scanners_units_do_not_matter():
    np.testing.assert_allclose(equalise(noise(0) * 16 - 1000), equalise(noise(0)), atol=1e-6)


def test_a_flat_image_is_black():
    assert not equalise(np.full((4, 4), 7, np.float32)).any()


def test_an_empty_mask_is_refused():
    with pytest.raises(ValueError, match="at least one pixel"):
        equalise(noise(0), mask_size=0)
