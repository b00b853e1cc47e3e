"""A site's part of an evaluation, and the files that the pooled sums come to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from flwr_cardio.data.site_data import SiteData
from flwr_cardio.data.study import OtherClass, Skipped
from flwr_cardio.data.tables.schema import Schema
from flwr_cardio.errors import DataError, LeakError, TooFewPatientsError
from flwr_cardio.evaluation.flow import TrainedOn, count_causes, flow
from flwr_cardio.evaluation.overlap import RECORD_NAME, find_overlap
from flwr_cardio.evaluation.performance import Scorer
from flwr_cardio.evaluation.predictions import Answers, Predictions, Totals, add
from flwr_cardio.evaluation.scores import Performance, headline
from flwr_cardio.evaluation.small_cells import say_count
from flwr_cardio.files import write_files
from flwr_cardio.models.files import model_digest, model_folder
from flwr_cardio.report.content import Report
from flwr_cardio.report.study.results import LOCAL_FOLDER, prediction_files, result_files, write_metrics
from flwr_cardio.report.study.tables import MARK, as_csv, prediction_columns
from flwr_cardio.tasks.registry import declaration_of
from flwr_cardio.training.statistic import Statistic
from flwr_cardio.training.task import Setup

TRAINED_ON = "The model was trained on this patient."


@dataclass(frozen=True)
class Tested:
    """One site's cases, and what became of each."""

    answers: Answers
    unscored: Mapping[str, Skipped]
    """By id, the cases that were answered, but do not count."""
    unanswered: Sequence[Skipped]
    doubts: Mapping[str, int]
    schema: Schema | None

    @property
    def scorer(self) -> Scorer:
        return Scorer(self.answers.outcome, self.schema)

    @cached_property
    def scored(self) -> Predictions:
        rows = self.answers.predictions
        return rows.where(np.array([case.id not in self.unscored for case in rows.cases], bool))

    def totals(self) -> Totals:
        left_out = count_causes([*self.unanswered, *self.unscored.values()])
        doubts = {name: np.array(count) for name, count in self.doubts.items()}
        return {**self.scorer.tally(self.scored), "left out": left_out, **doubts}

    def lines(self) -> list[Sequence[object]]:
        """Headings, and a line for every case, also for those with no answer."""
        rows = self.answers.predictions
        assert rows.referrals is not None
        columns = prediction_columns(rows, self.scorer)
        columns["scored"] = ["no" if case.id in self.unscored else "yes" for case in rows.cases]
        reasons = (self.unscored[case.id].reason if case.id in self.unscored else "" for case in rows.cases)
        columns["note"] = [" ".join(notes).strip() for notes in zip(reasons, rows.referrals.tolist(), strict=True)]
        unanswered = [[item.path, *[None] * (len(columns) - 3), "no", item.reason] for item in self.unanswered]
        return [list(columns), *zip(*columns.values(), strict=True), *unanswered]


def predictions_csv(tested: Mapping[str, Tested]) -> bytes:
    """Of all sites, with a column that names them if there are several."""
    tables = {name: own.lines() for name, own in tested.items()}
    first = next(iter(tables.values()))
    if len(tables) == 1:
        return as_csv(first)
    return as_csv([[*first[0], "site"], *([*line, name] for name, lines in tables.items() for line in lines[1:])])


