"""A site's side of the protocol."""

import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from flwr.app import ConfigRecord, RecordDict
from pydantic import ConfigDict

from flwr_cardio.crypto.identity import Identity
from flwr_cardio.crypto.sum.agreement import Card, Deck, accept_key, deal_key, make_key, new_card
from flwr_cardio.crypto.sum.packing import BOUNDS, Census, Contribution, Manifest, census_entry, dither_of, pack, unpack
from flwr_cardio.crypto.sum.summation import EncryptedVector, SiteKey
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.errors import EmptySiteError, NoExamplesError, ProtocolError, UnapprovedRunError
from flwr_cardio.files import prepare_output
from flwr_cardio.plugin.final_model import model_file, save_arrays
from flwr_cardio.plugin.host import Host, Mode
from flwr_cardio.plugin.inbox import Inbox
from flwr_cardio.plugin.protocol import ENVELOPE, Conventions, PooledFigures, Reply, Request, disclose, enclose
from flwr_cardio.plugin.records import in_order, read_reply

# Keys in the site's `context.state`, which Flower keeps at the site.
SESSION = "flwr-cardio.memory"
HELD = "flwr-cardio.held."
SENT = "flwr-cardio.sent"


class SessionState(WireModel):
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
    has_released: bool = False


class Session:
    """A site's part in one run. Each message meets a new one, made from the state that Flower keeps at the site."""

    def __init__(self, state: RecordDict, host: Host, folder: Path) -> None:
        self._folder = folder
        self._records, self._inbox = state, Inbox(state)
        self._policy, self._deployed = host.policy, host.mode is Mode.DEPLOYED
        stored = state.config_records.get(SESSION)
        self._state = SessionState.from_bytes(bytes(stored["json"])) if stored else None  # type: ignore[arg-type]

    def serve(
        self, request: Request, sums: Sequence[bytes], content: RecordDict, handler: Callable[[RecordDict], RecordDict]
    ) -> tuple[Reply, list[bytes]]:
        try:
            if self._state and self._state.key:
                self._state.key.check_in_service()
            if request.action == "hello":
                return self._hello(), []
            if self._state is None:
                raise ProtocolError("This site has not shown its card, or has lost its state since.")
            if request.action == "deal":
                return self._deal(self._state, request), []
            if self._state.key and request.number <= self._state.key.last_sealed and request.action != "conclude":
                return self._repeat(self._state.key, request)
            reply, uploads = self._contribute(self._state, request, sums, content, handler)
            if uploads and self._deployed:
                self._records[SENT] = enclose(reply, uploads)
            return reply, uploads
        finally:
            # After a failure above all: a used pad and a retired key must not be forgotten.
            if self._state:
                self._records[SESSION] = ConfigRecord({"json": self._state.to_bytes()})

    def _hello(self) -> Reply:
        if self._state is None:
            identity = self._policy.identity or Identity.generate()
            card = new_card(identity, self._policy.study)
            self._state = SessionState(identity=None if self._deployed else identity, card=card)
        if self._state.key is not None:
            raise ProtocolError("This site already has the run's key. Use one strategy object for the whole run.")
        policy = self._policy
        return Reply(
            card=self._state.card,
            expected_sites=policy.sites,
            min_contributors=policy.min_contributors,
            keeps_results=policy.keeps_results,
        )

    def _deal(self, state: SessionState, request: Request) -> Reply:
        if request.terms is None or request.terms.position_of(state.card) != 0:
            raise ProtocolError("Only the first member may make the key.")
        self._policy.check(request.terms)
        state.deck = make_key(request.terms, state.deck)
        return Reply(grants=deal_key(self._identity(state), state.deck))

    def _repeat(self, key: SiteKey, request: Request) -> tuple[Reply, list[bytes]]:
        """After a lost reply or a restart. The same bytes again tell nothing new, and cost no privacy budget."""
        if request.number != key.last_sealed or SENT not in self._records:
            raise ProtocolError(f"This site has already contributed to sum {key.last_sealed}.")
        return disclose(RecordDict({ENVELOPE: self._records[SENT]}), Reply)

    def _contribute(
        self,
        state: SessionState,
        request: Request,
        sums: Sequence[bytes],
        content: RecordDict,
        handler: Callable[[RecordDict], RecordDict],
    ) -> tuple[Reply, list[bytes]]:
        started = time.perf_counter()
        key = state.key = state.key or self._accept_key(state, request)
        if self._policy.conventions and (request.conventions != self._policy.conventions or request.edition):
            raise UnapprovedRunError("The server's strategy has other arguments than the plan gives it.")
        # A server that could vary `value_range` would find this site's largest weight by watching which it refuses.
        state.conventions = state.conventions or request.conventions
        if request.conventions != state.conventions:
            raise ProtocolError("The server changed the strategy's arguments during the run.")
        releases = [
            release for total in sums if (release := self._open(state, key, EncryptedVector.from_bytes(total), request))
        ]
        crypto_seconds = time.perf_counter() - started
        if request.model != state.model:
            raise ProtocolError("The server names a global model other than the latest that this site has opened.")
        if request.action == "conclude":
            if request.edition and state.model:
                save_arrays(self._inbox.model, self._folder / model_file(request.edition))
            return Reply(releases=tuple(releases), crypto_seconds=crypto_seconds), []

        if request.edition and not state.model:
            prepare_output(self._folder)

        if request.action == "release":
            if not (reply := self._take_held()):
                raise ProtocolError("This site holds no update to release.")
        else:
            reply = handler(self._inbox.deliver(content, request.conventions))
            self._inbox.clear()
        started = time.perf_counter()
        contribution = self._read(reply, request)
        order = tuple(contribution.model) if request.action == "hold" else ()
        if request.action == "hold":
            contribution = census_entry(contribution, request.conventions.value_range)
            state.counted = request.number, tuple(contribution.totals[BOUNDS].tolist())
            self._take_held()
            self._records.update({HELD + name: record for name, record in reply.items()})
        manifest, values = pack(contribution, key.sites, state.census)
        upload = key.seal(request.number, manifest.to_bytes(), values).to_bytes()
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

    def _accept_key(self, state: SessionState, request: Request) -> SiteKey:
        if request.terms is None or request.grant is None:
            raise ProtocolError("This site has not been given the run's key.")
        self._policy.check(request.terms)
        identity, least = self._identity(state), self._policy.min_contributors
        return accept_key(identity, state.card, request.terms, request.grant, min_contributors=least)

    def _identity(self, state: SessionState) -> Identity:
        identity = self._policy.identity or state.identity
        assert identity is not None
        return identity

    def _open(
        self, state: SessionState, key: SiteKey, total: EncryptedVector, request: Request
    ) -> PooledFigures | None:
        header = total.header
        # The server sends a sum again when the reply to it was lost. It is never decrypted twice.
        if header.number <= key.last_opened:
            return None
        values = key.open(total)
        manifest = Manifest.from_bytes(total.manifest)
        opened = unpack(manifest, values, key.sites, len(header.contributors))
        if not opened.examples and (BOUNDS in opened.totals or manifest.has_model):
            raise NoExamplesError(NoExamplesError.public)
        if BOUNDS in opened.totals:
            if state.counted and state.counted[0] == header.number and key.position in header.contributors:
                own, bounds = state.counted[1], tuple(opened.totals[BOUNDS].tolist())
                # Offsets cancel only among all who were counted, and a fixed range's census outlasts its round.
                dither = 0.0 if request.conventions.value_range else dither_of(key.position, header.contributors)
                state.census = Census(
                    number=header.number, contributors=header.contributors, own=own, total=bounds, dither=dither
                )
            return None
        state.model = header.number if opened.model else state.model
        self._inbox.put(opened, keep_earlier=request.conventions.replay_missed)
        if self._policy.releases == "all":
            return _release(header.number, opened)
        # The figures of two different sets of sites could be subtracted.
        is_final = request.action == "conclude" and len(header.contributors) == key.sites and not state.has_released
        if self._policy.releases == "final" and is_final and opened.metrics:
            state.has_released = True
            return _release(header.number, Contribution(metrics=opened.metrics))
        return None

    def _take_held(self) -> RecordDict:
        names = [name for name in self._records if name.startswith(HELD)]
        return RecordDict({name.removeprefix(HELD): self._records.pop(name) for name in names})


def _release(number: int, opened: Contribution) -> PooledFigures:
    return PooledFigures(
        number=number,
        metrics={name: array.tolist() for name, array in opened.metrics.items()},
        totals={name: array.astype(float).ravel().tolist() for name, array in opened.totals.items()},
    )
