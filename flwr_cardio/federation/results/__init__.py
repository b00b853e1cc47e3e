"""At the end of a run, a site writes the model with its card, the report, the tables and the metrics."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from flwr_cardio.data.study import Case
from flwr_cardio.errors import TooFewPatientsError
from flwr_cardio.evaluation import overlap
from flwr_cardio.evaluation.predictions import Predictions, Totals, add
from flwr_cardio.evaluation.scores import Performance, headline
from flwr_cardio.evaluation.small_cells import is_small, say_count
from flwr_cardio.federation.history import History
from flwr_cardio.federation.output import new_results
from flwr_cardio.federation.results import facts
from flwr_cardio.federation.site import Site
from flwr_cardio.files import write_files
from flwr_cardio.models.files import CARD_NAME, FOLDS_FOLDER, MODEL_CARD_NAME, model_digest
from flwr_cardio.plugin.host import Mode
from flwr_cardio.report.content import ModelFacts, Report, Round, Training
from flwr_cardio.report.study.results import (
    LOCAL_FOLDER,
    prediction_files,
    render_model_card,
    result_files,
    write_metrics,
)
from flwr_cardio.report.study.tables import as_csv, prediction_columns
from flwr_cardio.training.statistic import Statistic

MISSED_A_SUM = "A site missed a step, so some of its patients are missing from the results."
TOO_FEW_TO_POOL = f"Too few patients were tested to show pooled scores. Any of this site's own are in {LOCAL_FOLDER}/."

Costs = Sequence[Sequence[Mapping[str, Any]]]


def write_results(site: Site, costs: Costs) -> dict[str, float] | None:
    """Returns the scores on all sites' unseen patients, if every site was tested and there is no DP."""
    work = site.work(len(site.stages) - 1)
    with new_results(Path(site.settings.out)) as folder:
        metrics = (
            _write_statistic(site, work, folder) if isinstance(work, Statistic) else _Run(site, costs).write(folder)
        )
        write_metrics(folder, {"privacy": site.privacy(), **metrics, "settings": site.settings.flatten()})
    return None if MISSED_A_SUM in metrics.get("warnings", ()) else metrics.get("pooled")


def _write_statistic(site: Site, statistic: Statistic, folder: Path) -> dict[str, Any]:
    last = len(site.stages) - 1
    summed, about = int(site.state.history().latest("cohort", last)["sites"]), facts.run_facts(site)
    if summed < site.sites:
        about["Sites"] += f", of which {summed} took part"
    warnings = [*facts.privacy_warnings(site), *[MISSED_A_SUM] * (summed < site.sites)]
    about |= {"Warning": " ".join(warnings)} if warnings else {}
    metrics = statistic.write(site.state.sums(last), folder, site.cohorts, about)
    return metrics | {"sites": site.sites, "warnings": [*metrics.get("warnings", ()), *warnings]}


@dataclass(frozen=True)
class _Results:
    report: Report
    metrics: dict[str, Any]


