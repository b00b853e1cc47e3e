"""Table 1 of Puiu et al.: a surrogate for the circulation, federated under CKKS and asked through `serve`."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from matplotlib.figure import Figure
from scipy import stats

from flwr_cardio.api.circulation.surrogate import circulation_surrogate, population
from flwr_cardio.api.predict_table import predict_table
from flwr_cardio.cli.failure import exit_on_failure
from flwr_cardio.inference.options import Server
from flwr_cardio.models.table import TableModel
from flwr_cardio.physiology.circulation.model import Circuit
from flwr_cardio.physiology.circulation.parameters import (
    PARAMETERS,
    SURROGATE_PATIENTS,
    VARYING,
    Patients,
    Reals,
    patients,
)
from flwr_cardio.physiology.circulation.population import INPUTS, TARGETS
from flwr_cardio.physiology.circulation.sensitivity import EXACT, IDENTIFIED, gain, linearise, rows_of
from flwr_cardio.report.plots import COLOURS, INK
from flwr_cardio.tasks.table.prediction import RowEstimate
from simulations.common import print_table
from tools.support.service import serving

PAPER_MAPE = pd.Series((7.03, 0.13, 0.17, 2.45, 1.36, 9.88, 0.10, 0.32, 0.67, 0.18), TARGETS)
ANALYSED_PATIENTS = 30
INPUT_ERROR = 0.02


def main(
    out: Path = Path("outputs/circulation"),
    patients: Annotated[int, typer.Option(help="To train on.")] = SURROGATE_PATIENTS,
    tested: Annotated[int, typer.Option(min=3, help="New patients, to test on.")] = 2000,
    model: Annotated[Path | None, typer.Option(help="What `circulation-surrogate` wrote, to skip training.")] = None,
) -> None:
    """Train the surrogate at four hospitals, then ask it about new patients, with and without encryption."""
    new, _ = population(out / "new", tested, seed=1)
    rows = pd.read_csv(new)
    left = pd.Series(spread_left_by_inputs({name: own.to_numpy()[:ANALYSED_PATIENTS] for name, own in rows.items()}))
    if model is None:
        circulation_surrogate(model := out, patients=patients)
    with serving(model) as service:
        answers = predict_table(new, model, Server(service.url))
    truth, encrypted, plain = rows[list(TARGETS)], _values(answers), _values(predict_table(new, model))

    # Kept within the model's ranges, of which `predict` would otherwise warn.
    noisy = rows[list(INPUTS)] * np.random.default_rng(0).normal(1, INPUT_ERROR, (tested, len(INPUTS)))
    noisy.clip(*np.transpose(list(INPUTS.values())), axis=1).to_csv(out / "new/noisy.csv", index=False)
    errors = pd.DataFrame(
        {
            "MAPE %": _mape(encrypted, truth),
            "Always the mean": _mape(_training_means(model), truth),
            "The paper": PAPER_MAPE,
            f"With {INPUT_ERROR:.0%} input error": _mape(_values(predict_table(out / "new/noisy.csv", model)), truth),
        }
    )
    print_table(
        ["Parameter", "Spread left", *errors, "Pearson", "Levene F (p)", "t (p)"],
        (
            [
                *(PARAMETERS[name].label, f"{left[name]:.2f}", *(f"{value:.2f}" for value in errors.loc[name])),
                f"{stats.pearsonr(encrypted[name], truth[name]).statistic:.4f}",
                *(_test(test(encrypted[name], plain[name])) for test in (stats.levene, stats.ttest_ind)),
            ]
            for name in TARGETS
        ),
    )
    identified = errors[left <= IDENTIFIED]
    covered = [low <= truth[n][i] <= high for i, row in enumerate(answers) for n, (low, high) in row.intervals.items()]
    print(f"\nMeans over the {len(identified)} parameters that the inputs identify:")
    print(identified.mean().round(2).to_string())
    gap = (encrypted / plain - 1).abs().max(axis=None)
    print(f"Largest relative gap between encrypted and plaintext answers: {gap:.1e}")
    print(f"True values inside their 95% interval: {np.mean(covered):.1%}")
    _plot(truth, encrypted).savefig(out / "surrogate.png", dpi=120)
    print(f"Plot: {out / 'surrogate.png'}")


def spread_left_by_inputs(population: Patients) -> dict[str, float]:
    """For each of the `TARGETS`, the median over these patients. It needs no surrogate."""
    free, measured = ([name for name in names if name != "heart_rate"] for names in (VARYING, INPUTS))
    shares = [
        spread_left({name: population[name][n] for name in VARYING}, free, measured)
        for n in range(len(population["heart_rate"]))
    ]
    return {name: float(np.median(shares, axis=0)[free.index(name)]) for name in TARGETS}


def spread_left(values: Mapping[str, float], free: Sequence[str], measured: Sequence[str]) -> Reals:
    """The share of each free parameter's spread in the population that exact measurements leave at this patient."""
    circuit = Circuit(patients(values))
    start = circuit.periodic_path(circuit.first_guess(), circuit.steps())[0, :, 0]
    slopes = linearise({name: own[0] for name, own in circuit.values.items()}, free, start).slopes
    seen = slopes[rows_of(measured)]
    return np.sqrt(1 - (gain(seen, EXACT) @ seen).diagonal())


def _values(answers: list[RowEstimate]) -> pd.DataFrame:
    return pd.DataFrame([row.values for row in answers])


def _training_means(model: Path) -> pd.Series:
    trained = TableModel.load(model)
    scales = zip(trained.card.table.targets.items(), trained.target_baseline.double().numpy(), strict=True)
    return pd.Series({name: float(scale.from_unit(unit)) for (name, scale), unit in scales})


def _mape(predicted: pd.DataFrame | pd.Series, truth: pd.DataFrame) -> pd.Series:
    return 100 * (predicted / truth - 1).abs().mean()


def _test(result: tuple[float, float]) -> str:
    return f"{result[0]:.0e} ({result[1]:.4f})"


def _plot(truth: pd.DataFrame, predicted: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(15, 6.6), layout="constrained")
    for axes, name in zip(figure.subplots(2, 5).flat, TARGETS, strict=True):
        own = PARAMETERS[name]
        axes.plot(own.range, own.range, color=INK, linewidth=0.6)
        axes.scatter(truth[name], predicted[name], s=3, color=COLOURS[0], alpha=0.5)
        axes.set_title(textwrap.fill(f"{own.label}, {own.unit}".strip(", "), 30), fontsize=10)
    figure.supxlabel("True value, in synthetic patients")
    figure.supylabel("From encrypted inputs")
    return figure


if __name__ == "__main__":
    with exit_on_failure():
        typer.run(main)
