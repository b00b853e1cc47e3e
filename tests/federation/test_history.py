import numpy as np
import pytest

from flwr_cardio.federation.history import History, file_under


@pytest.mark.parametrize("arrange", [list, reversed])
def test_curves_keep_their_places_in_whatever_order_the_totals_arrive(arrange):
    filed = file_under("curve", 0, {"Training loss": np.array([3, 4]), "Accuracy": np.array([1, 2])}, 1)
    history = History(dict(arrange(filed.items())))
    assert history.summarise(0) == "Accuracy 0.500, Training loss 0.750"
    assert list(history.curves(0, 1).items()) == [("Accuracy", [0.5]), ("Training loss", [0.75])]
