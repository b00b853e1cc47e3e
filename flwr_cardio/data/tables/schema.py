"""What the hospitals agree on before training: the columns, their ranges or categories, and what to predict."""

import json
import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import yaml
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from flwr_cardio.errors import SettingsError
from flwr_cardio.settings import CHECKS, FOLDERS, TABLE_NAMES, Settings

MAX_CATEGORIES = 100
# A range is taken to span about five standard deviations.
HALF_RANGE = 2.5
# Into so many equal parts a quasi-identifier's range is cut.
BANDS = 10
LABEL_HEADINGS = ("label", "target", "outcome", "diagnosis", "class")
_CODE = re.compile(r"[-+]?[\d.]*|[a-z]|[iv]{2,3}|yes|no|true|false|(at most|above) .*")


def fold(text: str) -> str:
    """One form for the spellings of a heading or a category: case, spacing, a full stop and `1.0` for `1` aside."""
    words = unicodedata.normalize("NFKC", text).casefold().replace("_", " ").rstrip(".").split()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(words))


class _Declared(BaseModel):
    model_config = CHECKS | ConfigDict(frozen=True)


class NumberRange(_Declared):
    range: tuple[float, float] | None = None
    """An input beyond it counts as its end. A target must lie within it, and so does every prediction."""
    log: bool = False
    """Whether the model works with the logarithm, in which products are sums and errors are relative."""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("the range must rise")
        if self.log and not (self.range and self.range[0] > 0):
            raise ValueError("`log` needs a `range` above zero")
        return self

    def to_unit(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """From -1 at the start of the range to 1 at its end."""
        assert self.range
        values, (low, high) = values.clip(*self.range), np.log(self.range) if self.log else self.range
        return np.asarray(2 * ((np.log(values) if self.log else values) - low) / (high - low) - 1)

    def from_unit(self, units: NDArray[np.float64]) -> NDArray[np.float64]:
        assert self.range
        low, high = np.log(self.range) if self.log else self.range
        values = low + (high - low) * (units.clip(-1, 1) + 1) / 2
        return np.asarray(np.clip(np.exp(values) if self.log else values, *self.range))


class Column(NumberRange):
    categories: tuple[str, ...] = Field(default=(), max_length=MAX_CATEGORIES)
    missing: tuple[str, ...] = ()
    """This column's own codes for "not known", such as 0 or -9."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.range) == bool(self.categories):
            raise ValueError("give either `range: [least, most]` or `categories: [a, b]`")
        if len(set(map(fold, self.categories))) < len(self.categories):
            raise ValueError("a category is named twice")
        return self

    @property
    def width(self) -> int:
        return len(self.categories) or 1


class Schema(_Declared):
    label: str = ""
    classes: tuple[str, ...] = ()
    """With `threshold`, the names of the values up to it and of those above."""
    positive: str = ""
    """The class to detect, of two."""
    merged: tuple[str, ...] = ()
    """The labels that together make up the first class, where there are several beside the positive one."""
    threshold: float | None = None
    weights: dict[str, float] = Field(default={})
    """How much a row of each class counts in training; 1 for a class that is not named."""
    targets: dict[str, NumberRange] = Field(default={})
    """The numbers to predict, in place of a label."""
    columns: dict[str, Column] = Field(default={})
    """The inputs. No other column reaches the model."""
    quasi: tuple[str, ...] = ()
    header: tuple[str, ...] = ()
    """Every column's name, for files without a header row."""
    patient: str = ""
    site: str = ""
    split: str = ""
    synthetic: bool = False
    """Whether the rows were simulated, which the report and the model then say."""

    @property
    def roles(self) -> list[str]:
        return [name for name in (self.label, *self.targets, self.patient, self.site, self.split) if name]

    @property
    def outcome(self) -> str:
        """The name of what is predicted."""
        return self.label or ", ".join(self.targets) or "diagnosis"

    @property
    def class_of(self) -> dict[str, str]:
        """Each label that the data may hold, with its class."""
        return dict.fromkeys(self.merged, self.classes[0]) | {name: name for name in self.classes}

    @property
    def features(self) -> list[str]:
        """A name for each value of an encoded row."""
        return [
            f"{name} = {category}" if category else name
            for name, column in self.columns.items()
            for category in column.categories or [""]
        ]

    def with_positive(self) -> "Schema":
        """Once the classes are known. Where there are several others, they become one."""
        if not self.positive:
            return self
        others = tuple(name for name in self.classes if fold(name) != fold(self.positive))
        if len(others) == len(self.classes):
            classes = ", ".join(self.classes)
            raise SettingsError(
                f"`{self.positive}` is no class of {self.outcome}. Set `data.positive` to one of {classes}."
            )
        positive = next(name for name in self.classes if name not in others)
        merged = {"classes": (f"not {positive}", positive), "merged": others} if len(others) > 1 else {}
        return self.model_copy(update={"positive": positive, **merged})

    @property
    def without_logarithms(self) -> list[str]:
        """The numbers that could be taken as logarithms, and of which it does not say whether they are."""
        scales = {**self.columns, **self.targets}.items()
        return [name for name, own in scales if own.range and own.range[0] > 0 and "log" not in own.model_fields_set]

    @property
    def spans(self) -> dict[str, slice]:
        """Where each column lies in an encoded row."""
        spans, start = {}, 0
        for name, column in self.columns.items():
            spans[name] = slice(start, start := start + column.width)
        return spans


def class_title(outcome: str, name: str) -> str:
    """A class as pages and messages call it. A bare code, such as 1 or yes, says nothing without the outcome's name."""
    code = name.removeprefix("not ")
    if not _CODE.fullmatch(fold(code)):
        return name
    return f"{outcome} = {code}" if code == name else f"{outcome} other than {code}"


def declared_schema(whole: Settings) -> Schema:
    """The schema file, if any, with the plain settings laid over it."""
    given = {theirs: text for ours, theirs in TABLE_NAMES.items() if (text := getattr(whole.data, ours))}
    settings = replace(whole.table, **given)
    lists = {"header": settings.columns, "quasi": settings.quasi}
    plain = {
        **{role: getattr(settings, role) for role in ("label", "threshold", "patient", "split")},
        **{key: listed_names(text) for key, text in lists.items()},
        "site": "" if whole.data.site == FOLDERS else settings.site,
        "positive": whole.data.positive,
    }
    try:
        written = _read(Path(settings.schema)) if settings.schema else {}
        schema = Schema.model_validate(written | {key: value for key, value in plain.items() if value})
    except ValidationError as error:
        problems = " ".join(f"`{'.'.join(map(str, e['loc']))}`: {e['msg']}." for e in error.errors())
        raise SettingsError(f"Correct the table's schema. {problems}") from error
    if settings.targets:
        ranges = {fold(name): own for name, own in schema.targets.items()}
        targets = {name: ranges.get(fold(name), NumberRange()) for name in listed_names(settings.targets)}
        schema = schema.model_copy(update={"targets": targets})
    if schema.targets and (
        schema.label or schema.classes or schema.positive or schema.weights or schema.threshold is not None
    ):
        raise SettingsError("Predict either numeric `targets` or a `label` with its classes. Leave one out.")
    return schema


def listed_names(text: str) -> list[str]:
    return [name.strip() for name in text.strip("[]").split(",") if name.strip()]


def _read(path: Path) -> dict[str, object]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        # The base loader makes nothing but text, so the category `no` does not become false.
        written = json.loads(text) if path.suffix.casefold() == ".json" else yaml.load(text, yaml.BaseLoader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise SettingsError(f"The schema must be a YAML or JSON file in UTF-8: {error}") from error
    if not isinstance(written, dict):
        raise SettingsError(f"{path} is no schema. Give it the keys `label` and `columns`.")
    return written
