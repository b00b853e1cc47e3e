"""Public tables, and an independent recount of what a k-anonymous release of one keeps."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from flwr_cardio.data.tables.reader import read_table
from tools.support.public_data import real_data

DIABETES = ["gender", "age", "bmi", "smoking_history"]
# Age, work class, years of education, marital status, occupation, race, sex and native country.
ADULT = ["1", "2", "5", "6", "7", "9", "10", "14"]


def tables() -> dict[str, tuple[pd.DataFrame, list[str]]]:
    """The public tables that are present, with their quasi-identifiers."""
    found = {}
    if file := real_data("diabetes/diabetes_prediction_dataset.csv"):
        found["diabetes"] = read_table(file), DIABETES
    if file := real_data("uci_adult/adult.data"):
        adult = read_table(file, header=False)
        found["uci_adult"] = adult[(adult != "?").all(axis=1)], ADULT
    return found


def recount(original: pd.DataFrame, released: pd.DataFrame, quasi: Sequence[str]) -> tuple[int, float]:
    """The smallest class and the normalised certainty penalty, from the released text alone."""
    penalties = []
    for name in quasi:
        numbers = pd.to_numeric(original[name], errors="coerce")
        extent = np.ptp(numbers) if numbers.notna().all() else original[name].nunique()
        costs = {cell: _penalty(cell, extent) for cell in released[name].unique()}
        penalties.append(released[name].map(costs).mean())
    return int(released.value_counts(list(quasi)).min()), float(np.mean(penalties))


def _penalty(cell: str, extent: float) -> float:
    if bounds := re.fullmatch(r"\[(.+), (.+)\]", cell):
        return (float(bounds[2]) - float(bounds[1])) / extent
    return 1.0 if cell == "*" else len(cell.split(" | ")) / extent if " | " in cell else 0.0
