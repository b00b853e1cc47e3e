"""Accuracy, prediction sets and referral under DP on a real cohort, beside what the phantom alone gives.

python -m simulations.privacy.head acdc_whole --subset '[02468]$'

Each of five folds is a hold-out that spends the whole epsilon, with secret noise. The sums are a run's own, taken in
memory, so that a draw costs milliseconds.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from flwr_cardio.data.site_data import SiteData
from flwr_cardio.federation.budget import Budget
from flwr_cardio.models.weights import set_weights
from flwr_cardio.privacy.randomness import choose_randomness
from flwr_cardio.privacy.sums import noisy_sums
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.cine.diagnosis import CineDiagnosis
from flwr_cardio.tasks.registry import deal_cohort, declare
from flwr_cardio.training.loop import use_one_thread
from flwr_cardio.training.task import Setup
from flwr_cardio.uncertainty.calibration import NOISE_VARIANCE, Calibration, tempered
from simulations.common import print_table

SITES = 4
RUNS = {
    "No patient": {},
    "Epsilon 1": {"dp.epsilon": 1},
    "Epsilon 4": {"dp.epsilon": 4},
    "Epsilon 1, one colluder": {"dp.epsilon": 1, "dp.colluders": 1},
    "Epsilon 4, one colluder": {"dp.epsilon": 4, "dp.colluders": 1},
}


def main(
    path: Annotated[Path, typer.Argument(help="Labelled studies.")],
    subset: Annotated[str, typer.Option(help="Also score only the studies whose id matches this pattern.")] = "",
    draws: int = 10,
) -> None:
    use_one_thread()
    # No model is released, so a patient who is in the data twice need not stop the study. `pooled` keeps its secret.
    settings = Settings().replace({"data.path": str(path), "dp.epsilon": 1, "dp.secure": False})
    sites = deal_cohort(settings, SITES)
    aliases = {name: f"group {n}" for n, name in enumerate(sites[0].classes)}
    rows = []
    for title, cohorts in {"As named": sites, "Renamed": [_renamed(data, aliases) for data in sites]}.items():
        found = {run: [] for run in RUNS}
        for fold in range(settings.parts):
            for run, results in _hold_out(settings, cohorts, fold, draws):
                found[run] += results
        for run, results in found.items():
            ids, draw, right, covered, size, unfamiliar = map(np.array, zip(*results, strict=True))
            chosen = np.array([bool(re.search(subset, name)) for name in ids])
            spread = np.std([right[draw == n].mean() for n in range(draws)])
            means = (column.mean() for column in (right[chosen], covered, size, unfamiliar))
            rows.append([title, run, f"{right.mean():.3f} ± {spread:.3f}", *(f"{mean:.3f}" for mean in means)])
    print_table(["Classes", "Run", "Accuracy", "In the subset", "Coverage", "Set size", "Unfamiliar"], rows)


def pooled(rows_by_site, mechanism, *, secure: bool) -> dict[str, np.ndarray]:
    """What the encrypted sum would give, after each site has added its noise."""
    sums, variances = zip(
        *(noisy_sums(rows, mechanism, choose_randomness(secure=secure)) for rows in rows_by_site), strict=True
    )
    return {name: sum(own[name] for own in sums) for name in sums[0]} | {NOISE_VARIANCE: np.array(sum(variances))}


def _renamed(data: SiteData, aliases: Mapping[str, str]) -> SiteData:
    cases = [replace(case, label=aliases[case.label]) for case in data.cases]
    return replace(data, cases=cases, classes=tuple(aliases.values()))


def _hold_out(settings: Settings, sites: Sequence[SiteData], fold: int, draws: int) -> Iterator[tuple[str, list]]:
    """For each run, a row for each unseen study in each draw."""
    task = CineDiagnosis(Setup(settings, sites[0].classes))
    training, unseen = zip(*(data.split(fold) for data in sites), strict=True)
    equations = [task.start.rows(task.training_examples(cases)) for cases in training]
    tested, model = task.usable([case for cases in unseen for case in cases]), task.build_model(None)
    for run, changes in RUNS.items():
        private = settings.replace(changes)
        mechanism = Budget(private, declare(private).stages(), None, sites=SITES).charge_once(0, "statistics")
        results = []
        for draw in range(draws):
            set_weights(model, task.start.weights(pooled(equations, mechanism, secure=True) if changes else None))
            sums = pooled([task.calibration(model, cases) for cases in unseen], mechanism, secure=True)
            calibration = Calibration.fit(sums, settings.referral)
            logits, truth, surprises = task._unseen_outputs(model, tested)
            sets = tempered(logits) >= calibration.least_probability
            columns = logits.argmax(axis=1) == truth, sets[np.arange(len(truth)), truth], sets.sum(axis=1)
            unfamiliar = surprises >= calibration.most_surprise
            results += [(case.id, draw, *own) for case, *own in zip(tested, *columns, unfamiliar, strict=True)]
        yield run, results


if __name__ == "__main__":
    typer.run(main)
