"""From a folder of DICOM files to pixels in memory, beside SimpleITK, each on one thread."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK

from benchmarks.support.measure import in_turn
from flwr_cardio.data import phantom
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.study import Images
from tools.support.exports import cine_datasets, compress_with_gdcm, save
from tools.support.public_data import real_data

REPEATS = 5


def run() -> dict[str, object]:
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, folder in _inputs(Path(scratch)).items():
            ours, theirs = (sorted(image.tobytes() for image in read(folder)) for read in (_ours, _simpleitk_floats))
            if ours != theirs:
                raise AssertionError(f"The two readers give different pixels for {name}.")
            timed = in_turn({"ours": partial(_ours, folder), "simpleitk": partial(_simpleitk, folder)}, REPEATS)
            seconds[name] = {reader: 1000 * cost / len(ours) for reader, cost in timed.items()}
    return {
        "ratios": {name: own["simpleitk"] / own["ours"] for name, own in seconds.items()},
        "cpu_seconds_per_1000_files": seconds,
    }


def _inputs(scratch: Path) -> dict[str, Path]:
    """Each is one series in one folder, which SimpleITK reads as a flat pile of images."""
    study = phantom.PhantomSource(phantom.draw_patient(0, 0), phantom.draw_scanner(0, 0)).read()
    datasets = cine_datasets(study.images * (1000 / study.images.max()))
    save(datasets, scratch / "plain")
    for path in save(datasets, scratch / "jpeg"):
        compress_with_gdcm(path)
    inputs = {"phantom": scratch / "plain", "phantom_jpeg_lossless": scratch / "jpeg"}
    if sunnybrook := real_data("sunnybrook"):
        inputs["sunnybrook"] = min(sunnybrook.rglob("*.dcm")).parent
    return inputs


def _ours(folder: Path) -> Images:
    images = open_cohort(folder).cases[0].source.read().images
    return images.reshape(-1, *images.shape[2:])


def _simpleitk(folder: Path) -> Images:
    reader = SimpleITK.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    return SimpleITK.GetArrayFromImage(reader.Execute())


def _simpleitk_floats(folder: Path) -> Images:
    return _simpleitk(folder).astype(np.float32)
