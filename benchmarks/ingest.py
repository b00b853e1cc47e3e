"""From a folder of DICOM files to pixels in memory, beside SimpleITK, and the headers alone beside pydicom."""

import io
import tempfile
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK

from benchmarks.support.measure import in_turn
from flwr_cardio.data import phantom
from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.readers.dicom.elements import parse
from flwr_cardio.data.study import Images
from tools.support.exports import cine_datasets, compress_with_gdcm, save
from tools.support.public_data import real_data

REPEATS = 5
# What sorting an image into its study, slice and frame takes.
TEXTS = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID", "PatientID", "Modality")
NUMBERS = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "TriggerTime", "Rows")

Header = tuple[list[str], list[tuple[float, ...]]]


def run() -> dict[str, object]:
    SimpleITK.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    # pydicom warns of every invalid UID.
    warnings.simplefilter("ignore")
    seconds, headers = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, folder in _inputs(Path(scratch)).items():
            ours, theirs = (sorted(image.tobytes() for image in read(folder)) for read in (_ours, _simpleitk_floats))
            if ours != theirs:
                raise AssertionError(f"The two readers give different pixels for {name}.")
            timed = in_turn({"ours": partial(_ours, folder), "simpleitk": partial(_simpleitk, folder)}, REPEATS)
            seconds[name] = {reader: 1000 * cost / len(ours) for reader, cost in timed.items()}
            headers[name] = _time_headers([file.read_bytes() for file in sorted(folder.iterdir())])
    ratios = {name: own["simpleitk"] / own["ours"] for name, own in seconds.items()}
    ratios |= {f"{name}_headers": own["pydicom"] / own["ours"] for name, own in headers.items()}
    return {"ratios": ratios, "cpu_seconds_per_1000_files": seconds, "cpu_seconds_per_1000_headers": headers}


def _time_headers(files: Sequence[bytes]) -> dict[str, float]:
    readers = {"ours": _our_header, "pydicom": _pydicom_header}
    if list(map(_our_header, files)) != list(map(_pydicom_header, files)):
        raise AssertionError("The two parsers give different values.")
    timed = in_turn({name: lambda read=read: list(map(read, files)) for name, read in readers.items()}, REPEATS)
    return {name: 1000 * cost / len(files) for name, cost in timed.items()}


def _our_header(content: bytes) -> Header:
    elements = parse(content)[0]
    return [elements.text(key) for key in TEXTS], [elements.numbers(key) for key in NUMBERS]


def _pydicom_header(content: bytes) -> Header:
    """At its fastest: told which elements to keep, and to stop before the pixels."""
    header = pydicom.dcmread(io.BytesIO(content), stop_before_pixels=True, specific_tags=[*TEXTS, *NUMBERS])
    values = [header[key] for key in NUMBERS]
    numbers = [tuple(map(float, own.value if own.VM > 1 else [own.value])) for own in values]
    return [str(header.get(key, "")) for key in TEXTS], numbers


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
