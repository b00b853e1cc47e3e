"""What the audit log says of a message: all that is readable in it, and the size and hash of each ciphertext."""

import hashlib
import json
from typing import Any

from flwr.app import Context, Message

from flwr_cardio.crypto.sum.packing import Manifest
from flwr_cardio.crypto.sum.summation import EncryptedVector
from flwr_cardio.deployment.readiness import READINESS_QUERY, READINESS_RECORD
from flwr_cardio.errors import ProtocolError
from flwr_cardio.plugin.protocol import Reply, Request, disclose, size_of

# The server chooses these texts, and must not fill the disk with them.
MAX_TEXT = 4000


def received(message: Message, context: Context, app: str) -> dict[str, Any]:
    entry = {"run": str(context.run_id), "app": app[:MAX_TEXT], "type": message.metadata.message_type[:MAX_TEXT]}
    if not message.has_content():
        return entry
    config = {name: dict(record) for name, record in message.content.config_records.items()}
    details = {**entry, "bytes": size_of(message.content), "config": _short(config)}
    if message.metadata.message_type == READINESS_QUERY:
        return details
    try:
        request, sums = disclose(message.content, Request)
    except ProtocolError:
        return details | {"action": "not understood", "settings": _short(context.run_config)}
    details |= {"action": request.action, "sum": request.number, "sums": list(map(_digest, sums))}
    if request.cohort:
        details |= {"cohort": request.cohort}
    if request.terms:
        details |= {"encryption": request.terms.encryption}
        details |= {"members": [card.identity.fingerprint for card in request.terms.members]}
    return details | ({"settings": _short(context.run_config)} if request.action == "hello" else {})


def sent(reply: Message, context: Context) -> dict[str, Any]:
    entry = {"run": str(context.run_id)}
    if reply.has_error():
        return entry | {"error": {"code": reply.error.code, "reason": reply.error.reason}}
    if reply.metadata.message_type == READINESS_QUERY:
        return entry | {"readiness": reply.content[READINESS_RECORD]["code"]}
    words, uploads = disclose(reply.content, Reply)
    return entry | {
        "bytes": size_of(reply.content),
        "readable": json.loads(words.model_dump_json(exclude={"grants"}, exclude_defaults=True)),
        "sealed_keys": [_digest(grant.to_bytes()) for grant in words.grants],
        "ciphertexts": list(map(_upload, uploads)),
    }


def _upload(data: bytes) -> dict[str, Any]:
    upload = EncryptedVector.from_bytes(data)
    arrays = {entry.name: entry.shape for entry in Manifest.from_bytes(upload.manifest).entries}
    return {"sum": upload.header.number, **_digest(data), "arrays": arrays}


def _digest(data: bytes) -> dict[str, Any]:
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def _short(values: object) -> object:
    text = json.dumps(values, default=repr)
    return json.loads(text) if len(text) <= MAX_TEXT else _digest(text.encode())
