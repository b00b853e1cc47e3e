"""Serve a model on encrypted inputs."""

from collections.abc import Callable
from pathlib import Path

from flwr_cardio.inference.options import ServiceOptions
from flwr_cardio.inference.service import run_service


def serve(model: Path, options: ServiceOptions | None = None, ready: Callable[[str], None] = print) -> None:
    """Apply a model to encrypted inputs until interrupted. It spawns processes, so call it from a guarded main.

    Args:
        model: The model folder that a training run wrote.
        options: The address, TLS, token and limits. By default, port 8000 of loopback.
        ready: Gets the service's URL once it listens.

    Raises:
        CardioError: The model cannot be served, or the address cannot be used safely.

    Examples:
        >>> if __name__ == "__main__":
        ...     serve(Path("run/model"), ServiceOptions(port=8100))
    """
    run_service(model, options or ServiceOptions(), ready)
