"""Filling in what a schema leaves open from the rows, which only a simulation without DP may do."""

import math
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flwr_cardio.data.tables.identifiers import MAX_ROWS_A_PERSON, QUASI_KINDS, person_columns, suspect
from flwr_cardio.data.tables.reader import BLANKS, DASHES, blanks_among
from flwr_cardio.data.tables.rows import as_codes, as_numbers, is_blank
from flwr_cardio.data.tables.schema import LABEL_HEADINGS, MAX_CATEGORIES, Column, NumberRange, Schema, fold
from flwr_cardio.data.tables.sheet import find_columns
from flwr_cardio.errors import DataError, SettingsError

SITE_HEADING = re.compile(r"(site|hospital|cent(er|re)|clinic|institution) ?(id|no|nr|number|code)?")
SPLIT_WORDS = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})
MAX_CLASSES = 20
# More numbers than this are classes only if they are small and whole, as codes and grades are.
FEW_NUMBERS = 6
# Of rows. A label that is `NA` or a dash more often than this may be a class.
UNLABELLED_SHARE = 0.1
TWO_ANSWERS = ({"yes", "no"}, {"y", "n"}, {"true", "false"}, {"positive", "negative"})
# Tukey's outer fence, in interquartile ranges.
FAR_OUT = 3


def complete(schema: Schema, table: pd.DataFrame, *, private: bool, log: bool) -> tuple[Schema, list[str]]:
    """`table` holds every site's rows, by file and row. Also returns a warning for each column that was left out.

    With `log`, the inferred numbers that are always positive are taken as logarithms.
    """
    schema = _with_roles(schema, table, private=private)
    ranged = bool(schema.targets) and all(scale.range for scale in schema.targets.values())
    if private and not (schema.columns and (schema.classes or schema.threshold is not None or ranged)):
        raise SettingsError(
            "Under DP nothing may be learnt from the rows without noise. Give a `table.schema` that declares the "
            "`classes` or each target's `range`, and the `range` or `categories` of each input under `columns`."
        )
    if schema.targets:
        targets = {
            name: own if own.range else infer_target(table[name], log=log) for name, own in schema.targets.items()
        }
        schema = schema.model_copy(update={"targets": targets})
    else:
        schema = schema.model_copy(update={"classes": _classes(schema, table[schema.label])})
    left_out = {} if schema.columns else dict(_no_inputs(schema, table))
    if not schema.columns:
        inputs = [name for name in table.columns if name not in (*left_out, *schema.roles)]
        quasi = schema.quasi or tuple(name for kind, name in find_columns(inputs).items() if kind in QUASI_KINDS)
        columns = {name: infer_column(table[name], banded=name in quasi, log=log) for name in inputs}
        schema = schema.model_copy(update={"columns": columns, "quasi": quasi})
    schema = schema.with_positive()
    _check(schema)
    return schema, [f"`{name}` is no input, since {reason}." for name, reason in left_out.items()]


def _with_roles(schema: Schema, table: pd.DataFrame, *, private: bool) -> Schema:
    listed = f"The columns are: {', '.join(table.columns[:30])}."
    named = schema.label or schema.targets
    labels = [schema.label] if named else [name for name in table.columns if fold(name) in LABEL_HEADINGS]
    if len(labels) != 1:
        raise SettingsError(f"Name the column to predict as `table.label`, or numbers as `table.targets`. {listed}")
    patient = schema.patient or _patient(table.drop(columns=[*schema.roles, *labels], errors="ignore"), private=private)
    schema = schema.model_copy(update={"label": labels[0], "patient": patient})
    if absent := [name for name in (*schema.roles, *schema.columns, *schema.quasi) if name not in table]:
        raise SettingsError(
            f"No table has a column `{absent[0]}`. {listed} Without a header row, name them in `table.columns`."
        )
    return schema


def _patient(table: pd.DataFrame, *, private: bool) -> str:
    # Doubled, so that a heading such as `id` counts whether or not its values repeat. Under DP no cell has a say.
    doubled = pd.DataFrame("any", range(2), table.columns) if private else pd.concat([table, table])
    # Of a name in several parts one is taken, which may merge two people but never splits one.
    name = ["", *person_columns(doubled)][-1]
    if SITE_HEADING.fullmatch(fold(name)) and len(table) > MAX_ROWS_A_PERSON * table[name].nunique():
        raise SettingsError(f"`{name}` may number hospitals or patients. Give it as `table.site` or `table.patient`.")
    return name


def _classes(schema: Schema, cells: "pd.Series[str]") -> tuple[str, ...]:
    if schema.threshold is not None:
        if len(schema.classes) not in (0, 2):
            raise SettingsError("A threshold makes two classes. Name two in the schema, or none.")
        return schema.classes or (f"at most {schema.threshold:g}", f"above {schema.threshold:g}")
    classes = schema.classes or _inferred_classes(cells)
    if len(classes) < 2 or (len(classes) > MAX_CLASSES and not schema.classes):
        raise DataError(
            f"The label `{schema.label}` has {len(classes)} different values, and needs 2 to {MAX_CLASSES}. Choose "
            "another `table.label`, or declare its `classes` in a `table.schema`."
        )
    return classes


