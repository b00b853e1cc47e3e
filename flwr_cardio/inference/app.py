"""The service's HTTP interface. It checks and queues requests, and leaves all computing to the workers.

| Request | Body | Reply |
|---|---|---|
| `GET /health`, which needs no token | | `{"status": "ok"}`, however busy the workers are |
| `GET /v1/model` | | The mode, shapes and fingerprint, as JSON |
| `POST /v1/maps/NAME/WIDTH` | Ciphertexts | Ciphertexts |
| `POST /v1/keys` | Evaluation keys | A ticket |
| `POST /v1/scan/TICKET` | Ciphertexts | One ciphertext |

A body is SEAL objects, each after its length in 8 little-endian bytes. The model fixes the encryption parameters. All
holders of the token are equal, and one of them can keep the service busy.

| Status | Cause |
|---|---|
| 400 | The body is malformed, holds a secret key, or needs over 2 GB of working memory. `detail` says which. |
| 401, 403 | The token is wrong, or a service without one was not addressed as localhost. |
| 408 | The upload took over 30 s, plus a second for each 50 kB. |
| 409 | The header `Flwr-Cardio-Model` does not hold the model's fingerprint. |
| 410 | The ticket's keys were dropped to make room, so send new ones. They take 173 MB at the default size. |
| 413 | The body exceeds the model's largest request by over 4 MB. |
| 503 | The service is busy, a worker is being replaced, or the service was told to stop 10 s ago. |
"""

import asyncio
import hmac
import itertools
import re
import secrets
from collections.abc import AsyncIterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import asynccontextmanager
from http import HTTPStatus

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from flwr_cardio.errors import ProtocolError, UnknownKeysError
from flwr_cardio.inference.options import is_loopback
from flwr_cardio.inference.protocol import MODEL_HEADER
from flwr_cardio.inference.served import ServedModel
from flwr_cardio.inference.worker import Engine, Worker

# For SEAL's headers, and so that a small model's limit does not hide a clearer refusal.
SPARE_BYTES = 2**22
# An upload has this long, and a second more for each of these bytes that has arrived.
UPLOAD_SECONDS = 30
SLOWEST_BYTES_A_SECOND = 50_000
TRY_LATER = {"Retry-After": "1"}
BINARY = "application/octet-stream"


class Door:
    """Who and what is let in. All is checked before a body is read, so `max_requests` bounds the memory for them."""

    def __init__(self, model: ServedModel, token: str | None, max_requests: int) -> None:
        self._fingerprint = model.description.fingerprint
        self._max_bytes = model.evaluator.largest_upload + SPARE_BYTES
        self._token, self._max_requests = token, max_requests
        self._inside = 0

    async def authorise(self, request: Request) -> None:
        if self._token is None:
            # A web page can point its own name at 127.0.0.1, and a proxy can pass on the whole network.
            # Not `request.url`, which takes the socket's address for a name that it dislikes, such as `a_b.org`.
            if not is_loopback(re.sub(r":\d+$", "", request.headers.get("Host", "")).strip("[]")):
                raise HTTPException(HTTPStatus.FORBIDDEN, "Without a token, the service answers only as localhost.")
        elif not hmac.compare_digest(
            request.headers.get("Authorization", "").encode(), f"Bearer {self._token}".encode()
        ):
            raise HTTPException(
                HTTPStatus.UNAUTHORIZED,
                "The token is missing or wrong. Give the service's own with `--token-file`.",
                {"WWW-Authenticate": "Bearer"},
            )

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[bytes]:
        """Yields the body, and holds a place until the work on it is done."""
        self._check_size(int(request.headers.get("Content-Length", 0)))
        if request.headers.get(MODEL_HEADER) != self._fingerprint:
            raise HTTPException(
                HTTPStatus.CONFLICT, f"The `{MODEL_HEADER}` header does not name the model that is served here."
            )
        if self._inside >= self._max_requests:
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, "The service is busy. Try again later.", TRY_LATER)
        self._inside += 1
        try:
            yield await self._read(request)
        except asyncio.CancelledError as error:
            # Only uvicorn cancels, as it shuts down.
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, "The service is stopping. Try again later.") from error
        finally:
            self._inside -= 1

    async def _read(self, request: Request) -> bytes:
        chunks, size = [], 0
        deadline = asyncio.get_running_loop().time() + UPLOAD_SECONDS
        try:
            async with asyncio.timeout_at(deadline) as timeout:
                async for chunk in request.stream():
                    size += len(chunk)
                    self._check_size(size)
                    chunks.append(chunk)
                    timeout.reschedule(deadline + size / SLOWEST_BYTES_A_SECOND)
        except (TimeoutError, ClientDisconnect) as error:
            raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, "The upload stalled. Check the connection.") from error
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"No request for this model exceeds {self._max_bytes:,} bytes."
            )


def build_app(model: ServedModel, door: Door, workers: Sequence[Worker]) -> FastAPI:
    app = FastAPI(openapi_url=None)
    guarded = APIRouter(prefix="/v1", dependencies=[Depends(door.authorise)])
    in_turn = itertools.cycle(range(len(workers)))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @guarded.get("/model")
    async def describe() -> Response:
        return Response(model.description.to_bytes(), media_type="application/json")

    @guarded.post("/maps/{name}/{width}")
    async def apply(name: str, width: int, request: Request) -> Response:
        async with door.admit(request) as body:
            return Response(await workers[next(in_turn)].call(Engine.apply, name, width, body), media_type=BINARY)

    @guarded.post("/keys")
    async def keep_keys(request: Request) -> Response:
        async with door.admit(request) as body:
            # A ticket names the worker that holds the keys, and cannot be guessed.
            worker = next(in_turn)
            ticket = f"{worker}-{secrets.token_hex(16)}"
            await workers[worker].call(Engine.keep_keys, ticket, body)
            return Response(ticket, media_type="text/plain")

    @guarded.post("/scan/{ticket}")
    async def evaluate(ticket: str, request: Request) -> Response:
        holder = next((worker for n, worker in enumerate(workers) if ticket.startswith(f"{n}-")), workers[0])
        async with door.admit(request) as body:
            return Response(await holder.call(Engine.evaluate, ticket, body), media_type=BINARY)

    @app.exception_handler(ProtocolError)
    async def refuse(request: Request, error: ProtocolError) -> Response:
        status = HTTPStatus.GONE if isinstance(error, UnknownKeysError) else HTTPStatus.BAD_REQUEST
        return JSONResponse({"detail": str(error)}, status)

    @app.exception_handler(BrokenProcessPool)
    async def restart(request: Request, error: BrokenProcessPool) -> Response:
        return JSONResponse({"detail": "A worker died, and is restarting."}, HTTPStatus.SERVICE_UNAVAILABLE, TRY_LATER)

    app.include_router(guarded)
    return app
