"""A site's side of the protocol."""

import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from flwr.app import ArrayRecord, ConfigRecord, RecordDict
from pydantic import ConfigDict

from flwr_cardio.crypto.identity import Identity
from flwr_cardio.crypto.sum.agreement import Card, Deck, accept_key, deal_key, make_key, new_card
from flwr_cardio.crypto.sum.packing import BOUNDS, Census, Contribution, Layout, census_entry, dither_of, pack, unpack
from flwr_cardio.crypto.sum.summation import Sealed, SiteKey
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import EmptySiteError, IntegrityError, NoExamplesError, ProtocolError, UnapprovedRunError
from flwr_cardio.plugin.final_model import check_writable, model_file, save_arrays
from flwr_cardio.plugin.host import Host, Mode
from flwr_cardio.plugin.protocol import (
    ENVELOPE,
    MISSED,
    TOTALS,
    Conventions,
    Release,
    Reply,
    Request,
    disclose,
    enclose,
)
from flwr_cardio.plugin.records import in_order, read_reply, to_record

# Keys in the site's `context.state`, which Flower keeps at the site.
MEMORY = "flwr-cardio.memory"
MODEL = "flwr-cardio.model"
UNREAD_TOTALS = "flwr-cardio.totals"
UNREAD_MODELS = "flwr-cardio.unread."
HELD = "flwr-cardio.held."
SENT = "flwr-cardio.sent"


class Memory(WireModel):
    """What a site keeps between messages, each of which may meet a new process."""

    model_config = ConfigDict(frozen=False)

    identity: Identity | None
    """A simulated site's. A provisioned site's key must not lie beside its results, nor outlast a change of keys."""
    card: Card
    key: SiteKey | None = None
    deck: Deck | None = None
    conventions: Conventions | None = None
    counted: tuple[int, tuple[float, ...]] | None = None
    """The census that this site last joined, and its own bounds in it."""
    census: Census | None = None
    model: int = 0
    model_is_unread: bool = False
    """Whether no handler has yet dealt with it."""
    has_released: bool = False


