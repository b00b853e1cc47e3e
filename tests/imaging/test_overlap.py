import numpy as np
import pytest
from scipy.spatial import distance

from flwr_cardio.imaging.masks.agreement import dice


def test_dice_agrees_with_scipy():
    a, b = np.random.default_rng(0).random((2, 9, 7)) > 0.6
    assert dice(a, b) == pytest.approx(1 - distance.dice(a.ravel(), b.ravel()))


def test_two_empty_masks_agree():
    empty = np.zeros(4, bool)
    assert (dice(empty, empty), dice(empty, ~empty)) == (1, 0)


def test_masks_are_not_broadcast():
    with pytest.raises(ValueError, match="shapes"):
        dice(np.ones((2, 4), bool), np.ones(4, bool))
