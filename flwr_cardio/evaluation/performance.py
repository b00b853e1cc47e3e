"""From a site's predictions to sums, and from the sums of all sites to scores, overall and by group."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.tables.schema import Schema
from flwr_cardio.errors import TooFewPatientsError
from flwr_cardio.evaluation import agreement, classification, regression
from flwr_cardio.evaluation.predictions import Outcome, Predictions, Totals, add
from flwr_cardio.evaluation.scores import Performance, Scores
from flwr_cardio.evaluation.subgroups import UNKNOWN, Factor, subgroups

DECISIONS = ("answered", "referred")


class Scorer:
    def __init__(self, outcome: Outcome, schema: Schema | None = None) -> None:
        """`schema` is that of the cases, if they are a table's rows."""
        self.outcome, self.schema = outcome, schema
        self._kind: Any = regression if outcome.targets else classification

    def tally(self, predictions: Predictions) -> dict[str, NDArray[Any]]:
        """What a site puts into the sum. Names and shapes depend on no patient."""
        totals = {f"all/{name}": own for name, own in self._kind.tally(predictions, self.outcome).items()}
        for title, factor in self.factors(predictions).items():
            if len(factor.names) > 1:
                groups = [self._kind.tally(own, self.outcome) for own in _divide(predictions, factor)]
                totals |= {f"{title}/{name}": np.array([own[name] for own in groups]) for name in groups[0]}
        if predictions.contours is not None:
            totals |= {f"contours/{name}": own for name, own in agreement.tally(predictions.contours).items()}
        return totals

    def pooled(self, totals: Totals, k: int) -> Performance:
        """From the encrypted sum alone, under the small-cell rule."""
        return self._performance(totals, None, k, {})

    def of_rows(self, by_site: Mapping[str, Predictions], totals: Totals | None = None) -> Performance:
        """For whoever holds every row: nothing is withheld, ranks are exact, and each site is scored too."""
        totals = totals or add([self.tally(own) for own in by_site.values()])
        sites = {
            name: self._kind.score(self._kind.tally(own, self.outcome), self.outcome, own)
            for name, own in by_site.items()
            if len(own) and len(by_site) > 1
        }
        return self._performance(totals, Predictions.join(list(by_site.values())), 0, sites)

    def _performance(self, totals: Totals, rows: Predictions | None, k: int, sites: dict[str, Scores]) -> Performance:
        everyone = _under("all", totals)
        if everyone["patients"].sum() < max(k, 1):
            raise TooFewPatientsError("Too few usable patients were left to test on. Add some, or raise `folds`.")
        overall = self._kind.score(everyone, self.outcome, rows, k)
        factors = self.factors(rows) if rows else subgroups([], self.schema) | {"decision": _decisions(None)}
        groups = {title: self._groups(_under(title, totals), factor, rows, k) for title, factor in factors.items()}
        groups = {
            title: own for title, own in (groups | {"site": sites}).items() if own.keys() - {UNKNOWN, DECISIONS[0]}
        }
        contours = _under("contours", totals)
        dice, differences = agreement.score(contours, overall.tested, k) if contours else ({}, {})
        return Performance(self.outcome, overall, groups, dice, differences, k if k > 1 else 0)

    def _groups(self, totals: Totals, factor: Factor, rows: Predictions | None, k: int) -> dict[str, Scores]:
        if not totals:
            return {}
        groups = [{name: array[n] for name, array in totals.items()} for n in range(len(factor.names))]
        own_rows = _divide(rows, factor) if rows else [None] * len(groups)
        scores = self._kind.score_groups(groups, self.outcome, own_rows, k)
        return {name: own for name, own in zip(factor.names, scores, strict=True) if own.tested != 0}

    def factors(self, predictions: Predictions) -> dict[str, Factor]:
        decisions = {} if predictions.referrals is None else {"decision": _decisions(predictions.referrals)}
        return subgroups(predictions.cases, self.schema) | decisions


def _decisions(referrals: NDArray[Any] | None) -> Factor:
    return Factor(DECISIONS, np.array([] if referrals is None else referrals != "", np.intp))


def _divide(predictions: Predictions, factor: Factor) -> list[Predictions]:
    return [predictions.where(factor.codes == code) for code in range(len(factor.names))]


def _under(title: str, totals: Totals) -> Totals:
    return {name.removeprefix(f"{title}/"): own for name, own in totals.items() if name.startswith(f"{title}/")}
