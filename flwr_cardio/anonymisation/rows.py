"""Quasi-identifiers of encoded rows as a model may see them: in public bands, merged until k people share each."""

import numpy as np
import pandas as pd

from flwr_cardio.anonymisation.tables.attributes import Attribute, Categories, Codes, Ordered
from flwr_cardio.anonymisation.tables.mondrian import partition
from flwr_cardio.data.tables.rows import Encoded
from flwr_cardio.data.tables.schema import BANDS, HALF_RANGE, Schema

BAND_WIDTH = 2 * HALF_RANGE / BANDS


def banded(rows: Encoded, schema: Schema) -> Encoded:
    """Each number among the quasi-identifiers becomes the middle of a tenth of its range."""
    rows = rows.copy()
    numbers = [schema.spans[name].start for name in schema.quasi if schema.columns[name].range]
    rows[:, numbers] = (_band(rows[:, numbers]) + 0.5) * BAND_WIDTH - HALF_RANGE
    return rows


def k_anonymous(rows: Encoded, people: Codes, schema: Schema, k: int) -> Encoded:
    """Mondrian groups the people, numbered from 0, and each group's rows take its mean. Too few people are blanked."""
    if not schema.quasi or k < 2:
        return rows
    rows, first = rows.copy(), np.unique(people, return_index=True)[1]
    features = np.r_[tuple(schema.spans[name] for name in schema.quasi)]
    if len(first) < k:
        rows[:, features] = np.nan
        return rows
    attributes = [_attribute(name, rows[:, schema.spans[name]], schema) for name in schema.quasi]
    groups = partition(attributes, first, k, None, 0, lambda placed: None)[people]
    rows[:, features] = pd.DataFrame(rows[:, features]).groupby(groups).transform("mean").to_numpy()
    return rows


def _band(values: Encoded) -> Encoded:
    # The margin keeps a value on a border, such as age 50, from being rounded into the band below.
    bands: Encoded = np.floor((values + HALF_RANGE) / BAND_WIDTH + 1e-4).clip(0, BANDS - 1)
    return bands


def _attribute(name: str, values: Encoded, schema: Schema) -> Attribute:
    """Code 0 is the blank."""
    if categories := schema.columns[name].categories:
        return Categories(name, np.where(np.isnan(values[:, 0]), 0, values.argmax(axis=1) + 1), ["", *categories])
    codes = np.nan_to_num(_band(values[:, 0]) + 1).astype(np.intp)
    return Ordered(name, codes, ["", *map(str, range(BANDS))], np.append(0, np.linspace(0, 1, BANDS)))
