"""At the end of a run, a site writes the model, the report and the metrics."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from flwr_cardio.errors import TooFewPatientsError
from flwr_cardio.federation.history import History, Totals
from flwr_cardio.federation.output import new_results
from flwr_cardio.federation.site import Site
from flwr_cardio.files import write_atomically
from flwr_cardio.models.files import FOLDS_FOLDER
from flwr_cardio.plugin.host import Mode
from flwr_cardio.report.content import Overlay, Round, Training, TrainingReport
from flwr_cardio.report.training import render_training_report
from flwr_cardio.settings import HOLD_OUT_PARTS
from flwr_cardio.training.statistic import Statistic
from flwr_cardio.training.task import Summary

METRICS_FORMAT = 1
ENCRYPTION_NAMES = {"ckks": "CKKS", "paillier": "Paillier", "masks": "masks alone", "none": "none (a baseline)"}
HEADLINE = ("tested", "accuracy", "f1", "auc", "mape", "pearson")

Costs = Sequence[Sequence[Mapping[str, Any]]]


def write_results(site: Site, costs: Costs) -> dict[str, float] | None:
    """Returns the scores on all sites' unseen patients, if every site was tested and there is no DP."""
    if site.is_statistic(len(site.stages) - 1):
        _write_statistics(site)
        return None
    # Of each fold's stages, the last gives its model and its scores.
    finals = {stage.fold: n for n, stage in enumerate(site.stages)}
    tasks = {n: site.task(n) for n in finals.values()}
    received, history, privacy = site.state.history(), site.scored(), site.privacy()
    sent = {n: received.latest("evaluation", n) | received.latest("calibration", n) for n in tasks}
    # A fold's model is calibrated on the other folds, if there are any, so that its own patients can test that too.
    others = {n: _add(sent[other] for other in tasks if other != n) or sent[n] for n in tasks}

    def summary_of(history: History) -> Summary | None:
        # Every patient is tested in one fold, so the folds' counts add up as the sites' do.
        folds = {n: history.latest("evaluation", n) for n in tasks}
        try:
            return tasks[min(tasks)].summarise(
                _add({**own, **tasks[n].assess(own, others[n])} for n, own in folds.items())
            )
        except TooFewPatientsError:
            # A hospital with no one to test on has still earned its model.
            if site.mode is Mode.SIMULATED:
                raise
            return None

    summary = summary_of(history)
    metrics: dict[str, Any] = {"format": METRICS_FORMAT, "privacy": privacy}
    if site.mode is Mode.DEPLOYED:
        local = summary if privacy else summary_of(site.score_locally([site.data]))
        metrics |= {"local": _headline(local), "pooled": None if privacy else _headline(summary)}
    with new_results(Path(site.settings.out)) as folder:
        places = {folder / "model": (max(tasks), _add(sent.values()))}
        if site.settings.folds > 1:
            kept = {fold: n for fold, n in finals.items() if fold is not None and site.has_model(n)}
            places |= {folder / FOLDS_FOLDER / str(fold + 1): (n, others[n]) for fold, n in kept.items()}
        for place, (n, totals) in places.items():
            tasks[n].save(site.model(n, tasks[n]), place, totals)
        if summary:
            cohort = {name: int(count) for name, count in history.latest("cohort", max(tasks)).items()}
            overlays = tasks[min(tasks)].overlays(site.data.split(site.stages[min(tasks)].fold)[1])
            report = _report(site, history, summary, costs, overlays)
            metrics = _metrics(site, report, cohort) | {"quality": dict(summary.quality)} | metrics
            write_atomically(folder / "report.html", render_training_report(report).encode())
        write_atomically(folder / "metrics.json", json.dumps(metrics, indent=1).encode())
    return None if privacy or _some_untested(site, received) else _headline(summary)


def _write_statistics(site: Site) -> None:
    last = len(site.stages) - 1
    statistic = site.work(last)
    assert isinstance(statistic, Statistic)
    with new_results(Path(site.settings.out)) as folder:
        metrics = {"format": METRICS_FORMAT, "privacy": site.privacy(), "settings": site.settings.flatten()}
        metrics |= statistic.write(site.state.sums(last), folder, site.cohorts)
        write_atomically(folder / "metrics.json", json.dumps(metrics, indent=1).encode())