class _Run:
    """A run that trained. Of each fold's stages, the last gives its model and its scores."""

    def __init__(self, site: Site, costs: Costs) -> None:
        self._site, self._costs, self._deployed = site, costs, site.mode is Mode.DEPLOYED
        self._tasks = {n: site.task(n) for n in {stage.fold: n for n, stage in enumerate(site.stages)}.values()}
        self._first, self._last = self._tasks[min(self._tasks)], max(self._tasks)
        self._received = site.state.history()
        self._sent = {
            n: self._received.latest("evaluation", n) | self._received.latest("calibration", n) for n in self._tasks
        }

    def write(self, folder: Path) -> dict[str, Any]:
        site, private, rows = self._site, bool(self._site.privacy()), self._predictions()
        own = pooled = None
        if self._deployed:
            # A hospital with too few patients to test on has still earned its model.
            with suppress(TooFewPatientsError):
                own = self._results(site.score_locally(site.cohorts), rows)
            with suppress(TooFewPatientsError):
                pooled = None if private else self._results(self._received, None)
        else:
            own = pooled = self._results(site.scored(), rows)
        self._write_models(folder, None if private else pooled)
        write_files(
            folder, prediction_files({name: self._csv(own) for name, own in rows.items()}, deployed=self._deployed)
        )
        main = own if private else pooled
        if main:
            write_files(folder, result_files(main.report))
        if own and own is not main:
            write_files(folder / LOCAL_FOLDER, result_files(own.report))
            write_metrics(folder / LOCAL_FOLDER, own.metrics)
        headlines = {name: each and headline(each.metrics) for name, each in {"local": own, "pooled": pooled}.items()}
        metrics = main.metrics if main else {"warnings": [] if private else [TOO_FEW_TO_POOL]}
        return metrics | (headlines if self._deployed else {})

    def _predictions(self) -> dict[str, Predictions]:
        """For each site that this process holds. A patient's come from the model of the fold that kept them out."""
        site, parts = self._site, dict[str, list[Predictions]]()
        for n, task in self._tasks.items():
            if site.stages[n].fold is not None and site.has_model(n):
                model = site.model(n, task)
                for data in site.cohorts:
                    cases = data.split(site.stages[n].fold)[1]
                    parts.setdefault(data.name, []).append(task.predictions(model, cases, task.unseen_examples(cases)))
        return {name: Predictions.join(own) for name, own in parts.items()}

    def _csv(self, rows: Predictions) -> bytes:
        columns = prediction_columns(rows, self._first.scorer)
        folds = {patient: fold for data in self._site.cohorts for patient, fold in data.folds.items()}
        columns["fold"] = [folds[case.patient] + 1 for case in rows.cases]
        return as_csv([list(columns), *zip(*columns.values(), strict=True)])

    def _calibration_for(self, stage: int) -> Totals:
        """A fold's model is calibrated on the other folds, if there are any, so that its own patients can test that."""
        return add([own for other, own in self._sent.items() if other != stage and own]) or self._sent[stage]

    def _results(self, history: History, rows: Mapping[str, Predictions] | None) -> _Results:
        """With `rows`, for a reader who may see every patient. Without, the small-cell rule applies."""
        site, task = self._site, self._first
        # Every patient is tested in one fold, so the folds' counts add up as the sites' do.
        folds = {n: history.latest("evaluation", n) for n in self._tasks}
        totals = add([{**own, **self._tasks[n].assess(own, self._calibration_for(n))} for n, own in folds.items()])
        # The rows of a site that missed an evaluation are not in the totals.
        whole = rows is not None and (history is not self._received or not self._some_untested)
        k = site.settings.anonymity.k if rows is None else 0
        performance = task.scorer.of_rows(rows, totals) if rows and whole else task.scorer.pooled(totals, k)
        summary = task.summarise(totals, performance)
        cohort = {name: int(count) for name, count in history.latest("cohort", self._last).items()}
        about = {**facts.data_facts(site, cohort["studies"]), **task.facts(), **facts.run_facts(site)}
        if self._deployed and rows:
            about["Data"] += " at this site"
        report = Report(
            "Training report" + ", this site's patients" * bool(self._deployed and rows),
            about,
            task.setup.synthetic,
            performance,
            Predictions.join(list(rows.values())) if rows and whole else None,
            warnings=[*summary.warnings, *self._warnings(cohort["left out"], performance)],
            reliability=summary.reliability,
            trainings=list(self._trainings(history, performance)),
            overlays=task.overlays(self._pictured()) if rows else (),
            settings=facts.shown_settings(site, own=bool(rows)),
        )
        left_out = None if is_small(cohort["left out"], performance.k) else cohort["left out"]
        counts = {"sites": site.sites, site.data.unit: cohort["studies"], "left_out": left_out}
        return _Results(report, _metrics(report) | counts | {"quality": dict(summary.quality)})

    def _pictured(self) -> Sequence[Case]:
        """Test cases of the first fold, from the first site that has any."""
        fold = self._site.stages[min(self._tasks)].fold
        return next(filter(None, (data.split(fold)[1] for data in self._site.cohorts)), [])

    def _trainings(self, history: History, performance: Performance) -> Iterator[Training]:
        for n, stage in enumerate(self._site.stages):
            curves = history.curves(n, stage.rounds)
            if performance.k:
                # A fold's test patients are a subset, in which the errors may be few.
                curves = {title: own for title, own in curves.items() if title == "Training loss"}
            if self._costs[n]:
                rounds = [Round(**cost) for cost in self._costs[n]]
                yield Training(stage.name, stage.part, curves, rounds, stage.title or stage.name)

    @property
    def _some_untested(self) -> bool:
        site, history = self._site, self._received
        cohorts = (history.latest("cohort", n) for n in range(len(site.stages)) if history.latest("evaluation", n))
        return any(cohort.get("sites tested", site.sites) < site.sites for cohort in cohorts)

    def _warnings(self, left_out: int, performance: Performance) -> Iterator[str]:
        if left_out:
            yield f"{self._site.data.unit.capitalize()} left out as unusable: {say_count(left_out, performance.k)}."
        if short := sum(bool(cost["absent_sites"]) for rounds in self._costs for cost in rounds):
            yield f"Rounds that went on without every site: {short}."
        if self._some_untested:
            yield MISSED_A_SUM
        if self._site.privacy():
            origin = (
                "are exact, and of this site's patients alone" if self._deployed else "the simulator worked out exactly"
            )
            yield f"The guarantee covers the model, not this report or its scores, which {origin}."
        yield from facts.privacy_warnings(self._site)

    def _write_models(self, folder: Path, shared: _Results | None) -> None:
        """`shared` holds the results that may travel with a model."""
        site, card = self._site, self._card(shared)
        places: dict[Path, tuple[int, Totals]] = {folder / "model": (self._last, add(list(self._sent.values())))}
        for n in self._tasks:
            if site.settings.folds > 1 and (fold := site.stages[n].fold) is not None and site.has_model(n):
                places[folder / FOLDS_FOLDER / str(fold + 1)] = n, self._calibration_for(n)
        held_out = {}
        for place, (n, totals) in places.items():
            self._tasks[n].save(site.model(n, self._tasks[n]), place, totals)
            stage = site.stages[n]
            trained = "All patients" if stage.fold is None else f"All but the test patients ({stage.part})"
            if site.settings.folds > 1:
                trained += ". The scores are pooled over the folds, each of which had its own model."
            write_files(
                place, {MODEL_CARD_NAME: render_model_card(replace(card, data={**card.data, "Trained on": trained}))}
            )
            if (place / CARD_NAME).is_file():
                held_out[model_digest(place)] = stage.fold
        write_files(folder, {overlap.RECORD_NAME: overlap.record(site.cohorts, held_out, site.settings.data)})

    def _card(self, shared: _Results | None) -> ModelFacts:
        site, task = self._site, self._first
        performance = shared.report.performance if shared else None
        rounds = f"{site.stages[-1].rounds} rounds of federated training. The weights are in this folder."
        return ModelFacts(
            task.setup.outcome,
            task.setup.synthetic,
            private=bool(site.privacy()),
            data=facts.data_facts(site, shared.metrics[site.data.unit] if shared else None),
            methods={**task.facts(), **task.methods(), **({"Training": rounds} if site.stages[-1].rounds else {})},
            protection=facts.protection(site),
            performance=performance and performance.without_small_groups(site.settings.anonymity.k),
            limits=[
                *facts.limits(site, performance),
                *(shared.report.warnings if shared else facts.privacy_warnings(site)),
            ],
            settings=facts.shown_settings(site, own=False),
        )


def _metrics(report: Report) -> dict[str, Any]:
    return {
        **report.performance.as_json(),
        "reliability": asdict(report.reliability) if report.reliability else None,
        "facts": report.facts,
        "synthetic": report.synthetic,
        "warnings": report.warnings,
        "trainings": [
            {
                **asdict(training),
                "curves": {t: [None if math.isnan(v) else v for v in values] for t, values in training.curves.items()},
            }
            for training in report.trainings
        ],
    }
