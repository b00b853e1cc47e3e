"""A deployed site's own patients, read as the approved plan says."""

from collections.abc import Mapping
from pathlib import Path

from flwr_cardio.data.site_data import SiteData
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.errors import DataError, SettingsError, UnreadableDataError
from flwr_cardio.settings import PATH_KEYS, Settings, Value, parse_settings
from flwr_cardio.tasks.registry import declare


def own_paths(folder: SiteFolder) -> dict[str, str]:
    """The policy's `data` section, as settings."""
    values = {f"data.{key}": text for key, text in folder.policy().data}
    paths = {key: str(folder.path / Path(text).expanduser()) for key, text in values.items() if text}
    return values | {key: path for key, path in paths.items() if key in PATH_KEYS}


def own_settings(folder: SiteFolder, plan: Plan, choices: Mapping[str, Value], out: Path) -> Settings:
    """Of the run config, only the checked `choices` get here."""
    own = {**own_paths(folder), "data.cache": str(folder.path / "cache"), "out": str(out), "sites": len(plan.members)}
    if plan.init:
        own["init"] = str(folder.earlier_model(plan.init))
    return parse_settings({**plan.study_settings, **choices, **own, "dp.secure": plan.is_private})


def own_data(settings: Settings, plan: Plan, position: int = 0) -> SiteData:
    """`position` is the site's on the roster."""
    try:
        return declare(settings).reader.read(settings, plan.codebook, position)
    except (SettingsError, DataError) as error:
        # These two say that the user's settings or folder are wrong, but here the plan has fixed the settings.
        if type(error) in (SettingsError, DataError):
            raise UnreadableDataError(str(error)) from error
        raise
