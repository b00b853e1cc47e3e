"""Memory while 1,000 small DICOM studies are found, checked for leaks and segmented, with a kill halfway."""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from flwr_cardio.data import phantom
from flwr_cardio.imaging.cache import Cache
from flwr_cardio.imaging.preprocess import AdaptiveKMeans, Measured, Preprocessor
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.registry import deal_cohort
from tools.support.exports import cine_datasets, save

STUDIES = 1000


def run() -> dict[str, object]:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        shape = _write_cohort(root / "export")
        killed = _watch(root, kill_at=STUDIES // 2)
        kept = {entry: entry.stat().st_mtime_ns for entry in _entries(root)}
        resumed = _watch(root)
        return {
            "ratios": {},
            "studies": STUDIES,
            "frames_slices_rows_columns": shape,
            "killed": killed,
            "resumed": resumed,
            "cached_at_kill": len(kept),
            "of_those_computed_again": sum(entry.stat().st_mtime_ns != when for entry, when in kept.items()),
            "cached_at_end": len(_entries(root)),
        }


def _write_cohort(root: Path) -> list[int]:
    """One phantom's files, copied with another ID and other noise for each patient."""
    study = phantom.PhantomSource(phantom.draw_patient(0, 0), phantom.draw_scanner(0, 0)).read()
    images = (study.images[::2, 2:5] * (1000 / study.images.max())).astype("<u2")
    spacing = study.spacing.row, study.spacing.column, study.spacing.slices[0]
    files = save(cine_datasets(images, "PATIENT#", spacing=spacing), root.with_name("template"))
    headers = [file.read_bytes()[: -images[0, 0].nbytes] for file in files]
    pixels, random = np.concatenate(images.swapaxes(0, 1)), np.random.default_rng(0)
    for n in range(STUDIES):
        folder = root / ("NOR", "DCM")[n % 2] / str(n)
        folder.mkdir(parents=True)
        noisy = pixels + random.integers(8, size=pixels.shape, dtype=np.uint16)
        for file, header, image in zip(files, headers, noisy, strict=True):
            (folder / file.name).write_bytes(header.replace(b"PATIENT#", b"P%07d" % n) + image.tobytes())
    return list(images.shape)


def _entries(root: Path) -> list[Path]:
    return list((root / "measures").glob("*/*.npz"))


def _watch(root: Path, kill_at: int = 0) -> dict[str, float]:
    """Samples the resident memory of a preprocessing run and its workers together."""
    start, peak = time.monotonic(), 0
    cpu: dict[int, float] = {}
    main = psutil.Popen([sys.executable, "-m", "benchmarks.cohort", str(root)])
    while main.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [main, *main.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in family))
            cpu.update({process.pid: sum(process.cpu_times()[:2]) for process in family})
            if 0 < kill_at <= len(_entries(root)):
                for process in family:
                    process.kill()
        time.sleep(0.5)
    if main.returncode and not kill_at:
        raise subprocess.CalledProcessError(main.returncode, main.args)
    return {"peak_mb": peak // 10**6, "seconds": time.monotonic() - start, "cpu_seconds": sum(cpu.values())}


def _preprocess(root: Path) -> None:
    settings = Settings().replace({"data.path": str(root / "export"), "data.cache": str(root / "marks")})
    (site,) = deal_cohort(settings, 1)
    results = Preprocessor(AdaptiveKMeans(), Cache(root / "measures")).measure_all(site.cases)
    if sum(isinstance(result, Measured) for result in results) != STUDIES:
        raise AssertionError("Studies were left out.")


if __name__ == "__main__":
    _preprocess(Path(sys.argv[1]))
