"""The client mod. Handlers inside it see and return plain records; nothing but ciphertext gets past it."""

import copy

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from flwr_cardio.errors import CardioError, IntegrityError
from flwr_cardio.federation.member import Member
from flwr_cardio.federation.policy import keep_locally, policy_of
from flwr_cardio.federation.protocol import ENVELOPE, KEY_RETIRED, Request, disclose, enclose


def encryption_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """List it first among a ClientApp's mods, so that it has the last word on every reply."""

    def handler(content: RecordDict) -> RecordDict:
        decrypted = copy.copy(message)
        decrypted.content = content
        return call_next(decrypted, context).content

    try:
        member = Member(context.state, policy_of(context))
        reply, uploads = member.serve(*disclose(message.content, Request), message.content, handler)
    # Flower would send an exception's text to the server, and would discard the state that records the failure.
    except Exception as failure:
        keep_locally(failure)
        code = KEY_RETIRED if isinstance(failure, IntegrityError) else ErrorCode.CLIENT_APP_RAISED_EXCEPTION
        reason = failure.public if isinstance(failure, CardioError) else CardioError.public
        return Message(Error(code, reason), reply_to=message)
    return Message(RecordDict({ENVELOPE: enclose(reply, uploads)}), reply_to=message)
