"""The `flwr-cardio` command."""

import logging
import os
from typing import Annotated

import typer
import typer.core
from rich.text import Text

from flwr_cardio import __version__
from flwr_cardio.cli import (
    anonymize,
    circulation,
    consortium,
    encrypt,
    predict,
    serve,
    simulate,
    site,
    studies,
    vessels,
)
from flwr_cardio.cli.failure import exit_on_failure, guard_standard_output, unwind_on_signals
from flwr_cardio.progress import console, log

# Typer escapes brackets for Rich even where it prints plain text.
typer.core.HAS_RICH = False

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120},
)
app.command(epilog=simulate.settings_help())(simulate.simulate)
app.command()(studies.inspect)
app.command()(studies.segment)
app.command()(predict.predict)
app.command()(serve.serve)
app.command()(serve.export)
app.command()(encrypt.keygen)
app.command()(encrypt.encrypt)
app.command()(encrypt.decrypt)
app.command()(anonymize.deidentify)
app.command()(anonymize.deface)
app.command()(anonymize.anonymize)
app.command(epilog=circulation.PARAMETERS_HELP)(circulation.circulation)
app.command(epilog=circulation.PARAMETERS_HELP)(circulation.personalise)
app.command()(circulation.population)
app.command()(circulation.circulation_surrogate)
app.command()(vessels.coronary)
app.command()(vessels.coarctation)
app.command()(vessels.coronary_surrogate)
app.add_typer(consortium.app, name="consortium")
app.add_typer(site.app, name="site")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Federated, encrypted learning on cardiac cine MRI. Research software, not a medical device."""


class _ConsoleHandler(logging.Handler):
    """Prints above a progress bar, and takes nothing in a message for markup."""

    def emit(self, record: logging.LogRecord) -> None:
        style = "red" if record.levelno >= logging.ERROR else "yellow" if record.levelno >= logging.WARNING else ""
        console.print(Text(record.getMessage(), style), soft_wrap=True)


def main() -> None:
    # Flower reads these when it is imported.
    os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
    log.handlers = [_ConsoleHandler()]
    unwind_on_signals()
    guard_standard_output()
    with exit_on_failure():
        app()
