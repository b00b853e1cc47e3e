"""The table that `measure` writes, and what becomes of an earlier one."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from flwr_cardio.anonymisation.output import as_csv
from flwr_cardio.diagnosis.measurements import Measurement
from flwr_cardio.errors import OutputError, writing
from flwr_cardio.files import is_replaceable, prepare_output, write_atomically
from flwr_cardio.progress import log

MARK = "aha16_thickening_percent"
DECIMALS = 2


def check_table(out: Path) -> None:
    """Before the long work."""
    if out.suffix.casefold() != ".csv":
        raise OutputError(f"The table is written as CSV, so its name must end in .csv, unlike {out}.")
    if not is_replaceable(out, MARK):
        raise OutputError(f"{out} exists, and is no table that `measure` wrote. Give another `--out`.")
    prepare_output(out.parent, "--out")


def write_table(out: Path, measurements: Sequence[Measurement]) -> None:
    """An earlier table that differs is kept beside it, since it may be of other studies or hold someone's notes."""
    content = as_csv(pd.DataFrame([{name: _text(cell) for name, cell in _cells(own).items()} for own in measurements]))
    with writing(out, "--out"):
        if out.exists() and out.read_bytes() not in (b"", content):
            names = (out.with_stem(f"{out.stem}-earlier-{number}") for number in itertools.count(1))
            log.info("The earlier table is now %s.", out.rename(next(itertools.filterfalse(os.path.lexists, names))))
        write_atomically(out, content)


def _cells(own: Measurement) -> dict[str, object]:
    return {
        "id": own.id,
        "patient": own.patient,
        "label": own.label,
        "sex": own.sex,
        "age": own.age,
        "body_surface_m2": own.body_surface_m2,
        "heart_rate": own.heart_rate,
        "quality": own.quality,
        **own.figures,
        **own.walls,
        **own.frames,
        "corrected_frames": own.corrected_frames,
        "unreliable": own.unreliable,
        "problems": [problem.code for problem in own.problems],
        "notes": [*(problem.reason for problem in own.problems), *own.notes],
    }


def _text(cell: object) -> str:
    if isinstance(cell, list):
        return " ".join(map(str, cell))
    return "" if cell is None else f"{cell:z.{DECIMALS}f}" if isinstance(cell, float) else str(cell)