class Member:
    """Serves one request."""

    def __init__(self, state: RecordDict, host: Host, folder: Path) -> None:
        self._folder = folder
        self._state = state
        self._policy, self._deployed = host.policy, host.mode is Mode.DEPLOYED
        stored = state.config_records.get(MEMORY)
        self._memory = Memory.from_bytes(bytes(stored["json"])) if stored else None  # type: ignore[arg-type]

    def serve(
        self, request: Request, sums: Sequence[bytes], content: RecordDict, handler: Callable[[RecordDict], RecordDict]
    ) -> tuple[Reply, list[bytes]]:
        try:
            if self._memory and self._memory.key and self._memory.key.retired:
                raise IntegrityError("The key was retired after a sum failed authentication. Start a new run.")
            if request.action == "hello":
                return self._hello(), []
            if self._memory is None:
                raise ProtocolError("This site has not shown its card, or has lost its state since.")
            if request.action == "deal":
                return self._deal(self._memory, request), []
            if self._memory.key and request.number <= self._memory.key.last_sealed and request.action != "conclude":
                return self._repeat(self._memory.key, request)
            reply, uploads = self._contribute(self._memory, request, sums, content, handler)
            if uploads and self._deployed:
                self._state[SENT] = enclose(reply, uploads)
            return reply, uploads
        finally:
            # After a failure above all: a used pad and a retired key must not be forgotten.
            if self._memory:
                self._state[MEMORY] = ConfigRecord({"json": self._memory.to_bytes()})

    def _hello(self) -> Reply:
        if self._memory is None:
            identity = self._policy.identity or Identity.generate()
            card = new_card(identity, self._policy.study)
            self._memory = Memory(identity=None if self._deployed else identity, card=card)
        if self._memory.key is not None:
            raise ProtocolError("This site already has the run's key. Use one strategy object for the whole run.")
        policy = self._policy
        return Reply(
            card=self._memory.card,
            expected_sites=policy.sites,
            min_contributors=policy.min_contributors,
            keeps_results=policy.keeps_results,
        )

    def _deal(self, memory: Memory, request: Request) -> Reply:
        if request.terms is None or request.terms.position_of(memory.card) != 0:
            raise ProtocolError("Only the first member may make the key.")
        self._policy.check(request.terms)
        memory.deck = make_key(request.terms, memory.deck)
        return Reply(grants=deal_key(self._identity(memory), memory.deck))

    def _repeat(self, key: SiteKey, request: Request) -> tuple[Reply, list[bytes]]:
        """After a lost reply or a restart. The same bytes again tell nothing new, and cost no privacy budget."""
        if request.number != key.last_sealed or SENT not in self._state:
            raise ProtocolError(f"This site has already contributed to sum {key.last_sealed}.")
        return disclose(RecordDict({ENVELOPE: self._state[SENT]}), Reply)

    def _contribute(
        self,
        memory: Memory,
        request: Request,
        sums: Sequence[bytes],
        content: RecordDict,
        handler: Callable[[RecordDict], RecordDict],
    ) -> tuple[Reply, list[bytes]]:
        started = time.perf_counter()
        key = memory.key = memory.key or self._accept_key(memory, request)
        if self._policy.conventions and (request.conventions != self._policy.conventions or request.edition):
            raise UnapprovedRunError("The server's strategy has other arguments than the plan gives it.")
        # A server that could vary `value_range` would find this site's largest weight by watching which it refuses.
        memory.conventions = memory.conventions or request.conventions
        if request.conventions != memory.conventions:
            raise ProtocolError("The server changed the strategy's arguments during the run.")
        releases = [
            release for total in sums if (release := self._open(memory, key, Sealed.from_bytes(total), request))
        ]
        crypto_seconds = time.perf_counter() - started
        if request.model != memory.model:
            raise ProtocolError("The server names a global model other than the latest that this site has opened.")
        if request.action == "conclude":
            if request.edition and memory.model:
                save_arrays(self._state.array_records[MODEL], self._folder / model_file(request.edition))
            return Reply(releases=tuple(releases), crypto_seconds=crypto_seconds), []

        if request.edition and not memory.model:
            check_writable(self._folder)

        reply = self._take_held() if request.action == "release" else handler(self._decrypted(memory, request, content))
        if request.action != "release":
            memory.model_is_unread = False
            for name in (UNREAD_TOTALS, *self._names(UNREAD_MODELS)):
                self._state.pop(name, None)
        started = time.perf_counter()
        contribution = self._read(reply, request)
        order = tuple(contribution.model) if request.action == "hold" else ()
        if request.action == "hold":
            contribution = census_entry(contribution, request.conventions.value_range)
            memory.counted = request.number, tuple(contribution.totals[BOUNDS].tolist())
            self._hold(reply)
        layout, values = pack(contribution, key.sites, memory.census)
        upload = key.seal(request.number, layout.to_bytes(), values).to_bytes()
        crypto_seconds += time.perf_counter() - started
        words = Reply(releases=tuple(releases), checksum=zlib.crc32(upload), crypto_seconds=crypto_seconds, order=order)
        return words, [upload]

    def _read(self, reply: RecordDict, request: Request) -> Contribution:
        contribution = read_reply(reply, request.conventions.weight, with_model=request.action != "report")
        # Then the app is ours, which keeps one order, and knows when a site without examples may take part.
        if self._policy.conventions:
            return contribution
        if self._deployed and not contribution.examples and (contribution.model or contribution.metrics):
            raise EmptySiteError(EmptySiteError.public)
        return in_order(contribution, request.order)

    def _accept_key(self, memory: Memory, request: Request) -> SiteKey:
        if request.terms is None or request.grant is None:
            raise ProtocolError("This site has not been given the run's key.")
        self._policy.check(request.terms)
        identity, least = self._identity(memory), self._policy.min_contributors
        return accept_key(identity, memory.card, request.terms, request.grant, min_contributors=least)

    def _identity(self, memory: Memory) -> Identity:
        identity = self._policy.identity or memory.identity
        assert identity is not None
        return identity

    def _open(self, memory: Memory, key: SiteKey, total: Sealed, request: Request) -> Release | None:
        header = total.header
        # The server sends a sum again when the reply to it was lost. It is never decrypted twice.
        if header.number <= key.last_opened:
            return None
        values = key.open(total)
        layout = Layout.from_bytes(total.subject)
        opened = unpack(layout, values, key.sites, len(header.contributors))
        if not opened.examples and (BOUNDS in opened.totals or layout.has_model):
            raise NoExamplesError(NoExamplesError.public)
        if BOUNDS in opened.totals:
            if memory.counted and memory.counted[0] == header.number and key.position in header.contributors:
                own, bounds = memory.counted[1], tuple(opened.totals[BOUNDS].tolist())
                # Offsets cancel only among all who were counted, and a fixed range's census outlasts its round.
                dither = 0.0 if request.conventions.value_range else dither_of(key.position, header.contributors)
                memory.census = Census(
                    number=header.number, contributors=header.contributors, own=own, total=bounds, dither=dither
                )
            return None
        if opened.model:
            if memory.model_is_unread and request.conventions.replay_missed:
                self._state[f"{UNREAD_MODELS}{len(self._names(UNREAD_MODELS))}"] = self._state[MODEL]
            memory.model, memory.model_is_unread = header.number, True
            self._state[MODEL] = to_record(opened.model)
        self._state[UNREAD_TOTALS] = ArrayRecord({**self._unread_totals(), **to_record(opened.totals)})
        if self._policy.releases == "all":
            return _release(header.number, opened)
        # The figures of two different sets of sites could be subtracted.
        is_final = request.action == "conclude" and len(header.contributors) == key.sites and not memory.has_released
        if self._policy.releases == "final" and is_final and opened.metrics:
            memory.has_released = True
            return _release(header.number, Contribution(metrics=opened.metrics))
        return None

    def _decrypted(self, memory: Memory, request: Request, content: RecordDict) -> RecordDict:
        """The message as the handler expects it. Once there is a summed model, the server cannot swap in another."""
        records = {
            name: record
            for name, record in (content.config_records if self._policy.conventions else content).items()
            if name not in (ENVELOPE, TOTALS) and not name.startswith(MISSED)
        }
        if memory.model:
            records[request.conventions.arrays] = ArrayRecord(dict(self._state.array_records[MODEL]))
        records |= {MISSED + name.removeprefix(UNREAD_MODELS): self._state[name] for name in self._names(UNREAD_MODELS)}
        if totals := self._unread_totals():
            records[TOTALS] = totals
        return RecordDict(records)

    def _unread_totals(self) -> ArrayRecord:
        return self._state.array_records.get(UNREAD_TOTALS, ArrayRecord())

    def _hold(self, reply: RecordDict) -> None:
        self._drop_held()
        self._state.update({HELD + name: record for name, record in reply.items()})

    def _take_held(self) -> RecordDict:
        held = self._drop_held()
        if not held:
            raise ProtocolError("This site holds no update to release.")
        return held

    def _drop_held(self) -> RecordDict:
        return RecordDict({name.removeprefix(HELD): self._state.pop(name) for name in self._names(HELD)})

    def _names(self, prefix: str) -> list[str]:
        return [name for name in self._state if name.startswith(prefix)]


def _release(number: int, opened: Contribution) -> Release:
    return Release(
        number=number,
        metrics={name: array.tolist() for name, array in opened.metrics.items()},
        totals={name: array.astype(float).ravel().tolist() for name, array in opened.totals.items()},
    )
