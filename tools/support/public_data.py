"""Public data sets, which are no part of the repository."""

import os
from pathlib import Path


def real_data(name: str) -> Path | None:
    """A public data set in the folder that FLWR_CARDIO_DATA names, if it is there."""
    root = os.environ.get("FLWR_CARDIO_DATA")
    return Path(root, name) if root and Path(root, name).exists() else None
