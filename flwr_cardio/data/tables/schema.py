"""What the hospitals agree on before training: the columns, their ranges or categories, and the label."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from flwr_cardio.errors import SettingsError
from flwr_cardio.settings import CHECKS, TableSettings

MAX_CATEGORIES = 100


def fold(text: str) -> str:
    """One form for the spellings of a heading or a category: case, spacing, a full stop and `1.0` for `1` aside."""
    words = unicodedata.normalize("NFKC", text).casefold().replace("_", " ").rstrip(".").split()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(words))


class _Declared(BaseModel):
    model_config = CHECKS | ConfigDict(frozen=True)


class Column(_Declared):
    range: tuple[float, float] | None = None
    """Values beyond it count as its ends."""
    categories: tuple[str, ...] = Field(default=(), max_length=MAX_CATEGORIES)
    missing: tuple[str, ...] = ()
    """This column's own codes for "not known", such as 0 or -9."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.range) == bool(self.categories):
            raise ValueError("give either `range: [least, most]` or `categories: [a, b]`")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("the range must rise")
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
    threshold: float | None = None
    weights: dict[str, float] = Field(default={})
    """How much a row of each class counts in training; 1 for a class that is not named."""
    columns: dict[str, Column] = Field(default={})
    """The inputs. No other column reaches the model."""
    quasi: tuple[str, ...] = ()
    header: tuple[str, ...] = ()
    """Every column's name, for files without a header row."""
    patient: str = ""
    site: str = ""
    split: str = ""

    @property
    def roles(self) -> list[str]:
        return [name for name in (self.label, self.patient, self.site, self.split) if name]

    @property
    def spans(self) -> dict[str, slice]:
        """Where each column lies in an encoded row."""
        spans, start = {}, 0
        for name, column in self.columns.items():
            spans[name] = slice(start, start := start + column.width)
        return spans


def declared_schema(settings: TableSettings) -> Schema:
    """The schema file, if any, with the plain settings laid over it."""
    lists = {"header": settings.columns, "quasi": settings.quasi}
    plain = {
        **{role: getattr(settings, role) for role in ("label", "threshold", "patient", "site", "split")},
        **{key: [name.strip() for name in text.split(",")] for key, text in lists.items() if text},
    }
    try:
        written = _read(Path(settings.schema)) if settings.schema else {}
        return Schema.model_validate(written | {key: value for key, value in plain.items() if value})
    except ValidationError as error:
        problems = " ".join(f"`{'.'.join(map(str, e['loc']))}`: {e['msg']}." for e in error.errors())
        raise SettingsError(f"Correct the table's schema. {problems}") from error


def _read(path: Path) -> dict[str, object]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        # The base loader makes nothing but text, so the category `no` does not become false.
        written = json.loads(text) if path.suffix.casefold() == ".json" else yaml.load(text, yaml.BaseLoader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise SettingsError(f"`table.schema` must be a YAML or JSON file in UTF-8: {error}") from error
    if not isinstance(written, dict):
        raise SettingsError(f"{path} is no schema. Give it the keys `label` and `columns`.")
    return written
