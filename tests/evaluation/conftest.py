import numpy as np
import pandas as pd
import pytest

from flwr_cardio import Settings

SIZES = {"=north": 150, "south": 90, "west": 60}
SCHEMA = """
label: status
classes: [healthy, ill]
site: hospital
quasi: [age, sex]
columns:
  age: {range: [20, 90]}
  sex: {categories: [F, M]}
  marker: {range: [0, 10]}
  pain: {categories: [none, mild, rare]}
"""


@pytest.fixture(scope="session")
def write_clinic():
    """Writes three hospitals' rows to a file, and returns them. Some markers are blank, and some beyond their range."""

    def write(path, seed=0):
        random, count = np.random.default_rng(seed), sum(SIZES.values())
        ill = random.random(count) < 0.4
        rows = pd.DataFrame(
            {
                "hospital": np.repeat(list(SIZES), list(SIZES.values())),
                "age": random.integers(25, 85, count),
                "sex": random.choice(["F", "M"], count),
                "marker": np.where(random.random(count) < 0.2, np.nan, random.gamma(4 + 3 * ill).round(3)),
                "pain": np.append(random.choice(["none", "mild"], count - 2), ["rare"] * 2),
                "status": np.where(ill, "ill", "healthy"),
            }
        )
        rows.to_csv(path, index=False)
        return rows

    return write


@pytest.fixture(scope="session")
def clinic(tmp_path_factory, write_clinic):
    """The rows, and settings that read them."""
    folder = tmp_path_factory.mktemp("clinic")
    (folder / "schema.yaml").write_text(SCHEMA)
    paths = {"data.path": str(folder / "rows.csv"), "table.schema": str(folder / "schema.yaml")}
    return write_clinic(folder / "rows.csv"), Settings().replace(paths)
