"""The tables from which the table task learns FFR and iFR, and by which a trained surrogate is asked."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import cast

import pandas as pd

from flwr_cardio.api.predict_table import RowEstimate, predict_table
from flwr_cardio.data.tables.schema import Column, NumberRange, Schema
from flwr_cardio.errors import ModelError
from flwr_cardio.federation.output import prepare_output, set_aside
from flwr_cardio.files import write_atomically
from flwr_cardio.inference.options import Server
from flwr_cardio.models.table import TableModel
from flwr_cardio.parallel import map_on_all_cores
from flwr_cardio.physiology.vessels.anatomies import TARGETS, synthetic_row
from flwr_cardio.physiology.vessels.limits import check_range

ROWS_NAME = "anatomies.csv"
SCHEMA_NAME = "anatomies.json"
ANATOMIES_PER_JOB = 250


def synthetic_rows(count: int, seed: int) -> pd.DataFrame:
    jobs = [range(start, min(start + ANATOMIES_PER_JOB, count)) for start in range(0, count, ANATOMIES_PER_JOB)]
    return pd.DataFrame(chain.from_iterable(map_on_all_cores(partial(_rows, seed), jobs, "Simulating arteries")))


def _rows(seed: int, numbers: range) -> list[dict[str, float]]:
    return [synthetic_row(seed, number) for number in numbers]


def write_anatomies(out: Path, count: int, seed: int = 0) -> tuple[Path, Path]:
    """Returns the table and its schema, whose ranges are those that the anatomies span."""
    check_range("number of anatomies", count, 200, 1_000_000, "arteries")
    prepare_output(out)
    rows = synthetic_rows(count, seed)
    schema = Schema(
        synthetic=True,
        targets={name: NumberRange(range=(0, 1)) for name in TARGETS},
        columns={
            str(name): Column(range=_span(values), log=str(name).endswith("_mm"))
            for name, values in rows.drop(columns=list(TARGETS)).items()
        },
    )
    set_aside(out, (ROWS_NAME, SCHEMA_NAME))
    write_atomically(out / ROWS_NAME, rows.to_csv(index=False).encode())
    write_atomically(out / SCHEMA_NAME, schema.model_dump_json(indent=1, exclude_unset=True).encode())
    return out / ROWS_NAME, out / SCHEMA_NAME


def _span(values: "pd.Series[float]") -> tuple[float, float]:
    """Rounded outwards to hundredths."""
    return math.floor(100 * values.min()) / 100, math.ceil(100 * values.max()) / 100


def beyond_training(features: Mapping[str, float], model: Path) -> list[str]:
    """Each input that lies outside the ranges on which the surrogate was trained."""
    schema = TableModel.load(model, layers=False).card.table
    if set(schema.targets) != set(TARGETS) or set(schema.columns) != set(features):
        raise ModelError(f"{model} holds no coronary surrogate. Train one with `flwr-cardio coronary-surrogate`.")
    return [
        f"`{name}` is {features[name]:g}, but it learnt only {span[0]:g} to {span[1]:g}."
        for name, column in schema.columns.items()
        if (span := column.range) and not span[0] <= features[name] <= span[1]
    ]


def estimate(
    features: Sequence[Mapping[str, float]], model: Path, server: Server | None = None
) -> Sequence[RowEstimate]:
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(features).to_csv(table := Path(folder, "features.csv"), index=False)
        return cast(Sequence[RowEstimate], predict_table(table, model, server))
