"""The files of a model folder. Needs no torch, so that the inference service can read them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel
from pydantic.dataclasses import dataclass

from flwr_cardio.errors import ModelError
from flwr_cardio.files import digest_files, write_atomically
from flwr_cardio.settings import CHECKS

CARD_NAME = "model.json"
FOLDS_FOLDER = "folds"
MODEL_CARD_NAME = "model-card.html"
"""For people. No program reads it, and no digest covers it."""
WEIGHTS_NAME = "diagnosis.safetensors"
TABLE_WEIGHTS_NAME = "table.safetensors"
SCALE_NAME = "scale.safetensors"
FINGERPRINT_NAME = "fingerprint.txt"
"""Stands in for the weights in an exported folder."""
DIGESTS_KEY = "sha256"


@dataclass(frozen=True, config=CHECKS)
class Privacy:
    """How a model was trained under DP, as its card states it."""

    epsilon: float
    delta: float
    noise: Literal["secret", "seeded"]
    """Seeded noise can be drawn again and subtracted, so epsilon does not hold for it."""
    colluders: int = 0
    """If the sites shared the noise, the most hospitals that may side with the server for epsilon to hold."""


def write_model(folder: Path, card: BaseModel, files: Mapping[str, Mapping[str, NDArray[Any]]]) -> None:
    """Writes each file's arrays as safetensors, and then the card with a digest of each file."""
    digests = {}
    for name, arrays in files.items():
        content = safetensors.numpy.save(dict(arrays))
        write_atomically(folder / name, content)
        digests[name] = _digest(content)
    fields = card.model_dump(mode="json") | {DIGESTS_KEY: digests}
    write_atomically(folder / CARD_NAME, json.dumps(fields, indent=2).encode())


def read_card(folder: Path) -> dict[str, Any]:
    """The card's fields, once every file has been checked against its digest. Cards of version 0.1.0 hold none."""
    try:
        card: dict[str, Any] = json.loads((folder / CARD_NAME).read_bytes())
        digests = dict(card.pop(DIGESTS_KEY, {}))
        found = {file.name: _digest(file.read_bytes()) for file in folder.glob("*.safetensors") if file.name in digests}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise damaged(folder) from error
    for name, digest in digests.items():
        if found.get(name) != digest:
            raise ModelError(
                f"{folder / name} does not match its digest in {CARD_NAME}: it is missing, damaged, or from another "
                "run. Copy the whole model folder again."
            )
    return card


def damaged(folder: Path) -> ModelError:
    return ModelError(
        f"The model in {folder} is damaged, or from a later version. Copy it again, or upgrade flwr-cardio."
    )


def model_folder(folder: Path) -> Path:
    """Of a model folder, or of the run's folder around it."""
    folder = folder.expanduser()
    if (folder / "model" / CARD_NAME).is_file():
        return folder / "model"
    if not (folder / CARD_NAME).is_file():
        raise ModelError(f"{folder} holds no {CARD_NAME}. Give the `model` folder that a training run wrote.")
    return folder


def weights_file(folder: Path) -> Path:
    folder = model_folder(folder)
    if is_exported(folder):
        raise ModelError(
            f"{folder} was exported without the model's weights, and serves only `predict --server URL`. "
            "Otherwise, give the `model` folder that the training run wrote."
        )
    return folder / (TABLE_WEIGHTS_NAME if is_table_model(folder) else WEIGHTS_NAME)


def is_exported(folder: Path) -> bool:
    names = {path.name for path in model_folder(folder).glob("*")}
    return FINGERPRINT_NAME in names and names.isdisjoint([WEIGHTS_NAME, TABLE_WEIGHTS_NAME])


def task_of(folder: Path) -> str:
    """A cine model's card names no task. Where no card can be read, loading it as one says why."""
    try:
        return str(json.loads((model_folder(folder) / CARD_NAME).read_bytes())["task"])
    except (ModelError, OSError, ValueError, LookupError, TypeError):
        return "cine"


def is_table_model(folder: Path) -> bool:
    return task_of(folder) == "table"


def model_files(folder: Path) -> list[Path]:
    folder = model_folder(folder)
    return [folder / CARD_NAME, *sorted(folder.glob("[!.]*.safetensors"))]


def model_digest(folder: Path) -> str:
    files = model_files(folder)
    try:
        return digest_files(files, salt="/".join(file.name for file in files))
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename} ({error.strerror}). Copy the model again.") from error


def fingerprint(folder: Path) -> str:
    """The same for a model and for what was exported of it, and for no other model."""
    folder = model_folder(folder)
    try:
        if not is_exported(folder):
            return digest_files([folder / CARD_NAME, weights_file(folder)])
        words = (folder / FINGERPRINT_NAME).read_text(errors="replace").split()
        if not words or words != fingerprint_lines(folder, words[0]):
            raise ModelError(f"The files in {folder} are not all as one `export` wrote them. Copy the folder again.")
        return words[0]
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename}: {error.strerror}. Copy the model again.") from error


def fingerprint_lines(exported: Path, whole: str) -> list[str]:
    """The whole model's fingerprint, and a digest that ties these files to it: another's would give wrong answers."""
    return [whole, digest_files([exported / CARD_NAME, *sorted(exported.glob("[!.]*.safetensors"))], whole)]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
