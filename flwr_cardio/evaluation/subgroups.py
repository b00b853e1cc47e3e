"""Sex and age bands. They follow from public facts alone, so every site has the same groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Case
from flwr_cardio.data.tables.rows import EncodedRow
from flwr_cardio.data.tables.schema import Schema
from flwr_cardio.data.tables.sheet import SEXES, find_columns

UNKNOWN = "not known"
SEX_NAMES = {"F": "female", "M": "male"}
AGE_BORDERS = (40, 60)
AGE_BANDS = ("under 40", "40 to 59", "60 and over")


@dataclass(frozen=True)
class Factor:
    """A way to divide some cases."""

    names: Sequence[str]
    codes: NDArray[np.intp]
    """For each case, the index of its group."""

    def name_of_each(self) -> list[str]:
        return [self.names[code] for code in self.codes]


def subgroups(cases: Sequence[Case], schema: Schema | None) -> dict[str, Factor]:
    """A table has them if inputs are headed as a sheet's would be. Codes such as 0 and 1 keep their own names."""
    if schema is None:
        sexes = [list(SEX_NAMES).index(case.covariates.sex) if case.covariates.sex else None for case in cases]
        ages = np.array([case.covariates.age for case in cases], float)
        return {"sex": _factor(list(SEX_NAMES.values()), np.array(sexes, float)), "age": _age_bands(ages)}
    headings, unknown = find_columns(list(schema.columns)), np.full(len(cases), np.nan)
    factors = {"sex": _factor([], unknown), "age": _factor([], unknown)}
    for kind in factors.keys() & headings.keys():
        place, column = list(schema.columns).index(headings[kind]), schema.columns[headings[kind]]
        values = np.array([cast(EncodedRow, case.source).cells[place] for case in cases], float)
        if column.categories:
            names = [SEX_NAMES.get(SEXES.get(name.casefold(), ""), name) for name in column.categories]
            factors[kind] = _factor(names if len(set(names)) == len(names) else column.categories, values)
        elif kind == "age":
            factors[kind] = _age_bands(values)
    return factors


def _age_bands(ages: NDArray[np.float64]) -> Factor:
    return _factor(AGE_BANDS, np.where(np.isnan(ages), np.nan, np.digitize(ages, AGE_BORDERS)))


def _factor(names: Sequence[str], codes: NDArray[np.float64]) -> Factor:
    return Factor([*names, UNKNOWN], np.where(codes >= 0, codes, len(names)).astype(np.intp))
