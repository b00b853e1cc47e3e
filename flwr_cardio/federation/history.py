"""The totals of a whole run, filed by the stage and round that they describe.

Each total's name says where it belongs. Names are authenticated with the sum, so the server cannot misfile one.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Kind = Literal["cohort", "description", "curve", "evaluation", "calibration"]
Totals = dict[str, NDArray[Any]]


def file_under(kind: Kind, stage: int, totals: Mapping[str, NDArray[Any]], after_round: int = 0) -> Totals:
    return {f"{kind}/{stage}/{after_round}/{name}": array for name, array in totals.items()}


class History:
    def __init__(self, filed: Mapping[str, Any]) -> None:
        self._entries: dict[tuple[str, int], dict[str, dict[int, NDArray[Any]]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        # Flower's messages keep no order, so curves would change places from round to round.
        for key in sorted(filed):
            kind, stage, after_round, name = key.split("/", 3)
            self._entries[kind, int(stage)][name][int(after_round)] = np.asarray(filed[key])

    def latest(self, kind: Kind, stage: int) -> Totals:
        return {name: by_round[max(by_round)] for name, by_round in self._entries[kind, stage].items()}

    def curves(self, stage: int, rounds: int) -> dict[str, list[float]]:
        """Each curve's value after rounds 1 to `rounds`; NaN for a round that this site missed."""
        curves = {
            title: [_ratio(by_round.get(number)) for number in range(1, rounds + 1)]
            for title, by_round in self._entries["curve", stage].items()
        }
        return {title: values for title, values in curves.items() if not all(map(math.isnan, values))}

    def summarise(self, stage: int) -> str:
        values = {title: _ratio(pair) for title, pair in self.latest("curve", stage).items()}
        return ", ".join(f"{title} {value:.3f}" for title, value in values.items() if not math.isnan(value))


def _ratio(pair: NDArray[Any] | None) -> float:
    return float(pair[0] / pair[1]) if pair is not None and pair[1] else math.nan
