"""A site's service, which is its SuperNode: it asks the SuperLink for messages and hands each to the gate.

Flower's own SuperNode fetches whatever code the server names, and starts a process to run it for each message. This
one fetches no code, opens no port, and keeps its imports and examples between messages.
"""

import time
from contextlib import suppress
from typing import NoReturn

from flwr.app import Context, RecordDict

from flwr_cardio.deployment import documents
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.deployment.site.fleet import OFFLINE_SECONDS, connected_under, joined, probe_server
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.deployment.site.gate import Gate
from flwr_cardio.deployment.site.runs import SiteRun
from flwr_cardio.errors import CardioError
from flwr_cardio.plugin.exchange import pause
from flwr_cardio.progress import log
from flwr_cardio.runtime.flower_internals import Fleet

IDLE_POLL_SECONDS = 3
REST_SECONDS = 3600
ENDED_EARLY = "The run ended before this site had its results. The coordinator has the cause, and may resume it."


def run_node(folder: SiteFolder, gate: Gate) -> NoReturn:
    """Outlasts a server that is down or restarts, and follows a new approval or new keys."""
    folder.approved()
    with folder.started():
        _note_connection(folder, "The service has just started.")
        last_problem = ""
        while True:
            gate.delete_expired_keys()
            try:
                _serve(folder, gate)
                problem = ""
            except CardioError as error:
                problem = str(error)
            # Of Flower's own calls, when the network fails or a run ends in the middle of a message.
            except Exception as error:
                problem = f"The connection was interrupted ({type(error).__name__})."
            if problem:
                _note_connection(folder, problem)
            if problem not in ("", last_problem):
                log.warning("%s Trying again.", problem)
            last_problem = problem
            time.sleep(OFFLINE_SECONDS)


def _serve(folder: SiteFolder, gate: Gate) -> None:
    """Until the plan or the keys change."""
    stamp, plan = _stamp(folder), folder.approved()
    probe_server(folder, plan).check_clock()
    with joined(folder, plan) as fleet:
        _note_connection(folder, connected_under(plan))
        log.info("%s", connected_under(plan))
        last_message = last_look = time.monotonic()
        while _stamp(folder) == stamp:
            if message := fleet.receive():
                app, run_config = fleet.run_of(message.metadata.run_id)
                context = Context(message.metadata.run_id, message.metadata.dst_node_id, {}, RecordDict(), run_config)
                fleet.send(gate.answer(message, context, app))
                last_message = time.monotonic()
            elif time.monotonic() > max(last_message, last_look) + IDLE_POLL_SECONDS:
                _close_ended_runs(folder, plan, fleet)
                gate.delete_expired_keys()
                last_look = time.monotonic()
                if last_look > last_message + REST_SECONDS:
                    gate.rest()
            pause(last_message, IDLE_POLL_SECONDS)


def _close_ended_runs(folder: SiteFolder, plan: Plan, fleet: Fleet) -> None:
    """No message tells a site that a run has failed elsewhere, or has gone on to its end without it."""
    for file in folder.runs.glob("[0-9]*/run.json"):
        # Neither a damaged record nor a full disk may take the site offline.
        with suppress(CardioError):
            run = SiteRun(folder.runs, file.parent.name)
            record = run.record()
            if record.state == "unfinished" and not fleet.is_running(record.flower_run):
                run.note(failure=ENDED_EARLY)
                log.warning("Run %s: %s", run.name, ENDED_EARLY)
            # The consortium's own app sends no message at its end, and cannot be resumed.
            keeps_own_apps_keys = plan.own_app and record.keys_expire and record.plan == plan.fingerprint
            if keeps_own_apps_keys and not fleet.is_running(int(run.name)):
                run.delete_keys()


def _note_connection(folder: SiteFolder, text: str) -> None:
    """For `site check` and `site status`. A full disk must not take the site offline."""
    if text != folder.connection():
        with suppress(CardioError):
            documents.save(folder.connection_file, text.encode(errors="replace"))


def _stamp(folder: SiteFolder) -> list[int]:
    return [path.stat().st_mtime_ns for path in (folder.plan_file, folder.node_key_file) if path.exists()]
