"""A model's network, whether it runs here or at a service."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.errors import ModelError
from flwr_cardio.inference.options import Server

Network = Callable[[NDArray[np.float32]], NDArray[np.float64]]
"""From standardised inputs, a study or row each, to outputs. A service's are NaN for one that could not be sent."""


@contextmanager
def open_network(place: Network | Server, model: Path) -> Iterator[Network]:
    """`place` is the local network, or the service that holds the `model`'s."""
    if isinstance(place, Server):
        # TenSEAL and httpx are slow to import, and local prediction needs neither.
        from flwr_cardio.inference.client import Client

        with Client.for_model(place, model) as client:
            yield client.logits
        return

    def checked(inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        outputs = place(inputs)
        if not np.isfinite(outputs).all():
            raise ModelError("The model gives no finite answer, so its weights are damaged. Copy or train it again.")
        return outputs

    yield checked
