"""A hospital's export of synthetic DICOM cines at full size."""

import shutil
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np

from flwr_cardio.data import phantom
from tools.support.exports import cine_datasets, save

PROTOCOL = {"frames": 25, "slices": 10, "rows": 208, "columns": 256, "pixel_mm": 1.4, "slice_mm": 11.0}
# Drawing one takes seconds, so each is copied with an ID, a place in the image and noise of its own.
PHANTOMS = 25
SEED = 21
MOST_SHIFT = 12
# For a study's number. It is as long as what replaces it, so that the headers stay valid.
PLACEHOLDER = "98989898"


def write_archive(root: Path, studies: int) -> None:
    """Each study goes to `root/DIAGNOSIS/ID`, as 250 files."""
    joblib.Parallel(-1)(
        joblib.delayed(_write_copies)(root, index, range(index, studies, PHANTOMS))
        for index in range(min(studies, PHANTOMS))
    )


def _write_copies(root: Path, index: int, numbers: range) -> None:
    patient, scanner = phantom.draw_patient(SEED, index), replace(phantom.draw_scanner(SEED, index), **PROTOCOL)
    # The phantom's slices run towards the apex, and the files' towards the base.
    images = phantom.PhantomSource(patient, scanner).read().images[:, ::-1]
    images = (images * (1000 / images.max())).astype("<u2")
    spacing = scanner.pixel_mm, scanner.pixel_mm, scanner.slice_mm
    uids = {"StudyInstanceUID": f"2.25.1{PLACEHOLDER}", "SeriesInstanceUID": f"2.25.2{PLACEHOLDER}"}
    datasets = cine_datasets(images, f"P{PLACEHOLDER}", spacing=spacing, **uids)
    for dataset in datasets:
        dataset.SOPInstanceUID = f"2.25.3{PLACEHOLDER}.{dataset.InstanceNumber}"
    template = root / f"template{index}"
    headers = {file.name: file.read_bytes()[: -images[0, 0].nbytes] for file in save(datasets, template)}
    shutil.rmtree(template)
    pixels = np.concatenate(images.swapaxes(0, 1))
    for number in numbers:
        random, own = np.random.default_rng(number), f"{number + 1:08}"
        folder = root / patient.label / f"P{own}"
        folder.mkdir(parents=True)
        moved = np.roll(pixels, random.integers(-MOST_SHIFT, MOST_SHIFT, 2), axis=(1, 2))
        moved += random.integers(8, size=pixels.shape[1:], dtype=np.uint16)
        for (name, header), image in zip(headers.items(), moved, strict=True):
            (folder / name).write_bytes(header.replace(PLACEHOLDER.encode(), own.encode()) + image.tobytes())
