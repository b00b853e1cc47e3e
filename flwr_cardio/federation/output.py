"""The folder that a run's results go to."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from flwr_cardio.errors import writing
from flwr_cardio.files import sync_folder

RESULTS = (
    "model",
    "folds",
    "trained-on.safetensors",
    "report.html",
    "metrics.json",
    "table1.csv",
    "table1-by-site.csv",
)


@contextmanager
def new_results(out: Path) -> Iterator[Path]:
    """Yields a folder to fill, whose files then move into `out`. Results already there move to `earlier-N`."""
    with writing(out), tempfile.TemporaryDirectory(dir=out, prefix=".draft-") as draft:
        yield Path(draft)
        set_aside(out, {*RESULTS, *(path.name for path in Path(draft).iterdir())})
        for path in Path(draft).iterdir():
            path.rename(out / path.name)
        sync_folder(out)


def set_aside(out: Path, names: Iterable[str]) -> None:
    earlier = next(folder for n in itertools.count(1) if not (folder := out / f"earlier-{n}").exists())
    with writing(out):
        for name in names:
            if (out / name).exists():
                earlier.mkdir(exist_ok=True)
                (out / name).rename(earlier / name)
