"""Synthetic circulations, and the surrogate for personalisation that is learnt from them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from flwr_cardio.errors import OutputError, SettingsError
from flwr_cardio.physiology.circulation.parameters import SURROGATE_PATIENTS
from flwr_cardio.physiology.circulation.population import SCHEMA, draw_population
from flwr_cardio.runtime.synthetic_table import SyntheticTable

if TYPE_CHECKING:
    from flwr_cardio.api.simulate import SimulationResult

MOST_PATIENTS = 1_000_000


def population(out: Path, patients: int = 1000, seed: int = 1) -> tuple[Path, Path]:
    """Write a table of synthetic circulations, with each patient's parameters and measurements.

    Args:
        out: The folder to write to.
        patients: How many to simulate.
        seed: Fixes the draw.

    Returns:
        The table, and the schema that picks a surrogate's columns from it.

    Raises:
        CardioError: A number is out of range, or `out` cannot be written.

    Examples:
        >>> table, schema = population(Path("population"), patients=200)
    """
    if not 1 <= patients <= MOST_PATIENTS or seed < 0:
        raise SettingsError(f"Ask for 1 to {MOST_PATIENTS:,} patients, with a seed of 0 or more.")
    if out.suffix.casefold() in (".csv", ".xlsx"):
        raise OutputError(f"`--out` names a folder, in which the table will be population.csv. Leave out {out.suffix}.")
    table = SyntheticTable(out, "population")
    table.write(pd.DataFrame(draw_population(patients, seed)).to_csv(index=False, float_format="%.6g"), SCHEMA)
    return table.rows, table.schema


def circulation_surrogate(
    out: Path, overrides: Sequence[str] = (), *, patients: int = SURROGATE_PATIENTS
) -> "SimulationResult":
    """Train a surrogate for ten parameters of the circulation, across simulated hospitals under encryption.

    Args:
        out: Where to write the synthetic table, the model and the report.
        overrides: Settings as on the command line of `simulate`, such as "rounds=20".
        patients: How many to simulate.

    Returns:
        The run's folder and metrics, as from `simulate`.

    Raises:
        CardioError: A setting is wrong, or `out` cannot be written.

    Examples:
        >>> circulation_surrogate(Path("surrogate"), ["sites=3"]).metrics["targets"]
    """
    from flwr_cardio.api.simulate import simulate

    settings = SyntheticTable(out, "population").settings("circulation", overrides)
    population(out, patients, seed=0)
    return simulate(settings)
