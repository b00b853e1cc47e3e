"""A physical model's answers as a table, from which a simulation learns a surrogate."""

from collections.abc import Sequence
from pathlib import Path

from flwr_cardio.data.tables.schema import Schema
from flwr_cardio.federation.output import set_aside
from flwr_cardio.files import prepare_output, write_atomically
from flwr_cardio.runtime.overrides import compose_settings
from flwr_cardio.settings import Settings


class SyntheticTable:
    """Its rows are slow to make, so the folder and the settings are checked first."""

    def __init__(self, out: Path, name: str) -> None:
        self._out = out.expanduser()
        self.rows, self.schema = self._out / f"{name}.csv", self._out / f"{name}.json"
        prepare_output(self._out)

    def settings(self, preset: str, overrides: Sequence[str]) -> Settings:
        own = [f"preset={preset}", f"data.path={self.rows}", f"table.schema={self.schema}", f"out={self._out}"]
        return compose_settings([*own, *overrides])

    def write(self, csv: str, schema: Schema) -> None:
        set_aside(self._out, (self.rows.name, self.schema.name))
        write_atomically(self.rows, csv.encode())
        write_atomically(self.schema, schema.model_dump_json(indent=1, exclude_unset=True).encode())
