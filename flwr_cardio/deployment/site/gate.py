"""Between the server and the app: every request is recorded and checked, and every reply saved, before it passes."""

import hashlib
import os
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from flwr.app import ConfigRecord, Context, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp

from flwr_cardio.deployment.apps import import_app
from flwr_cardio.deployment.plan import RESUME, Plan
from flwr_cardio.deployment.readiness import READINESS_QUERY, READINESS_RECORD, Readiness
from flwr_cardio.deployment.site import audit_entries
from flwr_cardio.deployment.site.audit import AuditLog
from flwr_cardio.deployment.site.checks import readiness_of
from flwr_cardio.deployment.site.folder import SiteFolder
from flwr_cardio.deployment.site.own_data import own_data, own_paths, own_settings
from flwr_cardio.deployment.site.runs import FINISHED, SiteRun
from flwr_cardio.errors import CardioError, ChangedDataError, PlainMessageError, StorageError, UnapprovedAppError
from flwr_cardio.federation import client_app
from flwr_cardio.plugin.host import Host, Mode, host_of, hosting
from flwr_cardio.plugin.policy import Policy
from flwr_cardio.plugin.protocol import ENVELOPE, Conventions, Request, disclose, public_error
from flwr_cardio.progress import log
from flwr_cardio.settings import Value

if TYPE_CHECKING:
    from flwr_cardio.federation.site import Site

# Between two looks for keys that have expired.
SWEEP_SECONDS = 600


