"""The anonymisation paper's diabetes study: four models on the original table and on its k-anonymous release.

python -m simulations.diabetes FILE [OUT]
"""

import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.base import ClassifierMixin
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from flwr_cardio.anonymisation.tables.release import Rules, release
from flwr_cardio.data.tables.reader import read_table
from simulations.common import print_table

K = 10
LABEL = "diabetes"
PLOTTED = ["blood_glucose_level", "HbA1c_level", "age", "bmi", "hypertension", "heart_disease"]
QUASI = {
    "Original": [],
    "Anonymised": ["gender", "age"],
    "Anonymised, wider": ["gender", "age", "bmi", "smoking_history"],
}
"""The paper's quasi-identifiers are so few that nearly every row already has k twins; the wider set costs more."""
HEADINGS = ["Table", "Model", "Train accuracy", "Accuracy", "Train F1", "F1", "Train loss", "Loss", "PR-AUC", "CPU s"]


@dataclass(frozen=True)
class Fit:
    model: ClassifierMixin
    risks: NDArray[np.float64]
    """Of the test rows."""
    figures: list[str]


def models() -> dict[str, ClassifierMixin]:
    return {
        "MLP": MLPClassifier((32, 32), early_stopping=True, random_state=0),
        "Logistic regression": LogisticRegression(),
        "Random forest": RandomForestClassifier(random_state=0),
        "Nearest neighbours": KNeighborsClassifier(algorithm="kd_tree"),
    }


def as_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """A released range becomes its middle, and a released set shares one unit among its members."""
    parts = []
    for name, cells in table.astype(str).items():
        if name in ("gender", "smoking_history"):
            members = cells.str.replace(" | ", "|").str.get_dummies().drop(columns="*", errors="ignore")
            parts.append(members.div(members.sum(axis=1), axis=0).fillna(1 / members.shape[1]).add_prefix(f"{name} "))
        else:
            parts.append(cells.str.strip("[]").str.split(", ", expand=True).astype(float).mean(axis=1).rename(name))
    return pd.concat(parts, axis=1)


def fit(model: ClassifierMixin, table: pd.DataFrame, sides: list[NDArray[np.intp]]) -> Fit:
    """F1 is weighted by class size, which is what the paper's figures suggest."""
    inputs, ill = table.drop(columns=LABEL).to_numpy(), table[LABEL].to_numpy()
    inputs, start = StandardScaler().fit(inputs[sides[0]]).transform(inputs), time.process_time()
    risks = model.fit(inputs[sides[0]], ill[sides[0]]).predict_proba(inputs)[:, 1]
    figures = [
        *(metrics.accuracy_score(ill[side], risks[side] > 0.5) for side in sides),
        *(metrics.f1_score(ill[side], risks[side] > 0.5, average="weighted") for side in sides),
        *(metrics.log_loss(ill[side], risks[side]) for side in sides),
        metrics.average_precision_score(ill[sides[1]], risks[sides[1]]),
    ]
    return Fit(model, risks[sides[1]], [*(f"{value:.3f}" for value in figures), f"{time.process_time() - start:.0f}"])


def study(file: Path, out: Path) -> None:
    """Repeated rows go first, so that none is on both sides; every table is then split alike, 80 to 20."""
    original = read_table(file).drop_duplicates().reset_index(drop=True)
    tables = {
        name: as_numbers(release(original, Rules(quasi=quasi, k=K, keep_order=True)).table if quasi else original)
        for name, quasi in QUASI.items()
    }
    ill = tables["Original"][LABEL].to_numpy()
    sides = train_test_split(np.arange(len(ill)), test_size=0.2, random_state=0, stratify=ill)
    fits = {
        name: {kind: fit(model, table, sides) for kind, model in models().items()} for name, table in tables.items()
    }
    print(f"{len(ill)} different rows, k = {K}. Always answering no scores {1 - ill[sides[1]].mean():.3f}.")
    print_table(HEADINGS, ([name, kind, *one.figures] for name, own in fits.items() for kind, one in own.items()))
    out.mkdir(parents=True, exist_ok=True)
    draw_tables(tables, out)
    draw_fits(fits, ill[sides[1]], out)


def panels(file: Path, titles: list[str]) -> Iterator[tuple[str, Axes]]:
    """Three to a row. Saves the figure once all are drawn."""
    rows, columns = -(-len(titles) // 3), min(3, len(titles))
    figure = Figure(figsize=(4.6 * columns, 4 * rows), layout="constrained")
    for place, title in enumerate(titles, 1):
        yield title, figure.add_subplot(rows, columns, place, title=title)
    figure.savefig(file, dpi=110)


def draw_tables(tables: dict[str, pd.DataFrame], out: Path) -> None:
    for _, axes in panels(out / "pca.png", ["Principal components"]):
        for name, table in tables.items():
            shares = PCA().fit(StandardScaler().fit_transform(table.drop(columns=LABEL))).explained_variance_ratio_
            axes.plot(range(1, len(shares) + 1), shares.cumsum(), ".-", label=name)
        axes.set(xlabel="Components", ylabel="Share of the variance")
        axes.legend()
    for name, axes in panels(out / "correlations.png", list(tables)):
        correlations = tables[name][[*PLOTTED, LABEL]].corr()
        axes.imshow(correlations, cmap="RdBu_r", vmin=-1, vmax=1)
        axes.set_xticks(range(len(correlations)), correlations.columns, rotation=45, ha="right")
        axes.set_yticks(range(len(correlations)), correlations.columns)
        for (row, column), value in np.ndenumerate(correlations):
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", size=8, c="w" if value > 0.6 else "k")
    for column, axes in panels(out / "distributions.png", PLOTTED):
        bins = np.histogram_bin_edges(tables["Original"][column], 30)
        for (name, table), style in zip(tables.items(), ("-", "--", ":"), strict=True):
            axes.hist(table[column], bins, histtype="step", linestyle=style, linewidth=1.5, label=name)
        axes.legend()


def draw_fits(fits: dict[str, dict[str, Fit]], ill: NDArray[np.float64], out: Path) -> None:
    for name, axes in panels(out / "confusion.png", list(fits)):
        counts = metrics.confusion_matrix(ill, fits[name]["MLP"].risks > 0.5)
        metrics.ConfusionMatrixDisplay(counts, display_labels=["no", "diabetes"]).plot(ax=axes, colorbar=False)
        axes.set(xlabel="The MLP's answer", ylabel="Truth")
    for name, axes in panels(out / "precision-recall.png", list(fits)):
        for kind, one in fits[name].items():
            precision, recall, _ = metrics.precision_recall_curve(ill, one.risks)
            axes.plot(recall, precision, drawstyle="steps-post", label=kind)
        axes.set(xlabel="Recall", ylabel="Precision")
        axes.legend()
    curves = {"MLP: validation accuracy": "validation_scores_", "MLP: training loss": "loss_curve_"}
    for title, axes in panels(out / "learning.png", list(curves)):
        for name, own in fits.items():
            axes.plot(getattr(own["MLP"].model, curves[title]), label=name)
        axes.set_xlabel("Epoch")
        axes.legend()


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or "--help" in sys.argv:
        raise SystemExit(__doc__)
    study(Path(sys.argv[1]), Path(sys.argv[2] if len(sys.argv) > 2 else "outputs/diabetes"))
