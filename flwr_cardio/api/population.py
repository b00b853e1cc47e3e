"""Synthetic circulations as a table, from which the table task learns a surrogate for personalisation."""

from pathlib import Path

import pandas as pd

from flwr_cardio.data.tables.schema import Column, NumberRange, Schema
from flwr_cardio.errors import OutputError, SettingsError
from flwr_cardio.federation.output import prepare_output, set_aside
from flwr_cardio.files import write_atomically
from flwr_cardio.physiology.circulation.parameters import PARAMETERS
from flwr_cardio.physiology.circulation.population import INPUTS, TARGETS, draw_population

ROWS_NAME = "population.csv"
SCHEMA_NAME = "population.json"
MOST_PATIENTS = 1_000_000
SCHEMA = Schema(
    synthetic=True,
    targets={name: NumberRange(range=PARAMETERS[name].range, log=True) for name in TARGETS},
    columns={name: Column(range=limits, log=True) for name, limits in INPUTS.items()},
)


def write_population(out: Path, count: int, seed: int = 0) -> tuple[Path, Path]:
    """Returns the table of every parameter and index, and the schema that picks the surrogate's columns from it."""
    if not 1 <= count <= MOST_PATIENTS or seed < 0:
        raise SettingsError(f"Ask for 1 to {MOST_PATIENTS:,} patients, with a seed of 0 or more.")
    if out.suffix.casefold() in (".csv", ".xlsx"):
        raise OutputError(f"`--out` names a folder, in which the table will be {ROWS_NAME}. Leave out {out.suffix}.")
    prepare_output(out)
    rows = pd.DataFrame(draw_population(count, seed)).to_csv(index=False, float_format="%.6g")
    set_aside(out, (ROWS_NAME, SCHEMA_NAME))
    write_atomically(out / ROWS_NAME, rows.encode())
    write_atomically(out / SCHEMA_NAME, SCHEMA.model_dump_json(indent=1, exclude_defaults=True).encode())
    return out / ROWS_NAME, out / SCHEMA_NAME
