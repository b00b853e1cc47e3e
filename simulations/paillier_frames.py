"""What a server can compute from an encrypted study with only public keys: a sum of frames, and a linear layer."""

import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from numpy.typing import NDArray

from flwr_cardio.cli.failure import exit_on_failure
from flwr_cardio.crypto.linear import decrypt_images, linear_layer, sum_frames
from flwr_cardio.crypto.studies.pixels import HEADROOM, Pixels
from flwr_cardio.crypto.studies.study_file import StudyFile, write_study
from flwr_cardio.crypto.studies.study_keys import PrivateStudyKey, PublicStudyKey
from flwr_cardio.data import phantom
from flwr_cardio.data.cohort import open_cohort
from simulations.common import print_table


def first_harmonic(frames: int) -> NDArray[np.int64]:
    """A cosine and a sine over the beat, as finely as the headroom allows. Their outputs show what moves with it."""
    angles = 2 * np.pi * np.arange(frames) / frames
    waves = np.stack([np.cos(angles), np.sin(angles)])
    return np.trunc(waves * 2 ** (HEADROOM - 1) / np.abs(waves).sum(axis=1).max()).astype(np.int64)


def serve(file: Path, key: PublicStudyKey) -> dict[str, tuple[bytes, float]]:
    """The server's side: each encrypted result, and its seconds."""
    frames = StudyFile.verified(file.read_bytes(), sender=key, recipient=key).frames
    start = time.perf_counter()
    total = sum_frames(key, frames)
    middle = time.perf_counter()
    harmonic = linear_layer(key, frames, first_harmonic(frames.count))
    return {"Sum of frames": (total, middle - start), "Linear layer": (harmonic, time.perf_counter() - middle)}


def demonstrate(images: Pixels, key: PrivateStudyKey, file: Path) -> None:
    file.write_bytes(write_study(images, b"", sender=key, recipient=key.public))
    results = serve(file, key.public)
    coding = StudyFile.verified(file.read_bytes(), sender=key.public, recipient=key.public).unseal(key).coding
    weights = {"Sum of frames": np.ones((1, len(images))), "Linear layer": first_harmonic(len(images))}
    rows = []
    for name, (result, seconds) in results.items():
        start = time.perf_counter()
        outputs = decrypt_images(key, result, coding, images.shape[1:])
        decrypting = time.perf_counter() - start
        error = np.abs(outputs - np.tensordot(weights[name], images.astype(np.float64), 1)).max()
        rows.append(
            [name, len(outputs), f"{seconds:.1f}", f"{decrypting:.1f}", f"{len(result) / 1e6:.2f}", f"{error:g}"]
        )
    print(f"{' x '.join(map(str, images.shape))} pixels in {file.stat().st_size / 1e6:.1f} MB")
    print_table(["Result", "Images", "Server, s", "Decryption, s", "MB", "Largest difference from NumPy"], rows)


def main(
    study: Annotated[Path | None, typer.Argument(help="A study. Default: one slice of the phantom.")] = None,
) -> None:
    """Encrypt a study with a new key, compute on its file, and compare the decrypted results with NumPy's."""
    if study is None:
        images = phantom.PhantomSource(phantom.draw_patient(0, 0), phantom.draw_scanner(0, 0)).read().images[:, 3:4]
    else:
        images = open_cohort(study, any_view=True).cases[0].source.read().images
    with tempfile.TemporaryDirectory() as folder:
        demonstrate(images, PrivateStudyKey.generate(), Path(folder, "study.cine"))


if __name__ == "__main__":
    with exit_on_failure():
        typer.run(main)
