"""Serve a model on encrypted inputs."""

from collections.abc import Callable
from pathlib import Path

from flwr_cardio.inference.options import ServiceOptions
from flwr_cardio.inference.protocol import Description
from flwr_cardio.inference.service import run_service
from flwr_cardio.progress import log


def serve(model: Path, options: ServiceOptions | None = None, ready: Callable[[str], None] = print) -> None:
    """Apply a model to encrypted inputs until interrupted. It spawns processes, so call it from a guarded main.

    Args:
        model: The model folder that a training run wrote.
        options: The address, TLS, token and limits. By default, port 8000 of loopback.
        ready: Gets the service's URL once it listens.

    Raises:
        CardioError: The model cannot be served, or the address cannot be used safely.

    Example:
        >>> if __name__ == "__main__":
        ...     serve(Path("run/model"), ServiceOptions(port=8100))
    """

    def announce(url: str, description: Description) -> None:
        log.info("Serving `%s` in the %s mode. Ctrl-C stops it.", description.model, description.terms.mode)
        if description.terms.mode == "assisted":
            log.warning("In this mode a client can work out the model's weights.")
        ready(url)

    run_service(model, options or ServiceOptions(), announce)
