"""Between nested dataclasses and the dotted keys that users type, such as `train.epochs`. It knows no setting."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from flwr_cardio.errors import SettingsError


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in values.items():
        group, _, name = key.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[name] = value
    return nested


def validated(kind: Any, values: Any, prefix: str = "") -> Any:
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problems = (f"`{prefix}{'.'.join(map(str, e['loc']))}={e['input']}`: {e['msg']}." for e in error.errors())
        raise SettingsError(f"Bad setting {' '.join(problems)}") from error


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in nested.items():
        flat.update(flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value})
    return flat


def describe_settings(group: Any, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Each dotted key with its default, as a user would type it, and its meaning."""
    for name, field in group.__pydantic_fields__.items():
        if dataclasses.is_dataclass(field.default):
            yield from describe_settings(type(field.default), f"{prefix}{name}.")
            continue
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if len(choices) > 1 else ""
        default = str(field.default).lower() if isinstance(field.default, bool) else str(field.default)
        yield f"{prefix}{name}", default, f"{field.description}{listed}"
