"""The sums that a site has opened, kept in Flower's state for it until a handler has dealt with them."""

from typing import cast

from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from flwr_cardio.crypto.sum.packing import Contribution
from flwr_cardio.plugin.protocol import ENVELOPE, TOTALS, Conventions
from flwr_cardio.plugin.records import to_record

MODEL = "flwr-cardio.model"
UNREAD = "flwr-cardio.unread"
UNREAD_TOTALS = "flwr-cardio.totals"
MISSED = "missed."


class Inbox:
    def __init__(self, state: RecordDict) -> None:
        self._state = state

    @property
    def model(self) -> ArrayRecord:
        """The latest, read or not."""
        return self._state.array_records.get(MODEL, ArrayRecord())

    @property
    def totals(self) -> ArrayRecord:
        """Of all unread sums."""
        return self._state.array_records.get(UNREAD_TOTALS, ArrayRecord())

    def unread(self) -> list[tuple[str, ArrayRecord]]:
        """Each sum's label and model, oldest first."""
        labels = cast(list[str], self._state.config_records.get(UNREAD, ConfigRecord()).get("labels", []))
        return [(label, self._state.array_records[f"{UNREAD}.{n}"]) for n, label in enumerate(labels)]

    def put(self, opened: Contribution, *, keep_earlier: bool) -> None:
        totals = ArrayRecord({**self.totals, **to_record(opened.totals)})
        if not keep_earlier:
            self.clear()
        labels, model = [label for label, _ in self.unread()], to_record(opened.model)
        self._state[UNREAD] = ConfigRecord({"labels": [*labels, opened.label]})
        self._state[f"{UNREAD}.{len(labels)}"] = model
        self._state[UNREAD_TOTALS] = totals
        if model:
            self._state[MODEL] = model

    def clear(self) -> None:
        for name in [name for name in self._state if name.startswith((UNREAD, UNREAD_TOTALS))]:
            del self._state[name]

    def deliver(self, content: RecordDict, conventions: Conventions) -> RecordDict:
        """The message as any app's handler expects it. Once there is a model, the server cannot swap in another."""
        names = [name for name in content if name not in (ENVELOPE, TOTALS) and not name.startswith(MISSED)]
        missed = [model for _, model in self.unread() if model][:-1]
        opened = {conventions.arrays: ArrayRecord(dict(self.model)), TOTALS: self.totals}
        opened |= {f"{MISSED}{n}": model for n, model in enumerate(missed)}
        return RecordDict({name: content[name] for name in names} | {name: r for name, r in opened.items() if r})
