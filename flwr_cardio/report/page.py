"""Turns a template into a self-contained page, and numbers into text."""

import math
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

MISSING = "\N{EN DASH}"
BYTE_UNITS = ("B", "kB", "MB", "GB", "TB")


def render_page(template: str, *, synthetic: bool, **values: object) -> str:
    """Fill a template that extends `base.html`. Every page must say whether its data is synthetic."""
    return render_text(template, synthetic=synthetic, **values)


def render_text(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)


def score(value: float | None) -> str:
    return f"{value:.2f}" if value is not None and math.isfinite(value) else MISSING


def figure(value: float | None, form: str = ".3g") -> str:
    return format(value, form) if value is not None else MISSING


def significant(value: float | None) -> str:
    return MISSING if value is None else format(value, same_decimals(value))


def same_decimals(value: float) -> str:
    """The format that gives this value at least three digits, with no exponent unless it is tiny."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else None
    return f"z.{max(decimals, 0)}f" if decimals is not None and decimals < 8 else ".3g"


def number(value: float | None) -> str:
    return MISSING if value is None else f"{value:z.0f}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def byte_unit(count: float) -> tuple[str, int]:
    """The unit that suits a number of bytes, and its size."""
    power = min(int(math.log10(max(count, 1))) // 3, len(BYTE_UNITS) - 1)
    return BYTE_UNITS[power], 1000**power


def size(count: float) -> str:
    unit, unit_bytes = byte_unit(count)
    return f"{count:.0f} {unit}" if unit_bytes == 1 else f"{count / unit_bytes:.1f} {unit}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update({own.__name__: own for own in (score, number, figure, significant, duration, size)})
    return environment
