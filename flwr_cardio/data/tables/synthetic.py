"""An invented clinic, for trying things out. Its numbers say nothing about real patients."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy.special import expit

from flwr_cardio.data.tables.schema import Column, NumberRange, Schema
from flwr_cardio.errors import SettingsError

PAINS = ("none", "atypical", "typical")
MISSING_SHARE = 0.1
SCHEMA = Schema(
    label="disease",
    classes=("no", "yes"),
    columns={
        "age": Column(range=(20, 90)),
        "sex": Column(categories=("F", "M")),
        "pain": Column(categories=PAINS),
        "pressure": Column(range=(80, 190)),
        "cholesterol": Column(range=(100, 350)),
    },
    quasi=("age", "sex"),
)


def schema_for(targets: Collection[str]) -> Schema:
    """With targets, the rest of the columns predict them."""
    if not targets:
        return SCHEMA
    numbers = [name for name, column in SCHEMA.columns.items() if column.range]
    if not set(targets) <= set(numbers):
        raise SettingsError(f"Give your table as `data.path`. The synthetic one has the numbers {', '.join(numbers)}.")
    columns = {**SCHEMA.columns, SCHEMA.label: Column(categories=SCHEMA.classes)}
    return Schema(
        targets=dict.fromkeys(targets, NumberRange(range=(0, 450))),
        columns={name: column for name, column in columns.items() if name not in targets},
        quasi=tuple(name for name in SCHEMA.quasi if name not in targets),
    )


def synthetic_table(rows: int, seed: int) -> pd.DataFrame:
    """Text cells, as a file would give them."""
    random = np.random.default_rng(seed)
    age, pressure, cholesterol = random.standard_normal((3, rows))
    male, pain = random.integers(2, size=rows), random.integers(len(PAINS), size=rows)
    risk = expit(1.5 * age + pressure + cholesterol + male + 2 * pain - 3)
    cells = {
        "age": (55 + 12 * age).astype(int),
        "sex": np.where(male, "M", "F"),
        "pain": np.take(PAINS, pain),
        "pressure": (135 + 18 * pressure).astype(int),
        "cholesterol": np.where(
            random.random(rows) < MISSING_SHARE, "?", (225 + 40 * cholesterol).astype(int).astype(str)
        ),
        "disease": np.where(random.random(rows) < risk, "yes", "no"),
    }
    return pd.DataFrame(cells, index=range(2, rows + 2)).astype(str)
