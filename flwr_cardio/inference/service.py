"""Running the service."""

import socket
import ssl
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import uvicorn

from flwr_cardio.errors import SettingsError
from flwr_cardio.inference.app import Door, build_app
from flwr_cardio.inference.options import ServiceOptions, is_loopback, read_token
from flwr_cardio.inference.served import ServedModel
from flwr_cardio.inference.worker import Engine, Worker
from flwr_cardio.progress import log

SHUTDOWN_SECONDS = 10
# Well over the 5 for which a client reuses an idle connection, or it might send on one that is just being closed.
IDLE_SECONDS = 30


def run_service(folder: Path, options: ServiceOptions, ready: Callable[[str], None]) -> None:
    """Until interrupted. `ready` gets the URL once the model is encoded."""
    tls = _tls(options)
    token = read_token(options.token_file) if options.token_file else None
    if not is_loopback(options.host) and not (tls and token):
        raise SettingsError(
            f"Other machines may reach {options.host or 'every address'}, so the service needs TLS and a token. "
            "Give `--certificate`, `--key` and `--token-file`, or leave out `--host`."
        )
    model = ServedModel.load(folder)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(options))
        engine = Engine(model.evaluator, options.max_keys)
        workers = [stack.enter_context(closing(Worker(engine))) for _ in range(options.workers)]
        config = uvicorn.Config(
            build_app(model, Door(model, token, options.max_requests), workers),
            ssl_context_factory=(lambda *_: tls) if tls else None,
            lifespan="off",
            ws="none",
            log_level="warning",
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        for worker in workers:
            worker.wait_until_ready()
        description = model.description
        log.info("Serving `%s` in the %s mode. Ctrl-C stops it.", description.model, description.terms.mode)
        if description.terms.mode == "assisted":
            log.warning("In this mode a client can work out the model's weights.")
        host = f"[{options.host}]" if listener.family == socket.AF_INET6 else options.host
        ready(f"{'https' if tls else 'http'}://{host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


def _tls(options: ServiceOptions) -> ssl.SSLContext | None:
    if not options.certificate:
        if options.key:
            raise SettingsError("`--key` belongs to a certificate. Give `--certificate` too.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(options.certificate.expanduser(), options.key and options.key.expanduser())
    except OSError as error:
        raise SettingsError(
            f"Cannot use {options.certificate} for TLS: {error.strerror}. Give a certificate as `--certificate` and "
            "its private key as `--key`, both in PEM."
        ) from error
    return context


def _listen(options: ServiceOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family)
    except OSError as error:
        raise SettingsError(
            f"Cannot listen on {options.host}, port {options.port}: {error.strerror}. Change `--port` or `--host`."
        ) from error
    # Connections inherit this. Without it, each small exchange waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
