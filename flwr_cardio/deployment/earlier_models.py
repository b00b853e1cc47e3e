"""The model that a plan starts from, which the plan names by a digest of all its files."""

import re
from pathlib import Path

from flwr_cardio.errors import ModelError
from flwr_cardio.models.files import model_digest

DIGEST = re.compile("[0-9a-f]{64}")


def pinned(init: str) -> str:
    """The digest that a coordinator typed, or that of the model folder that it named."""
    if DIGEST.fullmatch(digest := init.strip().casefold()):
        return digest
    if not Path(init).expanduser().is_dir():
        raise ModelError(
            f"`init={init}` is neither a model's folder nor its 64-digit digest, which `site status` shows."
        )
    return model_digest(Path(init))
