"""Heart disease at four real hospitals under FLamby's protocol: federated, pooled, and at several epsilons.

python -m simulations.heart FOLDER_OF_UCI_FILES [OUT]
"""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.model_selection import train_test_split

from flwr_cardio.api.simulate import simulate
from flwr_cardio.data.tables.rows import read_rows
from flwr_cardio.data.tables.schema import declared_schema
from flwr_cardio.settings import Settings, TableSettings
from simulations.common import print_table

SCHEMA = Path(__file__).parents[1] / "examples/tables/uci_heart.yaml"
DROPPED = ["slope", "ca", "thal"]
DELTA = 1e-4
SEEDS = range(5)
EPSILONS = (0.25, 0.5, 1, 4)
FLAMBY_BEST = 0.785


def flamby_rows(folder: Path) -> pd.DataFrame:
    """The complete rows, with each one's hospital and its side of that hospital's split."""
    schema, parts = declared_schema(Settings(table=TableSettings(schema=str(SCHEMA)))), []
    for file in sorted(folder.glob("processed.*.data")):
        rows = read_rows(file, schema).tables[0].cells.drop(columns=DROPPED)
        rows = rows[(rows != "?").all(axis=1)]
        ill = rows["num"].astype(float) > 0
        strata = ill if min(ill.sum(), (~ill).sum()) > 2 else None
        training, _ = train_test_split(rows.index.to_numpy(), train_size=0.66, random_state=43, stratify=strata)
        parts.append(rows.assign(hospital=file.stem, split=np.where(rows.index.isin(training), "train", "test")))
    if not parts:
        raise SystemExit(f"{folder} holds no processed.*.data file.")
    return pd.concat(parts, ignore_index=True)


def prepare(rows: pd.DataFrame, out: Path) -> Settings:
    """The protocol has no k-anonymity and no codes for missing values, so the example schema's are left out."""
    schema = declared_schema(Settings(table=TableSettings(schema=str(SCHEMA)))).model_dump(exclude={"header", "quasi"})
    columns = {name: {**column, "missing": []} for name, column in schema["columns"].items() if name not in DROPPED}
    out.mkdir(parents=True, exist_ok=True)
    (out / "schema.json").write_text(json.dumps(schema | {"columns": columns, "site": "hospital", "split": "split"}))
    rows.to_csv(out / "rows.csv", index=False)
    paths = {"data.path": out / "rows.csv", "table.schema": out / "schema.json", "out": out / "run"}
    return Settings().replace({"task": "table"} | {key: str(path) for key, path in paths.items()})


def under_dp(epsilon: float) -> dict[str, object]:
    """The data is public, so the noise is seeded and the figures repeat."""
    return {"dp.epsilon": epsilon, "dp.delta": DELTA, "dp.secure": False}


def study(settings: Settings, out: Path, seeds: Sequence[int] = SEEDS, epsilons: Sequence[float] = EPSILONS) -> None:
    def accuracies(changes: Mapping[str, object]) -> list[float]:
        return [simulate(settings.replace({**changes, "seed": seed})).metrics["accuracy"] for seed in seeds]

    plain = {"Federated": accuracies({}), "Pooled": accuracies({"sites": 1, "encryption": "none"})}
    private = {f"Federated, epsilon {epsilon:g}": accuracies(under_dp(epsilon)) for epsilon in epsilons}
    print_table(
        ["Training", "Accuracy", "Least", "Most"],
        ([name, *(f"{f(values):.3f}" for f in (np.mean, min, max))] for name, values in (plain | private).items()),
    )
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel=f"Epsilon at each site (delta {DELTA:g})", ylabel="Test accuracy")
    values = np.array(list(private.values()))
    axes.plot(epsilons, values.mean(axis=1), "o-", label="DP: mean and range of the seeds")
    axes.fill_between(epsilons, values.min(axis=1), values.max(axis=1), alpha=0.2)
    axes.axhline(np.mean(plain["Federated"]), color="black", label="No DP")
    axes.axhline(FLAMBY_BEST, color="grey", linestyle=":", label="FLamby's best federated, no DP")
    axes.set_xticks(epsilons, [f"{epsilon:g}" for epsilon in epsilons])
    axes.minorticks_off()
    axes.legend(loc="lower right")
    figure.savefig(out / "epsilon.png", dpi=150)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or "--help" in sys.argv:
        raise SystemExit(__doc__)
    folder = Path(sys.argv[2] if len(sys.argv) > 2 else "outputs/heart")
    study(prepare(flamby_rows(Path(sys.argv[1])), folder), folder)
