"""Runs the apps on Flower's simulation runtime, through a SuperLink that lives only as long as the run."""

import tempfile
from pathlib import Path

from flwr_cardio.runtime.bundle import run_config, thin_app
from flwr_cardio.runtime.superlink import control_at, follow, superlink
from flwr_cardio.settings import Settings


def run_on_flower(settings: Settings) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="flwr-cardio-") as home,
        superlink(Path(home), ["--insecure", "--simulation"], {}) as (_, port),
        control_at(port) as control,
    ):
        follow(control, control.start(thin_app(), run_config(settings), settings.sites), {})
