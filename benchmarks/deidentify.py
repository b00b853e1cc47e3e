"""Files per second, and markers left, beside dicom-anonymizer. Both run in this process, on one thread."""

import tempfile
import warnings
from functools import partial
from itertools import count
from pathlib import Path

import joblib
import numpy as np
from dicomanonymizer import anonymize_dicom_file

from benchmarks.support.measure import in_turn
from flwr_cardio.api.deidentify import deidentify
from flwr_cardio.data import phantom
from tools.support.exports import cine_datasets, save
from tools.support.markers import plant
from tools.support.public_data import real_data

REPEATS = 2


def run() -> dict[str, object]:
    rates = {}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        scratch = Path(folder)
        outputs = (scratch / f"out{number}" for number in count())

        def ours(source: Path) -> Path:
            with joblib.parallel_config("sequential"):
                deidentify(source, out := next(outputs), secret=scratch / "secret")
            return out

        def theirs(source: Path) -> Path:
            out = next(outputs)
            for file in _files(source):
                (copy := out / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                anonymize_dicom_file(str(file), str(copy))
            return out

        tools = {"ours": ours, "dicom_anonymizer": theirs}
        for name, source in _inputs(scratch).items():
            seconds = in_turn({tool: partial(work, source) for tool, work in tools.items()}, REPEATS)
            rates[name] = {tool: len(_files(source)) / cost for tool, cost in seconds.items()}
        markers = _marked(scratch / "marked")
        left = {tool: _count(markers, work(scratch / "marked")) for tool, work in tools.items()}
    return {
        "ratios": {name: own["ours"] / own["dicom_anonymizer"] for name, own in rates.items()},
        "files_per_cpu_second": rates,
        "markers": {"planted": len(markers), "left": left},
    }


def _inputs(scratch: Path) -> dict[str, Path]:
    study = phantom.PhantomSource(phantom.draw_patient(0, 0), phantom.draw_scanner(0, 0)).read()
    save(cine_datasets(study.images * (1000 / study.images.max())), scratch / "phantom")
    real = {
        "sunnybrook": real_data("sunnybrook"),
        "siemens_vida": real_data("siemens_vida"),
        "hyperkinesia": real_data("hyperkinesia/1st of all"),
    }
    return {"phantom": scratch / "phantom", **{name: folder for name, folder in real.items() if folder}}


def _files(folder: Path) -> list[Path]:
    return [file for file in folder.rglob("*") if file.is_file() and file.suffix in ("", ".dcm")]


def _marked(folder: Path) -> list[bytes]:
    (dataset,) = cine_datasets(np.zeros((1, 1, 8, 8)))
    markers = plant(dataset)
    (inner := folder / markers["folder name"].decode()).mkdir(parents=True)
    dataset.save_as(inner / markers["file name"].decode(), enforce_file_format=True)
    return list(markers.values())


def _count(markers: list[bytes], out: Path) -> int:
    everything = b"".join(bytes(file.relative_to(out)) + file.read_bytes() for file in _files(out))
    return sum(marker in everything for marker in markers)
