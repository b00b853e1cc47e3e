"""A site's service: a SuperNode, and in place of Flower's SuperExec a worker that is the site's own.

Stock Flower starts a process for each message, and runs in it whatever code the server sent. This worker stays, with
its imports and examples, and hands one message at a time to the gate.
"""

import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn, Protocol

import httpx
from flwr.app import Context, Message
from flwr.common.constant import SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest, SendTaskHeartbeatRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from flwr_cardio.deployment import documents
from flwr_cardio.deployment.certificates import LOOPBACK
from flwr_cardio.deployment.folders import SiteFolder
from flwr_cardio.deployment.plan import Plan
from flwr_cardio.deployment.site.fleet import greet, knock
from flwr_cardio.errors import CardioError
from flwr_cardio.plugin.exchange import pause
from flwr_cardio.progress import log
from flwr_cardio.runtime.processes import Child, fetch_eagerly, free_port, keep_loopback_direct, running

RETRY_SECONDS = 2
REST_SECONDS = 3600
# The SuperNode waits for a reply to every message, so an agent's is taken too, to be refused.
ANY_TASK = AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP, TaskType.AGENT_APP])


class Answerer(Protocol):
    def answer(self, message: Message, context: Context, fab: bytes) -> Message: ...

    def rest(self) -> None: ...


def run_node(folder: SiteFolder, gate: Answerer) -> NoReturn:
    """Outlasts a server that is down or restarts, and follows a new approval or new keys."""
    folder.approved()
    keep_loopback_direct()
    fetch_eagerly()
    with folder.started():
        last_problem = ""
        while True:
            try:
                stamp, plan = _stamp(folder), folder.approved()
                greet(plan).check_clock()
                knock(folder, plan)
                with _supernode(folder, plan) as (child, address, tasks):
                    log.info(
                        "%s is connected to %s, under plan %s.", folder.policy().name, plan.address, plan.fingerprint
                    )
                    last_problem, last_message = "", time.monotonic()
                    while _stamp(folder) == stamp and child.process.poll() is None:
                        if token := tasks.AcquireTask(ANY_TASK).token:
                            _answer(address, token, gate)
                            last_message = time.monotonic()
                        elif time.monotonic() > last_message + REST_SECONDS:
                            gate.rest()
                        pause(last_message, shortest=0.05)
            except CardioError as error:
                if str(error) != last_problem:
                    log.warning("%s Trying again.", last_problem := str(error))
            # Of Flower's own calls, when a run or the SuperNode ends in the middle of a message.
            except Exception as error:
                log.warning("The SuperNode was interrupted (%s), and starts again.", type(error).__name__)
            time.sleep(RETRY_SECONDS)


def _stamp(folder: SiteFolder) -> list[int]:
    return [path.stat().st_mtime_ns for path in (folder.plan_file, folder.node_key_file) if path.exists()]


@contextmanager
def _supernode(folder: SiteFolder, plan: Plan) -> Iterator[tuple[Child, str, RuntimeHttpClient]]:
    """Only this process knows the secret with which messages are taken from the SuperNode's local port."""
    authority, secret_file = folder.service / "ca.crt", folder.service / "worker.key"
    port, secret = free_port(), secrets.token_bytes(32)
    documents.save(authority, plan.authority.encode())
    documents.save(secret_file, secret)
    command = [
        *(sys.executable, "-m", "flwr_cardio.runtime.supernode", "--superlink", plan.address),
        *("--root-certificates", authority, "--auth-supernode-private-key", folder.node_key_file),
        *("--host", LOOPBACK, "--port", port, "--isolation", "process", "--superexec-auth-secret-file", secret_file),
        # Then this service tries again, and can say what is wrong.
        *("--max-retries", 3),
    ]
    signer = SuperExecAuthHttpInterceptor(master_secret=secret, protected_methods={"/flwr.proto.Runtime/AcquireTask"})
    with running("SuperNode", command, folder.service) as child:
        child.wait_for_port(port)
        with RuntimeHttpClient.from_server_address(f"{LOOPBACK}:{port}", True, None, [signer]) as tasks:
            yield child, f"{LOOPBACK}:{port}", tasks


def _answer(address: str, token: str, gate: Answerer) -> None:
    with RuntimeHttpClient.from_server_address(address, True, None, [RuntimeTokenHttpInterceptor(token)]) as runtime:

        def beat() -> bool:
            with suppress(httpx.HTTPError):
                runtime.SendTaskHeartbeat(SendTaskHeartbeatRequest())
            return True

        heartbeat = HeartbeatSender(beat)
        heartbeat.start()
        try:
            message, context, _, fab = pull_task_input(runtime)
            push_message(runtime, gate.answer(message, context, fab.content), context)
        finally:
            heartbeat.stop()
        push_task_output(runtime, None, SubStatus.COMPLETED, "")
