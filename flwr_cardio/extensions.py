"""Models, tasks and segmenters that other installed packages add through entry points."""

from collections.abc import Mapping
from importlib.metadata import EntryPoints, entry_points
from typing import Literal, TypeVar

from flwr_cardio.errors import SettingsError

Factory = TypeVar("Factory")
Kind = Literal["model", "task", "segmenter"]


def installed(kind: Kind) -> EntryPoints:
    return entry_points(group=f"flwr_cardio.{kind}s")


def look_up(kind: Kind, name: str, built_in: Mapping[str, Factory]) -> Factory:
    """A name selects among what is installed here, and is never itself imported."""
    if name in built_in:
        return built_in[name]
    added = installed(kind)
    if name not in added.names:
        known = ", ".join(sorted({*built_in, *added.names}))
        raise SettingsError(f"There is no {kind} `{name}`. Choose among {known}, or install the package that adds it.")
    factory: Factory = added[name].load()
    return factory
