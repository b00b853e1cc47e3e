"""An app's final model: a file at the sites, and at the server a stand-in that says so."""

import json
from pathlib import Path
from typing import NoReturn

import safetensors.numpy
from flwr.app import Array, ArrayRecord

from flwr_cardio.crypto.sum.packing import Manifest
from flwr_cardio.errors import FederationError, ModelError, writing
from flwr_cardio.files import write_atomically
from flwr_cardio.plugin.records import to_arrays, to_record

AT_THE_SITES = "flwr-cardio.at-the-sites"
ORDER = "flwr-cardio order 1"


def model_file(edition: int) -> str:
    """A run that calls `start` again has several editions of its model."""
    return "model.safetensors" if edition == 1 else f"model-{edition}.safetensors"


def save_arrays(record: ArrayRecord, path: Path) -> None:
    # Simulated sites share a folder, and all hold the same model.
    if path.exists():
        return
    # safetensors sorts its arrays, and an app may know them by position. One key, as it writes several in any order.
    metadata = {ORDER: json.dumps(list(record))}
    with writing(path):
        write_atomically(path, safetensors.numpy.save(dict(to_arrays(record)), metadata))


def load_arrays(path: str | Path) -> ArrayRecord:
    """The model that a site saved, as FedAvg's `result.arrays` would have held it."""
    try:
        with safetensors.safe_open(Path(path).expanduser(), "numpy") as file:
            return to_record({name: file.get_tensor(name) for name in json.loads(file.metadata()[ORDER])})
    except (OSError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise ModelError(f"{path} is not a model that a site saved. Give the path of its {model_file(1)}.") from error


class _Unreadable(Array):
    where: str

    def numpy(self) -> NoReturn:
        raise FederationError(
            f"The server cannot read the trained model, so it cannot save or use `result.arrays`. {self.where} "
            "Remove these lines from the ServerApp, and read that file with `flwr_cardio.load_arrays`."
        )


def stand_in(manifest: Manifest, where: str) -> ArrayRecord:
    """Names, shapes and types, which are public. An empty record would let an app save an empty model unawares."""
    record = ArrayRecord()
    for entry in manifest.entries:
        if entry.part == "model":
            record[entry.name] = array = _Unreadable(entry.dtype, entry.shape, AT_THE_SITES, b"")
            array.where = where
    return record