class Evaluation(Statistic):
    def __init__(self, setup: Setup, *, include_trained: bool = False) -> None:
        super().__init__(setup)
        self._model, self._include_trained = model_folder(Path(setup.settings.init)), include_trained

    def rows(self, data: SiteData) -> Totals:
        raise NotImplementedError("The declaration refuses DP, which alone needs rows.")

    def totals(self, data: SiteData) -> Totals:
        tested = self.test(data)
        if self.setup.deployed:
            # Zeros from a site would make the sum seem to hide the others.
            _check_any_scored([tested])
        return tested.totals()

    def test(self, data: SiteData) -> Tested:
        settings = self.setup.settings
        answers: Answers = resolve_name(declaration_of(self._model).validator)(self._model, data.cases, settings)
        overlap = find_overlap(self._model, model_digest(self._model), data, settings.data)
        seen, rows = overlap.certain if overlap else set(), answers.predictions
        unscored: dict[str, Skipped] = {}
        if not self._include_trained:
            unscored |= {case.id: TrainedOn(case.id, TRAINED_ON) for case in rows.cases if case.patient in seen}
        if answers.outcome.classes:
            for case in rows.where(rows.truth < 0).cases:
                unscored[case.id] = OtherClass(case.id, f"The model does not know the class {case.label}.")
        doubts = {
            "trained on": len(seen) * self._include_trained,
            "same ID": len(overlap.possible) if overlap else 0,
            "unchecked": int(overlap is None and not answers.synthetic),
            "synthetic model": int(answers.synthetic),
        }
        return Tested(answers, unscored, [*data.skipped, *answers.failed], doubts, data.schema)

    def write(
        self, totals: Totals, folder: Path, cohorts: Sequence[SiteData], facts: Mapping[str, str]
    ) -> dict[str, Any]:
        tested, unit = {data.name: self.test(data) for data in cohorts}, cohorts[0].unit
        write_files(
            folder,
            prediction_files({name: as_csv(own.lines()) for name, own in tested.items()}, deployed=self.setup.deployed),
        )
        if not self.setup.deployed:
            return self.write_own(tested, folder, unit, facts, totals)
        local = self.write_own(tested, folder / LOCAL_FOLDER, unit, {**facts, "Sites": "this site alone"})
        write_metrics(folder / LOCAL_FOLDER, local)
        try:
            pooled = next(iter(tested.values())).scorer.pooled(totals, self.setup.settings.anonymity.k)
        except TooFewPatientsError as error:
            return {"local": headline(local), "pooled": None, "warnings": [str(error)]}
        metrics = self._write_report(pooled, None, totals, folder, unit, facts)
        return metrics | {"local": headline(local), "pooled": headline(metrics)}

    def write_own(
        self,
        tested: Mapping[str, Tested],
        folder: Path,
        unit: str,
        facts: Mapping[str, str],
        totals: Totals | None = None,
    ) -> dict[str, Any]:
        """For sites whose rows this process holds."""
        _check_any_scored(list(tested.values()))
        totals = totals or add([own.totals() for own in tested.values()])
        by_site = {name: own.scored for name, own in tested.items()}
        performance = next(iter(tested.values())).scorer.of_rows(by_site, totals)
        return self._write_report(performance, Predictions.join(list(by_site.values())), totals, folder, unit, facts)

    def _write_report(
        self,
        performance: Performance,
        rows: Predictions | None,
        totals: Totals,
        folder: Path,
        unit: str,
        facts: Mapping[str, str],
    ) -> dict[str, Any]:
        scored = performance.overall.tested or 0
        steps = flow(totals["left out"], scored, unit, performance.k) | {f"{unit.capitalize()} scored": scored}
        report = Report(
            "Evaluation",
            {"Model": f"SHA-256 {model_digest(self._model)[:12]}", **facts},
            self.setup.synthetic,
            performance,
            rows,
            warnings=list(_warnings(totals, performance)),
            flow={step: MARK if count is None else str(count) for step, count in steps.items()},
        )
        write_files(folder, result_files(report))
        about = {"flow": steps, "facts": report.facts, "synthetic": report.synthetic, "warnings": report.warnings}
        return performance.as_json() | about | {unit: scored}


def _check_any_scored(tested: Sequence[Tested]) -> None:
    if any(own.scored for own in tested):
        return
    left_out = [item for own in tested for item in (*own.unscored.values(), *own.unanswered)]
    if any(isinstance(item, TrainedOn) for item in left_out):
        raise LeakError(
            "The model was trained on every one of these patients that it could score, so scores would flatter it. "
            "Give other patients, or see the run's report. `evaluate --include-trained` scores them anyway."
        )
    classes = ", ".join(tested[0].answers.outcome.classes)
    reasons = "".join(f"\n  {item.path}: {item.reason}" for item in left_out[:3])
    raise DataError(f"Nothing could be scored.{f' Label the patients as {classes}.' if classes else ''}{reasons}")


def _warnings(totals: Totals, performance: Performance) -> Iterator[str]:
    def count(name: str) -> str:
        return say_count(int(totals[name]), performance.k)

    if totals["synthetic model"]:
        yield "The model was trained on synthetic data, not on patients."
    if totals["trained on"]:
        yield f"The scores are too high, since they include patients from training: {count('trained on')}."
    if totals["same ID"]:
        yield (
            f"Patients with the ID of one whom the model was trained on, but other data: {count('same ID')}. If they "
            "are the same people, the scores are too high."
        )
    if totals["unchecked"]:
        where = " at every site" * bool(performance.k)
        yield (
            f"Whether the model was trained on these patients could not be checked{where}, "
            f"since no {RECORD_NAME} lies beside its folder. If it was, the scores are too high."
        )
    if totals["left out"].any():
        yield "Some of the data is not in the scores. predictions.csv, or each site's own file, says why."
    if "referred" in performance.groups.get("decision", {}):
        yield "The scores include what the model refers to a person. They are also given by decision."
