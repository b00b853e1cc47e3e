"""Whether the installed libraries are the ones with which this release was tested."""

from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

import flwr_cardio

PACKAGE = Path(flwr_cardio.__file__).parent
# A wheel carries it inside the package.
LOCK = next(filter(Path.exists, (folder / "requirements.lock" for folder in (PACKAGE, PACKAGE.parent))))
MOST_NAMED = 5


def describe_versions() -> str:
    """Other versions are no failure, since a site may need another build of torch for its GPU."""
    pins = (line.split("==") for line in LOCK.read_text().splitlines() if not line.startswith("#"))
    tested = {canonicalize_name(name): version for name, version in pins}
    # The first on the path is the one that is imported.
    found = reversed(list(metadata.distributions()))
    installed = {canonicalize_name(each.name): each.version.partition("+")[0] for each in found}
    others = [f"{name} {installed[name]}" for name in tested if installed.get(name, tested[name]) != tested[name]]
    if not others:
        return f"flwr-cardio {flwr_cardio.__version__}, with the libraries that it was tested with"
    return (
        f"{len(others)} libraries are not the tested versions, such as {', '.join(others[:MOST_NAMED])}. To get those, "
        f"install again with `--constraint {LOCK}`."
    )
