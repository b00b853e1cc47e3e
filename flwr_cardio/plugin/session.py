"""A site's side of the protocol: it opens the sums that it is sent, calls the handler, and masks what it uploads."""

import hashlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from flwr.app import RecordDict

from flwr_cardio.crypto import framing
from flwr_cardio.crypto.identity import Identity
from flwr_cardio.crypto.sum.agreement import accept_key, deal_key, make_key, new_card
from flwr_cardio.crypto.sum.packing import BOUNDS, Census, Contribution, Manifest, census_entry, dither_of, pack, unpack
from flwr_cardio.crypto.sum.summation import EncryptedVector, SiteKey, VectorHeader
from flwr_cardio.errors import EmptySiteError, IntegrityError, NoExamplesError, ProtocolError, UnapprovedRunError
from flwr_cardio.files import prepare_output
from flwr_cardio.plugin import session_state
from flwr_cardio.plugin.final_model import model_file, save_arrays
from flwr_cardio.plugin.host import Host, Mode
from flwr_cardio.plugin.inbox import Inbox
from flwr_cardio.plugin.protocol import PooledFigures, Reply, Request, checksum_of
from flwr_cardio.plugin.records import digest_arrays, in_order, read_reply

Handler = Callable[[RecordDict], RecordDict]


class Session:
    """A site's part in one run. Each message meets a new one, made from the state that Flower keeps at the site."""

    def __init__(self, records: RecordDict, host: Host, folder: Path) -> None:
        self._records, self._inbox, self._folder = records, Inbox(records), folder
        self._policy, self._deployed = host.policy, host.mode is Mode.DEPLOYED
        self._state = session_state.SessionState.load(records)
        self._crypto_started = time.perf_counter()
        """Moved on by the time that the handler takes."""

    def serve(
        self, request: Request, sums: Sequence[bytes], content: RecordDict, handler: Handler
    ) -> tuple[Reply, list[bytes]]:
        if request.action == "end":
            session_state.delete_keys(self._records)
            return Reply(), []
        if self._state.closed == "retired":
            raise IntegrityError("The key was retired after a sum failed authentication. Start a new run.")
        if self._state.closed:
            raise ProtocolError("The run has ended, and its keys are deleted. Start a new run.")
        try:
            if request.action in ("hello", "deal"):
                return (self._hello() if request.action == "hello" else self._deal(request)), []
            return self._take_part(request, sums, content, handler)
        finally:
            # After a failure above all: a used mask and a retired key must not be forgotten.
            self._state.save(self._records)
            if self._state.key and self._state.key.retired:
                session_state.delete_keys(self._records, "retired")

    def _hello(self) -> Reply:
        state, policy = self._state, self._policy
        if state.key:
            raise ProtocolError("This site already has the run's key. Use one strategy object for the whole run.")
        if state.card is None:
            identity = policy.identity or Identity.generate()
            state.identity = None if self._deployed else identity
            state.card, state.card_secrets = new_card(identity, policy.study)
        return Reply(
            card=state.card,
            expected_sites=policy.sites,
            min_contributors=policy.min_contributors,
            keeps_results=policy.keeps_results,
        )

    def _deal(self, request: Request) -> Reply:
        state, identity = self._state, self._policy.identity or self._state.identity
        if not (identity and state.card and request.terms and request.terms.position_of(state.card) == 0):
            raise ProtocolError("Only the first member may make the key.")
        self._policy.check(request.terms)
        state.dealt = make_key(request.terms, state.dealt)
        return Reply(grants=deal_key(identity, state.dealt))

    def _take_part(
        self, request: Request, sums: Sequence[bytes], content: RecordDict, handler: Handler
    ) -> tuple[Reply, list[bytes]]:
        state, key = self._state, self._take_key(request)
        self._check_conventions(request)
        if request.action == "conclude":
            releases = self._open_all(key, sums, request)
            if request.edition and state.model:
                save_arrays(self._inbox.model, self._folder / model_file(request.edition))
            return Reply(releases=releases, crypto_seconds=self._crypto_seconds), []

        key.check_cohort(request.cohort)
        if request.number > key.last_encrypted and request.action != "remask":
            state.last_reply = None
            self._records.pop(session_state.UNMASKED, None)
            releases = self._open_all(key, sums, request)
            order = self._encrypt(key, request, self._reply_of(key, request, content, handler))
            state.last_reply = Reply(releases=releases, order=order)
        # Asked again, the site neither trains nor draws noise anew: a sum gets one content, whatever the cohort.
        if request.number != key.last_encrypted or state.last_reply is None:
            raise ProtocolError(f"This site has no upload for sum {request.number}.")
        upload = key.mask(session_state.kept_unmasked(self._records), request.cohort)
        words = {"cohort": request.cohort, "checksum": checksum_of(upload), "crypto_seconds": self._crypto_seconds}
        return state.last_reply.model_copy(update=words), [upload]

    @property
    def _crypto_seconds(self) -> float:
        return time.perf_counter() - self._crypto_started

    def _take_key(self, request: Request) -> SiteKey:
        """The run's key, which also learns the cards of members that joined late."""
        state, terms = self._state, request.terms
        if terms:
            self._policy.check(terms)
        if terms and state.key:
            terms.verify(state.terms)
            state.key.masking_keys = terms.masking_keys
        elif terms and request.grant and state.card and state.card_secrets:
            least = self._policy.min_contributors
            state.key = accept_key(state.card, state.card_secrets, terms, request.grant, min_contributors=least)
            state.card_secrets = None
        if state.key is None:
            raise ProtocolError("This site has not been given the run's key, or has lost its state since.")
        state.terms = terms or state.terms
        return state.key

    def _check_conventions(self, request: Request) -> None:
        if self._policy.conventions and (request.conventions != self._policy.conventions or request.edition):
            raise UnapprovedRunError("The server's strategy has other arguments than the plan gives it.")
        # A server that could vary `value_range` would find this site's largest weight by watching which it refuses.
        self._state.conventions = self._state.conventions or request.conventions
        if request.conventions != self._state.conventions:
            raise ProtocolError("The server changed the strategy's arguments during the run.")

    def _reply_of(self, key: SiteKey, request: Request, content: RecordDict, handler: Handler) -> RecordDict:
        if request.action == "send_held":
            if not (held := session_state.take_held(self._records)):
                raise ProtocolError("This site holds no update to send.")
            return held
        # A held update goes out under the basis on which it was made, or not at all.
        session_state.take_held(self._records)
        self._state.basis = self._basis(key, request, content)
        if request.edition and not self._state.model:
            prepare_output(self._folder)
        started = time.perf_counter()
        reply = handler(self._inbox.deliver(content, request.conventions))
        self._crypto_started += time.perf_counter() - started
        self._inbox.clear()
        return reply

    def _basis(self, key: SiteKey, request: Request, content: RecordDict) -> bytes:
        """A digest of what the handler is about to work from. Masks cancel only among sites that have the same.

        Colluders can forge sums, and could isolate a site by giving the rest inputs from which they learn nothing.
        """
        parts = [request.conventions.to_bytes(), self._state.opened_digest]
        if key.needs_everyone:
            # The initial model. A config is left out, since a strategy may give each site its own.
            parts.append(digest_arrays(content))
            # In our apps every site also does every step. In another app an evaluation may fail at some.
            parts.append(key.purpose if self._policy.conventions else b"")
        return hashlib.sha256(framing.join(parts)).digest()

    def _encrypt(self, key: SiteKey, request: Request, reply: RecordDict) -> tuple[str, ...]:
        """Keeps the upload, ready to be masked. In a census, returns the order of the model's arrays."""
        state, contribution = self._state, self._read(reply, request)
        order = tuple(contribution.model) if request.action == "hold" else ()
        if request.action == "hold":
            contribution = census_entry(contribution, request.conventions.value_range)
            state.counted = request.number, tuple(contribution.totals[BOUNDS].tolist())
            session_state.hold(self._records, reply)
        manifest, values = pack(contribution, key.sites, state.census)
        # A forged census could otherwise round the other sites' values to zero.
        bounds = state.census.total if state.census and manifest.census else ()
        basis = state.basis + repr(bounds).encode()
        session_state.keep_unmasked(self._records, key.encrypt(request.number, manifest.to_bytes(), values, basis))
        return order

    def _read(self, reply: RecordDict, request: Request) -> Contribution:
        contribution = read_reply(reply, request.conventions.weight, with_model=request.action != "report")
        # Then the app is ours, which keeps one order, and knows when a site without examples may take part.
        if self._policy.conventions:
            return contribution
        if self._deployed and not contribution.examples and (contribution.model or contribution.metrics):
            raise EmptySiteError(EmptySiteError.public)
        return in_order(contribution, request.order)

    def _open_all(self, key: SiteKey, sums: Sequence[bytes], request: Request) -> tuple[PooledFigures, ...]:
        """Returns what the policy lets the server see of them."""
        releases = []
        for total in map(EncryptedVector.from_bytes, sums):
            # The server sends a sum again when the reply to it was lost. It is never decrypted twice.
            if total.header.number <= key.last_opened:
                continue
            opened = self._open(key, total)
            if BOUNDS in opened.totals:
                self._note_census(key, total.header, opened, request)
                continue
            self._inbox.put(opened, keep_earlier=request.conventions.replay_missed)
            releases += self._released(key, total.header, opened, request)
        if request.model != self._state.model:
            raise ProtocolError("The server names a global model other than the latest that this site has opened.")
        return tuple(releases)

    def _open(self, key: SiteKey, total: EncryptedVector) -> Contribution:
        values, header, manifest = key.open(total), total.header, Manifest.from_bytes(total.manifest)
        opened = unpack(manifest, values, key.sites, len(header.contributors))
        # Sites that may be absent miss sums, and so have only the latest model in common.
        if key.needs_everyone or opened.model:
            earlier = self._state.opened_digest if key.needs_everyone else b""
            digest = hashlib.sha256(framing.join([earlier, b"%d" % len(header.contributors), total.manifest]))
            digest.update(values.data)
            self._state.opened_digest = digest.digest()
        if not opened.examples and (BOUNDS in opened.totals or manifest.has_model):
            raise NoExamplesError(NoExamplesError.public)
        if opened.model:
            self._state.model = header.number
        return opened

    def _note_census(self, key: SiteKey, header: VectorHeader, opened: Contribution, request: Request) -> None:
        counted, cohort = self._state.counted, header.contributors
        if counted and counted[0] == header.number and key.position in cohort:
            # Offsets cancel only among all who were counted, and a fixed range's census outlasts its round.
            dither = 0.0 if request.conventions.value_range else dither_of(key.position, cohort)
            own, total = counted[1], tuple(opened.totals[BOUNDS].tolist())
            self._state.census = Census(number=header.number, contributors=cohort, own=own, total=total, dither=dither)

    def _released(
        self, key: SiteKey, header: VectorHeader, opened: Contribution, request: Request
    ) -> list[PooledFigures]:
        metrics = {name: array.tolist() for name, array in opened.metrics.items()}
        if self._policy.releases == "all":
            # A round's totals show its progress. Other sums may hold statistics of patients, small counts included.
            shown = opened.totals if opened.model else {}
            totals = {name: array.astype(float).ravel().tolist() for name, array in shown.items()}
            return [PooledFigures(number=header.number, metrics=metrics, totals=totals)]
        # The figures of two different sets of sites could be subtracted.
        is_final = request.action == "conclude" and len(header.contributors) == key.sites
        if self._policy.releases == "final" and is_final and metrics and not self._state.has_released:
            self._state.has_released = True
            return [PooledFigures(number=header.number, metrics=metrics, totals={})]
        return []
