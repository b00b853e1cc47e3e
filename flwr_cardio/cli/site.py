"""A hospital's commands."""

import json
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flwr_cardio.cli.options import (
    AsJson,
    LabelMapText,
    Labels,
    MasksFolder,
    SpacingText,
)
from flwr_cardio.cli.output import print_table
from flwr_cardio.cli.plans import print_plan, scores_in_words
from flwr_cardio.errors import DeploymentError
from flwr_cardio.privacy.collusion import name_colluders
from flwr_cardio.progress import log

if TYPE_CHECKING:
    from flwr_cardio.deployment.roster import RosterEntry

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The site's folder.")]

app = typer.Typer(
    name="site", no_args_is_help=True, rich_markup_mode=None, help="Take part in a consortium as a hospital."
)


@app.command()
def init(
    folder: Folder,
    name: Annotated[str, typer.Option(help="How the other members know this site.")],
    data: Annotated[Path, typer.Option(metavar="PATH", help="This site's studies, or its table.")],
    budget: Annotated[str, typer.Option(metavar="EPSILON|none", help="The privacy budget for all runs together.")],
    labels: Labels = None,
    masks: MasksFolder = None,
    label_map: LabelMapText = "",
    spacing: SpacingText = "",
    proxy: Annotated[str, typer.Option(metavar="URL", help="The web proxy through which to reach the server.")] = "",
    release_totals: Annotated[
        bool, typer.Option("--release-totals", help="Let the server see the final pooled scores, if all sites do.")
    ] = False,
    accept_member_coordinator: Annotated[
        bool,
        typer.Option("--accept-member-coordinator", help="Accept a member as coordinator even with a quorum below 4."),
    ] = False,
    allow_absent_sites: Annotated[
        bool,
        typer.Option(
            "--allow-absent-sites",
            help="Accept a quorum below the roster. The server and a member can then read this site's update.",
        ),
    ] = False,
) -> None:
    """Make the site's keys, its policy.toml, and the request.json to send to the coordinator."""
    from flwr_cardio.api import site

    epsilon: float | str = budget.casefold()
    with suppress(ValueError):
        epsilon = float(budget)
    own = {"path": data, "labels": labels or "", "masks": masks or "", "label_map": label_map, "spacing": spacing}
    accepted = {
        "release_totals": release_totals,
        "accept_member_coordinator": accept_member_coordinator,
        "allow_absent_sites": allow_absent_sites,
    }
    _announce(folder, site.init(folder, {"name": name, "budget": epsilon, "proxy": proxy, "data": own, **accepted}))


@app.command()
def approve(
    folder: Folder,
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="The coordinator's plan.json.")],
    fingerprint: Annotated[
        str, typer.Option(help="The plan's, as the other sites confirm it. Else it is asked for.")
    ] = "",
    own_app: Annotated[
        Path | None, typer.Option("--app", metavar="FAB", help="The consortium's own app, which you have read.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The model that the plan starts from, unless this site has it.")
    ] = None,
) -> None:
    """Show a plan, and approve it in place of any earlier one."""
    from flwr_cardio.api import site

    print_plan(site.review(folder, plan, own_app, model))
    if not fingerprint:
        sys.stdout.flush()
        log.info("Ask each other member, directly and not through the coordinator, which fingerprint it sees.")
        if not sys.stdin.isatty():
            raise DeploymentError("Nothing was approved. If all see the same, give it as `--fingerprint`.")
        fingerprint = typer.prompt("The fingerprint that they all see", err=True)
    site.approve(folder, plan, fingerprint, own_app, model)
    log.info("Approved.")


@app.command()
def start(folder: Folder) -> None:
    """Run the SuperNode and serve the approved plan, until interrupted."""
    from flwr_cardio.api import site

    with suppress(KeyboardInterrupt):
        site.start(folder)


@app.command()
def check(folder: Folder, as_json: AsJson = False) -> None:
    """Verify the keys, plan, connection, budget and data, and rehearse the plan here."""
    from flwr_cardio.api.site_check import check

    findings = []
    for finding in check(folder):
        findings.append(finding)
        if not as_json:
            print(f"{'ok' if finding.ok else 'FAILED':<8}{finding.topic:<13}{finding.detail}", flush=True)
    if as_json:
        print(json.dumps(list(map(asdict, findings)), indent=1))
    if failed := [finding.topic for finding in findings if not finding.ok]:
        raise DeploymentError(f"The site is not ready. See above: {', '.join(failed)}.")


