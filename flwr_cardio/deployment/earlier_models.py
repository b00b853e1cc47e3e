"""The model that a plan starts from, which the plan names by a digest of all its files."""

import re
from pathlib import Path

from flwr_cardio.errors import ModelError
from flwr_cardio.files import digest_files
from flwr_cardio.models.files import CARD_NAME, model_folder

DIGEST = re.compile("[0-9a-f]{64}")


def model_files(folder: Path) -> list[Path]:
    folder = model_folder(folder)
    return [folder / CARD_NAME, *sorted(folder.glob("[!.]*.safetensors"))]


def model_digest(folder: Path) -> str:
    files = model_files(folder)
    try:
        return digest_files(files, salt="/".join(file.name for file in files))
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename} ({error.strerror}). Copy the model again.") from error


def pinned(init: str) -> str:
    """The digest that a coordinator typed, or that of the model folder that it named."""
    if DIGEST.fullmatch(digest := init.strip().casefold()):
        return digest
    if not Path(init).expanduser().is_dir():
        raise ModelError(
            f"`init={init}` is neither a model's folder nor its 64-digit digest, which `site status` shows."
        )
    return model_digest(Path(init))
