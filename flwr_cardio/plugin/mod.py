"""The client mod. Handlers inside it see and return plain records; nothing but ciphertext gets past it."""

import copy
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from flwr.app import Context, Message, RecordDict

from flwr_cardio.errors import AbsentError, CardioError, NotASiteError
from flwr_cardio.files import write_atomically
from flwr_cardio.plugin.host import host_of, keep_locally, run_folder
from flwr_cardio.plugin.protocol import ENVELOPE, Request, disclose, enclose, public_error
from flwr_cardio.plugin.session import Session

ClientAppCallable = Callable[[Message, Context], Message]


def encryption_mod(
    message: Message, context: Context, call_next: ClientAppCallable, *, folder: Path | None = None
) -> Message:
    """Decrypt the model that reaches a ClientApp, and encrypt its replies.

    List it first among the app's mods, so that it has the last word on every reply.
    The site keeps a run's final model and its latest failure in `folder/run-ID`, by default under ~/flwr-cardio.
    A provisioned site keeps both in its own folder.
    """

    def handler(content: RecordDict) -> RecordDict:
        decrypted = copy.copy(message)
        decrypted.content = content
        reply = call_next(decrypted, context)
        if reply.has_error():
            raise CardioError(f"The handler replied with error {reply.error.code}: {reply.error.reason}")
        return reply.content

    own_folder = run_folder(context.run_id, folder).expanduser()
    try:
        host = host_of(context)
        session = Session(context.state, host, own_folder if folder else host.folder.expanduser())
        reply, uploads = session.serve(*disclose(message.content, Request), message.content, handler)
    # Flower would send an exception's text to the server, and would discard the state that records the failure.
    except Exception as failure:
        _record(failure, own_folder)
        return Message(public_error(failure), reply_to=message)
    return Message(RecordDict({ENVELOPE: enclose(reply, uploads)}), reply_to=message)


def _record(failure: Exception, folder: Path) -> None:
    """Not in the log, which a simulator streams to the server."""
    if not isinstance(failure, AbsentError | NotASiteError) and not keep_locally(failure):
        with suppress(OSError):
            text = "".join(traceback.format_exception(failure))
            write_atomically(folder / "failure.txt", text.encode(errors="replace"))
