"""The coordinator's commands."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from flwr_cardio.cli.options import AsJson
from flwr_cardio.cli.output import print_json, print_table
from flwr_cardio.cli.plans import print_plan, scores_in_words
from flwr_cardio.errors import DeploymentError, SettingsError
from flwr_cardio.progress import log

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The consortium's folder.")]
Pairs = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings, as for `simulate`.")]
Listen = Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to listen, if not at the port that sites dial.")]

app = typer.Typer(
    name="consortium",
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Coordinate hospitals: the server and the plan.",
)


@app.command()
def init(
    folder: Folder,
    name: Annotated[str, typer.Option(help="The organisation that runs the server.")],
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the sites will reach it.")],
) -> None:
    """Make the folder, a certificate authority and the server's certificate."""
    from flwr_cardio.api import consortium

    consortium.init(folder, name, address)
    log.info("Next, have each hospital run `flwr-cardio site init`, and `consortium add` its request.json.")


@app.command()
def add(
    folder: Folder,
    requests: Annotated[list[Path], typer.Argument(metavar="REQUEST...", help="Each site's request.json.")],
    replace: Annotated[bool, typer.Option("--replace", help="Take a member's new keys or demands.")] = False,
    coordinator: Annotated[bool, typer.Option("--coordinator", help="This site also runs the server.")] = False,
) -> None:
    """Put sites on the roster, and register their nodes."""
    from flwr_cardio.api import consortium

    for member in consortium.add(folder, requests, replace=replace, coordinator=coordinator):
        print(f"{member.fingerprint}  {member.name}")


@app.command()
def remove(folder: Folder, name: Annotated[str, typer.Argument(help="The site's name.")]) -> None:
    """Take a site off the roster, and shut its node out."""
    from flwr_cardio.api import consortium

    consortium.remove(folder, name)


@app.command()
def plan(
    folder: Folder,
    settings: Pairs = None,
    classes: Annotated[str, typer.Option(metavar="A,B", help="The diagnoses, for cine studies.")] = "",
    allow: Annotated[
        list[str] | None, typer.Option(metavar="KEY=LOW..HIGH", help="Let runs vary a hyperparameter. Repeatable.")
    ] = None,
    own_app: Annotated[
        Path | None, typer.Option("--app", metavar="PATH", help="Run your own Flower app: its folder or .fab.")
    ] = None,
) -> None:
    """Write plan.json for the sites to approve. With only DIR: the last study, for today's roster."""
    from flwr_cardio.api import consortium

    names = [name.strip() for name in classes.split(",") if name.strip()]
    print_plan(consortium.plan(folder, _pairs(settings), names, _ranges(_pairs(allow)), own_app))
    log.info("Send every site %s%s.", folder / "plan.json", f" and {folder / 'app.fab'}" if own_app else "")


@app.command()
def start(folder: Folder, listen: Listen = "") -> None:
    """Run the SuperLink and its proxy, until interrupted."""
    from flwr_cardio.api import consortium

    with suppress(KeyboardInterrupt):
        consortium.start(folder, listen)


@app.command()
def check(
    folder: Folder,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for the answers.")] = 3600,
    as_json: AsJson = False,
) -> None:
    """Show which sites are ready for the plan, and exit non-zero unless all are."""
    from flwr_cardio.api import consortium

    codes = consortium.check(folder, timeout)
    if as_json:
        print_json({site: code.name for site, code in codes.items()})
    else:
        print_table(["Site", "Code", "Meaning"], ([site, code.name, code.value] for site, code in codes.items()))
    if unready := [site for site, code in codes.items() if code.name != "READY"]:
        raise DeploymentError(f"Not ready: {', '.join(unready)}.")


@app.command()
def run(
    folder: Folder,
    settings: Pairs = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the latest run, from its checkpoint.")] = False,
) -> None:
    """Train as the plan says, and exit non-zero if the run fails."""
    from flwr_cardio.api import consortium

    if record := consortium.run(folder, _pairs(settings), resume=resume):
        print(f"Run {record.name} is finished. Its results are at: {', '.join(record.finished_at)}")
        print(f"Pooled scores: {scores_in_words(record.scores) or 'kept by the sites'}")


@app.command()
def stop(folder: Folder) -> None:
    """End the run that is going on. It can be resumed."""
    from flwr_cardio.api import consortium

    print("\n".join(f"Stopped run {run_id}." for run_id in consortium.stop(folder)) or "No run is going on.")


@app.command()
def status(folder: Folder, as_json: AsJson = False) -> None:
    """Show the roster, who is connected, and the runs."""
    from flwr_cardio.api import consortium

    now = consortium.status(folder)
    if as_json:
        print(json.dumps(asdict(now), indent=1))
        return
    print(f"Server  {now.address}, {'running' if now.started else 'not running'}\nPlan    {now.plan or 'none yet'}")
    print_table(
        ["Site", "Fingerprint", "In the plan", "Online"],
        (
            [s["name"], s["fingerprint"], *("yes" if s[key] else "no" for key in ("in_plan", "online"))]
            for s in now.sites
        ),
    )
    if now.runs:
        print_table(
            ["Run", "Started (UTC)", "State", "Results at", "Pooled scores"],
            (
                [r["name"], r["started"][:19], r["state"], ", ".join(r["finished_at"]), scores_in_words(r["scores"])]
                for r in now.runs
            ),
        )


@app.command()
def unit(folder: Folder, listen: Listen = "") -> None:
    """Print a systemd unit that keeps `start` running."""
    from flwr_cardio.api import consortium

    print(consortium.unit(folder, listen), end="")


def _pairs(words: Sequence[str] | None) -> dict[str, str]:
    for word in words or ():
        if "=" not in word:
            raise SettingsError(f"`{word}` is not a setting. Write KEY=VALUE, such as rounds=50.")
    return {key.strip(): value for key, _, value in (word.partition("=") for word in words or ())}


def _ranges(pairs: Mapping[str, str]) -> dict[str, tuple[float, float]]:
    from pydantic import FiniteFloat, TypeAdapter

    try:
        ends = {key: text.split("..") for key, text in pairs.items()}
        return TypeAdapter(dict[str, tuple[FiniteFloat, FiniteFloat]]).validate_python(ends)
    except ValueError as error:
        raise SettingsError("Give each range as two numbers, such as `--allow rounds=10..100`.") from error