def _inferred_classes(cells: "pd.Series[str]") -> tuple[str, ...]:
    classes = _categories(cells)
    if classes and _is_numeric(cells):
        numbers = _numbers(cells)
        if len(classes) > FEW_NUMBERS and (len(classes) > MAX_CLASSES or _is_measured(numbers[np.isfinite(numbers)])):
            raise DataError(
                f"The label `{cells.name}` is a number with {len(classes)} different values. Predict it by regression, "
                f"with `table.targets={cells.name}`, or cut it in two classes with `table.threshold`."
            )
    elif (folded := set(map(fold, classes))) not in TWO_ANSWERS:
        doubtful = cells[is_blank(cells, (DASHES | {"na"}) - folded)]
        if len(doubtful) > UNLABELLED_SHARE * len(cells):
            raise DataError(
                f"`{doubtful.iloc[0]}` in {len(doubtful)} rows of `{cells.name}` may be a class, or mean that it is "
                "not known. Empty those cells, or list the `classes` in a `table.schema`."
            )
    return classes


def _is_measured(numbers: NDArray[np.float64]) -> bool:
    return bool((numbers % 1).any() or abs(numbers).max() > MAX_CLASSES)


def _known(cells: "pd.Series[str]") -> "pd.Series[str]":
    return cells[~is_blank(cells, blanks_among(cells.unique()))]


def _numbers(cells: "pd.Series[str]") -> NDArray[np.float64]:
    """File by file, since each may have its own decimal mark."""
    return np.concatenate([[], *(as_numbers(own) for _, own in cells.groupby(level=0, sort=False))])


def _no_inputs(schema: Schema, table: pd.DataFrame) -> Iterator[tuple[str, str]]:
    hospitals = table[schema.site] if schema.site else table.index.get_level_values(0)
    people = len(set(zip(hospitals, table[schema.patient], strict=True))) if schema.patient else len(table)
    for name in table.columns.difference(schema.roles, sort=False):
        cells = _known(table[name])
        if cells.empty:
            yield name, "it is empty"
        elif SITE_HEADING.fullmatch(fold(name)):
            yield name, "it looks like the hospital (see `table.site`)"
        elif SPLIT_WORDS.issuperset(map(fold, cells.unique())):
            yield name, "it marks training and test rows (see `table.split`)"
        elif _repeats_answer(schema, table, name):
            yield name, f"it repeats {'a target' if schema.targets else 'the label'}"
        elif found := suspect(_without_slips(cells), people):
            yield name, f"it looks like {found.reason}"
        elif cells.nunique() > 20 and np.mean(np.diff(_numbers(cells)) == 1) > 0.9:
            yield name, "it counts the rows"
        elif not _is_numeric(cells) and len(_categories(cells)) > MAX_CATEGORIES:
            yield name, f"it has more than {MAX_CATEGORIES} categories"


def _without_slips(cells: "pd.Series[str]") -> "pd.Series[str]":
    """Text among numbers, such as a date that Excel made of one, is refused later by its row."""
    return cells[np.isfinite(_numbers(cells))] if _is_numeric(cells) else cells


def _repeats_answer(schema: Schema, table: pd.DataFrame, name: str) -> bool:
    if schema.targets:
        return any(table[name].equals(table[target]) for target in schema.targets)
    known = ~is_blank(table[schema.label], BLANKS - set(map(fold, schema.classes)))
    label = table[schema.label][known]
    classes = as_codes(label, schema.classes) if schema.threshold is None else _numbers(label) > schema.threshold
    return np.array_equal(pd.factorize(table[name][known])[0], pd.factorize(classes)[0])


def infer_target(cells: "pd.Series[str]", *, log: bool) -> NumberRange:
    if is_blank(cells).all() or not _is_numeric(cells):
        raise DataError(f"The target `{cells.name}` holds no numbers. To predict classes, give it as `data.outcome`.")
    column = infer_column(cells, banded=False, log=log)
    return NumberRange(range=column.range, log=column.log)


def _is_numeric(cells: "pd.Series[str]") -> bool:
    numbers = _numbers(_known(cells))
    return bool(2 * np.isfinite(numbers).sum() > len(numbers))


def infer_column(cells: "pd.Series[str]", *, banded: bool, log: bool) -> Column:
    if not _is_numeric(cells):
        return Column(categories=_categories(cells))
    values = _numbers(cells)
    lower, upper = np.nanpercentile(values, [25, 75])
    if banded and (reach := FAR_OUT * (upper - lower)):
        # Otherwise one age of 999 would put everyone else in a single band.
        values = values[(values >= lower - reach) & (values <= upper + reach)]
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    # Rounded outwards, so that the model does not record the most extreme patient's value.
    unit, log = 10.0 ** math.floor(math.log10(high - low or abs(high) or 1)), log and low > 0 and not banded
    low_unit = min(unit, 10.0 ** math.floor(math.log10(low))) if log else unit
    # Rounding the product could otherwise leave the least value just outside.
    least = min(low, low_unit * math.floor(low / low_unit))
    return Column(range=(least, max(high, unit * (math.floor(high / unit) + 1))), log=log)


def _categories(cells: "pd.Series[str]") -> tuple[str, ...]:
    """Each in its commonest spelling."""
    spellings = {fold(text): text for text in _known(cells).value_counts().index[::-1]}
    return tuple(spellings[key] for key in sorted(spellings))


def _check(schema: Schema) -> None:
    if not schema.columns:
        raise DataError("No column is left to learn from. Declare the inputs in a `table.schema`.")
    if both := [name for name in schema.roles if name in schema.columns or schema.roles.count(name) > 1]:
        raise SettingsError(f"`{both[0]}` can be only one of an input, an output, the patient, the site and the split.")
    if stray := [name for name in schema.quasi if name not in schema.columns]:
        raise SettingsError(f"The quasi-identifier `{stray[0]}` is no input. Declare it under `columns`, or omit it.")
    if odd := [name for name, weight in schema.weights.items() if name not in schema.classes or weight <= 0]:
        raise SettingsError(f"Correct `weights.{odd[0]}`: give positive numbers for {', '.join(schema.classes)}.")
