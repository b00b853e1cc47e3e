"""What the mod keeps at a site between messages, each of which may meet a new process."""

from typing import Literal, Self

from flwr.app import ConfigRecord, RecordDict
from pydantic import ConfigDict

from flwr_cardio.crypto.identity import Identity
from flwr_cardio.crypto.sum.agreement import Card, CardSecrets, DealtKey, Terms
from flwr_cardio.crypto.sum.packing import Census
from flwr_cardio.crypto.sum.summation import MAX_SUMS, SiteKey, Unmasked, VectorHeader
from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.plugin.protocol import Conventions, Reply, bytes_to_record, record_to_bytes

# Keys in the site's `context.state`, which Flower keeps at the site.
SESSION = "flwr-cardio.session"
HELD = "flwr-cardio.held."
UNMASKED = "flwr-cardio.unmasked"


class SessionState(WireModel):
    model_config = ConfigDict(frozen=False)

    closed: Literal["ended", "retired"] | None = None
    """Why the keys were deleted. A closed run never begins again."""
    identity: Identity | None = None
    """A simulated site's. A deployed site's key must not lie beside its results, nor outlast a change of keys."""
    card: Card | None = None
    card_secrets: CardSecrets | None = None
    """Until the run's key has come."""
    dealt: DealtKey | None = None
    terms: Terms | None = None
    key: SiteKey | None = None
    conventions: Conventions | None = None
    counted: tuple[int, tuple[float, ...]] | None = None
    """The census that this site last joined, and its own bounds in it."""
    census: Census | None = None
    model: int = 0
    opened_digest: bytes = b""
    """Of every sum that the site has opened, or of the latest model where sites may be absent."""
    basis: bytes = b""
    """A digest of what the handler last worked from."""
    has_released: bool = False
    last_reply: Reply | None = None
    """The words that go with the last upload."""

    @classmethod
    def load(cls, records: RecordDict) -> Self:
        stored = records.config_records.get(SESSION)
        return cls.from_bytes(bytes(stored["json"])) if stored else cls()  # type: ignore[arg-type]

    def save(self, records: RecordDict) -> None:
        records[SESSION] = ConfigRecord({"json": self.to_bytes()})

    @property
    def last_sum(self) -> int:
        """The site contributes nothing new to this sum or an earlier one. It only ever grows."""
        if self.closed:
            return MAX_SUMS
        return self.key.last_encrypted if self.key else 0


def delete_keys(records: RecordDict, reason: Literal["ended", "retired"] = "ended") -> None:
    """Also the site's own last update. The summed model stays."""
    SessionState(closed=SessionState.load(records).closed or reason).save(records)
    records.pop(UNMASKED, None)
    take_held(records)


def hold(records: RecordDict, reply: RecordDict) -> None:
    take_held(records)
    records.update({HELD + name: record for name, record in reply.items()})


def take_held(records: RecordDict) -> RecordDict:
    names = [name for name in records if name.startswith(HELD)]
    return RecordDict({name.removeprefix(HELD): records.pop(name) for name in names})


def keep_unmasked(records: RecordDict, upload: Unmasked) -> None:
    records[UNMASKED] = bytes_to_record([upload.header.to_bytes(), upload.manifest, bytes(upload.ciphertext)])


def kept_unmasked(records: RecordDict) -> Unmasked:
    header, manifest, ciphertext = record_to_bytes(records.array_records[UNMASKED])
    return Unmasked(VectorHeader.from_bytes(header), manifest, ciphertext)