def _report(
    site: Site, history: History, summary: Summary, costs: Costs, overlays: Sequence[Overlay]
) -> TrainingReport:
    studies, privacy = int(history.latest("cohort", len(site.stages) - 1)["studies"]), site.privacy()
    return TrainingReport(
        facts={**_facts(site, studies), **site.data.facts, **summary.facts, **_privacy_facts(privacy)},
        synthetic=not site.settings.data.path or bool(site.data.schema and site.data.schema.synthetic),
        scores=summary.scores,
        segmentation=summary.segmentation,
        trainings=[
            Training(stage.name, stage.part, history.curves(n, stage.rounds), [Round(**cost) for cost in costs[n]])
            for n, stage in enumerate(site.stages)
            if costs[n]
        ],
        reliability=summary.reliability,
        overlays=overlays,
        settings={key: str(value) for key, value in site.settings.flatten().items()},
        warnings=[*summary.warnings, *_warnings(site, history, costs), *_privacy_warnings(site, privacy)],
    )


def _headline(summary: Summary | None) -> dict[str, float] | None:
    if summary is None:
        return None
    scores = asdict(summary.scores)
    tested = {"tested": sum(map(sum, scores["confusion"]))} if "confusion" in scores else {}
    return tested | {name: scores[name] for name in HEADLINE if scores.get(name) is not None}


def _some_untested(site: Site, history: History) -> bool:
    cohorts = (history.latest("cohort", n) for n in range(len(site.stages)) if history.latest("evaluation", n))
    return any(cohort.get("sites tested", site.sites) < site.sites for cohort in cohorts)


def _add(folds: Iterable[Mapping[str, NDArray[Any]]]) -> Totals:
    sums: Totals = {}
    for totals in folds:
        sums |= {name: sums.get(name, 0) + array for name, array in totals.items()}
    return sums


def _warnings(site: Site, history: History, costs: Costs) -> Iterator[str]:
    if left_out := history.latest("cohort", len(site.stages) - 1)["left out"]:
        yield f"{site.data.unit.capitalize()} left out as unusable: {left_out}."
    if short := sum(bool(cost["absent_sites"]) for rounds in costs for cost in rounds):
        yield f"Rounds that went on without every site: {short}."
    if not site.settings.dp.epsilon and _some_untested(site, history):
        yield "A site missed an evaluation, so some of its patients are missing from the scores."


def _privacy_facts(privacy: Mapping[str, Any] | None) -> dict[str, str]:
    if privacy is None:
        return {"Differential privacy": "off"}
    spent = f"epsilon {privacy['epsilon']:.3g} at each site, delta {privacy['delta']:g}"
    all_runs = privacy["epsilon_all_runs"]
    return {"Differential privacy": f"{spent}; {all_runs:.3g} over all runs" if all_runs else spent}


def _privacy_warnings(site: Site, privacy: Mapping[str, Any] | None) -> Iterator[str]:
    if privacy:
        deployed = site.mode is Mode.DEPLOYED
        origin = "are exact, and of this site's patients alone" if deployed else "the simulator worked out exactly"
        yield f"The guarantee covers the model, not this report or its scores, which {origin}."
    if privacy and site.settings.init:
        yield "Epsilon counts this run alone, and not what the model in `init` had already learnt of its patients."
    if privacy and not privacy["secure"]:
        yield "The noise follows from `seed`, so it hides nothing. Set `dp.secure=true` for a model to be shared."


def _facts(site: Site, studies: int) -> dict[str, str]:
    settings = site.settings
    alpha = settings.data.dirichlet_alpha
    invented = "synthetic " if site.data.schema else "phantom "
    dealt = "simulated, " + (f"label skew (alpha {alpha:g})" if alpha else "dealt evenly")
    where = " at this site" if site.mode is Mode.DEPLOYED and settings.dp.epsilon else ""
    return {
        "Data": f"{studies} {'' if settings.data.path else invented}{site.data.unit}{where}",
        "Sites": f"{site.sites}, {'deployed' if site.mode is Mode.DEPLOYED else dealt}",
        "Tested on": (
            f"every patient, in {settings.folds} folds" if settings.folds > 1 else f"one patient in {HOLD_OUT_PARTS}"
        ),
        "Encryption": ENCRYPTION_NAMES[settings.encryption],
    }


def _metrics(site: Site, report: TrainingReport, cohort: Mapping[str, int]) -> dict[str, Any]:
    return {
        "format": METRICS_FORMAT,
        **{name: value for name, value in asdict(report.scores).items() if name != "roc"},
        "segmentation": report.segmentation,
        "reliability": asdict(report.reliability) if report.reliability else None,
        "facts": report.facts,
        "synthetic": report.synthetic,
        "sites": site.sites,
        site.data.unit: cohort["studies"],
        "left_out": cohort["left out"],
        "warnings": report.warnings,
        "trainings": [
            {
                **asdict(training),
                "curves": {t: [None if math.isnan(v) else v for v in values] for t, values in training.curves.items()},
            }
            for training in report.trainings
        ],
        "settings": site.settings.flatten(),
    }
