"""The studies of tables, on the real data, cut down."""

import pytest

from flwr_cardio.api.simulate import simulate
from simulations import diabetes, heart


def test_federation_beats_flambys_best_on_its_own_split(real_data, tmp_path):
    rows = heart.flamby_rows(real_data / "uci_heart")
    assert (len(rows), (rows["split"] == "test").sum()) == (740, 254)
    metrics = simulate(heart.prepare(rows, tmp_path)).metrics
    assert metrics["sites"] == 4
    assert metrics["accuracy"] > heart.FLAMBY_BEST


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_diabetes_study_gives_its_table_and_plots(real_data, tmp_path, capsys):
    lines = (real_data / "diabetes/diabetes_prediction_dataset.csv").read_text().splitlines()
    (tmp_path / "part.csv").write_text("\n".join(lines[:1500]))
    diabetes.study(tmp_path / "part.csv", tmp_path)
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if "Logistic" in line]
    assert [float(row[-2]) > 0.6 for row in rows] == [True] * 3
    assert len(list(tmp_path.glob("*.png"))) == 6