@app.command()
def status(folder: Folder, as_json: AsJson = False) -> None:
    """Show the runs, their results here, the budget and the exported model."""
    from flwr_cardio.api import site

    now = site.status(folder)
    if as_json:
        print(json.dumps(asdict(now), indent=1))
        return
    budget = (
        "{spent:.3g} of epsilon {epsilon:g} spent, at delta {delta:g}".format(**now.budget) if now.budget else "none"
    )
    if now.budget and (colluders := int(now.budget["colluders"])):
        budget += f", against {name_colluders(colluders)}; {now.budget['spent_against_all']:.3g} against all others"
    print(f"Site    {now.name}, {'running' if now.started else 'not running'}")
    if now.connection:
        print(f"Server  {now.connection}")
    print(f"Plan    {now.plan or 'none approved'}")
    print(f"Budget  {budget}\nModel   {now.model or 'none yet'}")
    if now.model_digest:
        print(f"Digest  {now.model_digest}")
    if reports := [run["report"] for run in now.runs if run["report"]]:
        print(f"Report  {reports[-1]}")
    if now.runs:
        print_table(
            ["Run", "Started (UTC)", "State", "Unseen patients here", "At all sites"],
            (
                [r["run"], r["started"][:19], _state_in_words(r)]
                + [scores_in_words(r[where]) for where in ("local", "pooled")]
                for r in now.runs
            ),
        )
    for run in now.runs:
        if run["state"] == "failed":
            print(f"Run {run['run']}: {run['failure']}")


@app.command()
def audit(
    folder: Folder,
    head: Annotated[str, typer.Option(metavar="HASH", help="An earlier head, which the log must still hold.")] = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print every entry.")] = False,
) -> None:
    """Verify the audit log's hash chain, and sum up all that has left the site."""
    from flwr_cardio.api import site

    verified = site.audit(folder, head)
    if as_json:
        print(json.dumps(asdict(verified), indent=1))
        return
    sent = [entry for entry in verified.entries if entry["event"] == "sent"]
    uploads = [upload["bytes"] for entry in sent for upload in entry.get("ciphertexts", ())]
    print(f"The chain of {len(verified.entries)} entries is unbroken. Head: {verified.head}")
    print(f"Requests received:    {sum(entry['event'] == 'received' for entry in verified.entries)}")
    print(f"Encrypted uploads:    {len(uploads)}, {sum(uploads) / 1e6:.1f} MB")
    print(f"Public identities:    {sum('card' in entry.get('readable', ()) for entry in sent)}")
    print(f"Sealed run keys:      {sum(len(entry.get('sealed_keys', ())) for entry in sent)}")
    print(f"Readiness codes:      {sum('readiness' in entry for entry in sent)}")
    print(f"Pooled scores shown:  {sum('releases' in entry.get('readable', ()) for entry in sent)}")
    errors = Counter(entry["error"]["reason"] for entry in sent if "error" in entry)
    print(f"Refusals and errors:  {errors.total()}", *(f"  {n}x {reason}" for reason, n in errors.items()), sep="\n")


@app.command()
def recover(
    folder: Folder,
    run: Annotated[str, typer.Argument(metavar="RUN", help="The run's number, as `site status` shows it.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .safetensors file to write.")],
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A copy of the coordinator's runs/RUN, to take the model from.")
    ] = None,
) -> None:
    """Save the last weights of a run that cannot be resumed."""
    from flwr_cardio.api import site

    site.recover(folder, run, out, checkpoint)
    print(out)


@app.command()
def request(folder: Folder) -> None:
    """Write request.json anew, after a change to the policy."""
    from flwr_cardio.api import site

    _announce(folder, site.request(folder))


@app.command()
def rekey(folder: Folder) -> None:
    """Replace the site's keys, and write a new request.json."""
    from flwr_cardio.api import site

    _announce(folder, site.rekey(folder))


@app.command()
def unit(folder: Folder) -> None:
    """Print a systemd unit that keeps `start` running."""
    from flwr_cardio.api import site

    print(site.unit(folder), end="")


def _state_in_words(run: Mapping[str, Any]) -> str:
    where = f", after {run['progress']}" if run["progress"] and run["state"] != "finished" else ""
    return f"{run['state']}{where}"


def _announce(folder: Path, member: "RosterEntry") -> None:
    print(f"{member.fingerprint}  {member.name}")
    log.info("Send the coordinator %s. It holds no secret.", folder / "request.json")
