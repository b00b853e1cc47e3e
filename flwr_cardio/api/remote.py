"""Reach a model that `serve` holds."""

from pathlib import Path

from flwr_cardio.inference.client import Client
from flwr_cardio.inference.options import Server


def connect(server: Server, model: Path) -> Client:
    """Open a connection to an inference service. A secret key is kept in the user's cache.

    Args:
        server: Its URL, and any token and certificate.
        model: The served model's folder, or what `export` wrote of it.

    Returns:
        A client, to be used in a `with` block, whose `logits` maps standardised inputs to the model's outputs.

    Raises:
        CardioError: The service cannot be reached, or holds another model.

    Examples:
        >>> with connect(Server("http://127.0.0.1:8000"), Path("for-clients")) as client:
        ...     logits = client.logits(inputs)
    """
    return Client.for_model(server, model)
