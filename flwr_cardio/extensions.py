"""Models, tasks and segmenters that other installed packages add through entry points."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Literal, TypeVar

from flwr_cardio.errors import SettingsError

Factory = TypeVar("Factory")


def look_up(kind: Literal["model", "task", "segmenter"], name: str, built_in: Mapping[str, Factory]) -> Factory:
    """A name selects among what is installed here, and is never itself imported."""
    if name in built_in:
        return built_in[name]
    installed = entry_points(group=f"flwr_cardio.{kind}s")
    if name not in installed.names:
        known = ", ".join(sorted({*built_in, *installed.names}))
        raise SettingsError(f"There is no {kind} `{name}`. Choose among {known}, or install the package that adds it.")
    factory: Factory = installed[name].load()
    return factory