class Gate:
    """Keeps only the prepared examples and the loaded app in memory. All else is read from disk for each message."""

    def __init__(self, folder: SiteFolder) -> None:
        self._folder = folder
        self._audit = AuditLog(folder.audit_file)
        self._site: tuple[object, Site, str] | None = None
        """What it was made from, the site, and the digest of its data."""
        self._own_app: tuple[str, ClientApp] | None = None
        """The hash of the consortium's own app, and the app."""
        self._next_sweep = 0.0

    def answer(self, message: Message, context: Context, app: str) -> Message:
        """`app` is the hash of the bundle that the server runs."""
        try:
            self._audit.append("received", audit_entries.received(message, context, app))
            asks_readiness = message.metadata.message_type == READINESS_QUERY
            reply = self._tell_readiness(message) if asks_readiness else self._serve(message, context, app)
            entry = audit_entries.sent(reply, context)
        except Exception as failure:
            reply = self._refusal(message, failure)
            entry = audit_entries.sent(reply, context)
            with suppress(CardioError):
                self._run_of(context).note(failure=reply.error.reason)
        try:
            self._audit.append("sent", entry)
        except StorageError as failure:
            return self._refusal(message, failure)
        return reply

    def rest(self) -> None:
        """Gives back the examples' memory."""
        self._site = None

    def delete_expired_keys(self) -> None:
        """Cheap enough to call at every poll."""
        if time.monotonic() < self._next_sweep:
            return
        self._next_sweep = time.monotonic() + SWEEP_SECONDS
        for file in self._folder.runs.glob("[0-9]*/run.json"):
            try:
                SiteRun(self._folder.runs, file.parent.name).delete_expired_keys()
            # One damaged run must stop neither the others' turn nor the site.
            except Exception as failure:
                self._record(failure)

    def _serve(self, message: Message, context: Context, app: str) -> Message:
        plan = self._folder.approved()
        if app != plan.app:
            raise UnapprovedAppError(f"The server runs the app {app[:64]!r}, but the plan's is {plan.app}.")
        choices = plan.choices(context.run_config)
        request, _ = disclose(message.content, Request)
        run = SiteRun(self._folder.runs, str(context.run_id)) if plan.own_app else self._run_of(context)
        run.pin(plan.fingerprint, choices)
        # The consortium's own app may go on after it has concluded, and may then still fail.
        if plan.own_app and run.record().progress == FINISHED:
            run.note(progress="")

        state, index = run.take_up(), self._folder.position(plan)
        node: UserConfig = {"partition-id": index, "num-partitions": len(plan.members), **own_paths(self._folder)}
        own = Context(int(run.name), context.node_id, node, state, {**plan.settings, **choices})
        host = Host(Mode.DEPLOYED, self._policy(plan, choices, run.name), index, run.folder)
        with hosting(host) as failures, client_app.serving(partial(self._site_for, plan, choices, run, own)):
            reply = self._app_of(plan)(message, own)
        for failure in failures:
            self._record(failure)
        run.put_away(state)
        if plan.is_private and (ledger := self._folder.ledger(run.name)):
            ledger.settle()
        if failures:
            # The data may be mended before the run is resumed.
            self.rest()
            run.note(failure=public_error(failures[-1]).reason or "")
            return Message(public_error(failures[-1]), reply_to=message)
        if reply.has_error() or list(reply.content) != [ENVELOPE]:
            raise PlainMessageError("The app's reply is not the mod's. List `encryption_mod` first among its mods.")
        progress = _progress(plan, message, request) or run.record().progress
        # Our app also concludes at a site that failed to write its results, which does not mend that.
        mended = {} if request.action == "conclude" else {"failure": ""}
        run.note(progress=progress, flower_run=context.run_id, **mended)
        log.info("Run %s: %s", run.name, progress)
        return reply

    def _run_of(self, context: Context) -> SiteRun:
        return SiteRun(self._folder.runs, str(context.run_config.get(RESUME) or context.run_id))

    def _tell_readiness(self, message: Message) -> Message:
        self._site = self._own_app = None
        # The checks' warnings name patients, and this log goes to the system's journal.
        log.disabled = True
        try:
            code, details = readiness_of(self._folder, str(message.content[READINESS_RECORD]["plan"]))
        finally:
            log.disabled = False
        log.info("The coordinator asked whether this site is ready: %s", code.name)
        # `site check` would not see a fault of the service's own, such as a folder that systemd hides from it.
        if code is not Readiness.READY:
            log.warning("Details: %s", self._folder.log_file)
            self._log_privately(f"Not ready ({code.name}): {details}\n")
        return Message(RecordDict({READINESS_RECORD: ConfigRecord({"code": code.name})}), reply_to=message)

    def _app_of(self, plan: Plan) -> ClientApp:
        if not plan.own_app:
            return client_app.app
        if self._own_app is None or self._own_app[0] != plan.app:
            self._own_app = None
            self._own_app = plan.app, import_app(self._folder.own_app(plan), self._folder.service / "app")
        return self._own_app[1]

    def _policy(self, plan: Plan, choices: Mapping[str, Value], run: str) -> Policy:
        values, releases = plan.settings, plan.releases_totals and self._folder.policy().release_totals
        return Policy(
            sites=len(plan.members),
            min_contributors=plan.quorum,
            min_sources=max(member.demands.min_contributors for member in plan.members),
            releases="final" if releases else "nothing",
            identity=self._folder.identity(),
            roster=frozenset(member.identity for member in plan.members),
            study=f"{plan.fingerprint} {hashlib.sha256(repr(choices).encode()).hexdigest()} {run}",
            scheme=None if plan.own_app else (str(values["encryption"]), int(values["paillier_bits"])),
            conventions=None
            if plan.own_app
            else Conventions(value_range=float(values["value_range"]), replay_missed=True),
        )

    def _site_for(self, plan: Plan, choices: Mapping[str, Value], run: SiteRun, context: Context) -> "Site":
        from flwr_cardio.federation.sites import build_site  # torch is slow to import
        from flwr_cardio.federation.state import SiteState

        settings, host = own_settings(self._folder, plan, choices, run.folder), host_of(context)
        source = settings, plan.fingerprint, self._folder.policy()
        if self._site is None or self._site[0] != source:
            self._site = None
            data, ledger = own_data(settings, plan, host.index), partial(self._folder.ledger, run.name)
            self._site = source, build_site(settings, [data], host, ledger, plan.fingerprint), data.digest()
        _, site, digest = self._site
        # Other patients would mean other folds, so that the model would be tested on those that it was trained on.
        if not SiteState(context.state).pin_cohort(digest):
            self._site = None
            raise ChangedDataError(f"The data in {settings.data.path} is not that with which run {run.name} began.")
        return site

    def _refusal(self, message: Message, failure: Exception) -> Message:
        self._record(failure)
        return Message(public_error(failure), reply_to=message)

    def _record(self, failure: Exception) -> None:
        log.warning("%s Details: %s", public_error(failure).reason, self._folder.log_file)
        self._log_privately("".join(traceback.format_exception(failure)))

    def _log_privately(self, details: str) -> None:
        """They may name patients and files, so they go to a private file and not to the system's journal."""
        text = f"{datetime.now(UTC).isoformat(timespec='seconds')}\n{details}\n"
        with suppress(OSError), open(self._folder.log_file, "ab", opener=partial(os.open, mode=0o600)) as file:
            file.write(text.encode(errors="replace"))


def _progress(plan: Plan, message: Message, request: Request) -> str:
    if request.action in ("hello", "deal"):
        return "agreeing on the key"
    is_last = request.action == "conclude" if plan.own_app else message.metadata.message_type == "query.finish"
    if is_last:
        return FINISHED
    config = message.content.config_records.get("config", ConfigRecord())
    stage, round_ = config.get("stage"), config.get("server-round")
    steps = [f"stage {stage + 1}"] if isinstance(stage, int) else []
    if message.metadata.message_type == "evaluate":
        return ", ".join([*steps, "evaluating"])
    return ", ".join([*steps, f"round {round_}"] if isinstance(round_, int) else steps)
