"""The `flwr-cardio` command."""

import atexit
import gc
import logging
import os
from collections.abc import Callable
from typing import Annotated

import click
import typer
import typer.core
from rich.text import Text

from flwr_cardio import __version__
from flwr_cardio.cli import anonymize, consortium, encrypt, evaluate, forecast, predict, serve, simulate, site, studies
from flwr_cardio.cli.failure import exit_on_failure, guard_standard_output, unwind_on_signals
from flwr_cardio.cli.physiology import circulation, vessels
from flwr_cardio.progress import console, log

OBJECTS_AT_START_UP = 400_000
NEW_OBJECTS_PER_COLLECTION = 50_000

# Typer escapes brackets for Rich even where it prints plain text.
typer.core.HAS_RICH = False

JOBS: dict[str, list[Callable[..., None]]] = {
    "Train": [simulate.simulate, forecast.forecast, consortium.app, site.app],
    "Work with studies": [
        studies.inspect,
        studies.segment,
        studies.measure,
        predict.predict,
        evaluate.evaluate,
        studies.phantom,
    ],
    "Anonymise data for others": [anonymize.deidentify, anonymize.deface, anonymize.anonymize],
    "Predict, store and send under encryption": [
        serve.serve,
        serve.export,
        encrypt.keygen,
        encrypt.encrypt,
        encrypt.decrypt,
    ],
    "Model the circulation": [
        circulation.circulation,
        circulation.personalise,
        circulation.population,
        circulation.circulation_surrogate,
    ],
    "Model a vessel": [vessels.coronary, vessels.coarctation, vessels.coronary_surrogate],
}
EPILOGS: dict[object, str] = {
    simulate.simulate: simulate.EPILOG,
    circulation.circulation: circulation.PARAMETERS_HELP,
    circulation.personalise: circulation.PARAMETERS_HELP,
}


class _CommandsByJob(typer.core.TyperGroup):
    """Typer groups commands only where it prints with Rich, and otherwise cuts their summaries short."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for job in JOBS:
            own = {name: item for name, item in self.commands.items() if vars(item)["rich_help_panel"] == job}
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), item.help or "") for name, item in own.items()])


app = typer.Typer(
    cls=_CommandsByJob,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120},
)
for job, commands in JOBS.items():
    for command in commands:
        if isinstance(command, typer.Typer):
            app.add_typer(command, rich_help_panel=job)
        else:
            app.command(epilog=EPILOGS.get(command), rich_help_panel=job)(command)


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


def _end_start_up(*_: object) -> None:
    """It must not stay, since Python drops a Ctrl-C that lands in such a callback."""
    gc.callbacks.remove(_end_start_up)
    gc.set_threshold(NEW_OBJECTS_PER_COLLECTION)


def main() -> None:
    # Flower reads these when it is imported.
    os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
    # Importing torch makes a great many objects that all stay, and searching them for garbage slows a short command.
    gc.set_threshold(OBJECTS_AT_START_UP)
    gc.callbacks.append(_end_start_up)
    atexit.register(gc.freeze)
    log.handlers = [_ConsoleHandler()]
    unwind_on_signals()
    guard_standard_output()
    with exit_on_failure():
        app()
