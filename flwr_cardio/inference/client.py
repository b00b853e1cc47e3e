"""The hospital's side: it holds the secret key, and alone can read the results."""

import hashlib
import re
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import platformdirs
from numpy.typing import NDArray

from flwr_cardio.crypto import framing
from flwr_cardio.errors import ModelError, ProtocolError, RangeError, ServiceError, UnknownKeysError
from flwr_cardio.files import write_atomically
from flwr_cardio.inference import lanes, tiles
from flwr_cardio.inference.connection import Connection
from flwr_cardio.inference.options import Server
from flwr_cardio.inference.programs import Program, program_for
from flwr_cardio.inference.protocol import AssistedTerms, OneShotTerms
from flwr_cardio.inference.secret import SecretKey
from flwr_cardio.inference.tiles import Floats
from flwr_cardio.models.files import fingerprint, model_folder, read_card
from flwr_cardio.progress import log, progress

KEY_LIFE_SECONDS = 24 * 3600
KEY_UPLOADS = 5


class Client:
    """For one thread. `keys` is a folder in which the one-shot mode keeps its key, for later clients to reuse."""

    def __init__(self, server: Server, fingerprint: str, keys: Path | None = None, activation: str = "relu") -> None:
        self.connection = Connection(server, fingerprint)
        try:
            self.description = self.connection.describe()
        except BaseException:
            self.connection.close()
            raise
        terms = self.description.terms
        name = hashlib.sha256(f"{self.connection.url} {fingerprint}".encode()).hexdigest()
        self._mode = (
            _Assisted(self.connection, terms, program_for(self.description.model, activation))
            if isinstance(terms, AssistedTerms)
            else _OneShot(self.connection, terms, keys and keys / name)
        )
        self.batch = self._mode.batch
        """The most studies or rows in one request."""

    @classmethod
    def for_model(cls, server: Server, model: Path) -> Self:
        """`model` is the served model's folder, or what `export` wrote of it."""
        keys = platformdirs.user_cache_path("flwr-cardio") / "keys"
        return cls(server, fingerprint(model), keys, read_card(model_folder(model)).get("activation", "relu"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def logits(self, inputs: NDArray[Any]) -> Floats:
        """From standardised (study, phase, feature) or (row, input) to outputs. NaN for one that is out of range."""
        starts, results = range(0, len(inputs), self.batch), []
        with progress("Encrypted inference", len(starts)) as advance:
            for start in starts:
                results.append(self._mode.logits(inputs[start : start + self.batch].astype(np.float64)))
                advance("")
        return np.concatenate(results)


class _Assisted:
    """Its key costs nothing to make, and lasts only as long as this object."""

    def __init__(self, connection: Connection, terms: AssistedTerms, program: Program) -> None:
        self._connection, self._terms, self._program = connection, terms, program
        self._key = SecretKey(tiles.PARAMETERS[terms.precision].context)
        self.batch = terms.widths[-1]

    def logits(self, inputs: Floats) -> Floats:
        in_range = np.asarray(np.isfinite(inputs).reshape(len(inputs), -1).all(axis=1))
        inputs[~in_range] = 0
        logits = self._program(self.apply, self._terms.maps, inputs)
        return np.where(in_range[:, None], logits, np.nan)

    def apply(self, name: str, rows: Floats) -> Floats:
        affine = self._terms.maps.get(name)
        if affine is None or rows.shape[1:] != (affine.groups, affine.inputs):
            raise ModelError(f"The served model's layer `{name}` does not take these inputs. Export the model again.")
        return tiles.apply_remotely(self._key, self._terms, name, rows, self._exchange)

    def _exchange(self, name: str, width: int, request: bytes) -> bytes:
        return self._connection.post(f"maps/{name}/{width}", request)


class _OneShot:
    def __init__(self, connection: Connection, terms: OneShotTerms, file: Path | None) -> None:
        self._connection, self._file = connection, file
        self._layout = lanes.LaneLayout(terms)
        self.batch = self._layout.batch
        self._enrolled = self._recall()

    def logits(self, cycles: Floats) -> Floats:
        if cycles.shape[1:] != (self._layout.phases, self._layout.terms.features):
            raise ModelError("The served model takes other inputs than these. Export the model again.")
        # The service may have dropped the keys. It says so in the clear, before anything is decrypted.
        for _ in range(KEY_UPLOADS):
            ticket, key = self._enrolled = self._enrolled or self._enrol()
            try:
                return lanes.evaluate_remotely(
                    key, self._layout, cycles, partial(self._connection.post, f"scan/{ticket}")
                )
            except UnknownKeysError:
                self._enrolled = None
            except RangeError:
                # The key may be damaged. Or the reply was forged, and each further refusal would tell of the key.
                self._enrolled = None
                if self._file:
                    self._file.unlink(missing_ok=True)
                raise
        raise ServiceError("The service keeps dropping this client's keys. Ask its operator to raise `--max-keys`.")

    def _enrol(self) -> tuple[str, SecretKey]:
        key = SecretKey(self._layout.context)
        upload = key.evaluation_keys(self._layout.rotations.values())
        log.info("Sending evaluation keys: %.0f MB.", len(upload) / 1e6)
        ticket = _ticket(self._connection.post("keys", upload))
        if self._file:
            try:
                write_atomically(self._file, framing.join([ticket.encode(), key.save()]))
            except OSError as error:
                log.warning("Cannot keep the key in %s, so the next run makes another: %s.", self._file, error.strerror)
        return ticket, key

    def _recall(self) -> tuple[str, SecretKey] | None:
        if not self._file:
            return None
        # A key that is missing or damaged is simply replaced.
        with suppress(OSError, ProtocolError):
            for file in self._file.parent.glob("[0-9a-f]" * len(self._file.name)):
                if time.time() - file.stat().st_mtime > KEY_LIFE_SECONDS:
                    file.unlink()
            ticket, saved = framing.split(self._file.read_bytes(), 2)
            return _ticket(ticket), SecretKey(self._layout.context, saved)
        return None


def _ticket(text: framing.Buffer) -> str:
    """It becomes part of a URL."""
    if not re.fullmatch(rb"[\w-]+", text):
        raise ProtocolError("The service's ticket for the keys is malformed. Check that it runs this version.")
    return str(text, "ascii")
