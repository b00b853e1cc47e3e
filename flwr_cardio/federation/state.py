"""What a site keeps from one message to the next, in the state that Flower holds for it at the site."""

from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from flwr_cardio.errors import ProtocolError
from flwr_cardio.federation.history import History, Totals
from flwr_cardio.models.weights import Weights
from flwr_cardio.plugin.records import to_arrays, to_record
from flwr_cardio.training.server_step import ServerState

COHORT = "site.cohort"
ENOUGH = "site.enough-examples"
HISTORY = "site.journal"
POSITION = "site.position"
SERVER_STEP = "site.server-step"
SERVER_ARRAYS = ("model", "momentum", "second_moment")


class SiteState:
    def __init__(self, state: RecordDict) -> None:
        self._state = state
        state.setdefault(HISTORY, ArrayRecord())

    def advance_to(self, stage: int, step: int) -> None:
        """A step repeated with other sites would give two sums that differ by one site's update."""
        if POSITION in self._state and [stage, step] <= self._numbers(POSITION):
            raise ProtocolError("The server asks for a step that this site has already passed.")
        self._state[POSITION] = ConfigRecord({"numbers": [stage, step]})

    def file(self, totals: ArrayRecord) -> None:
        self._state.array_records[HISTORY].update(totals)

    def history(self) -> History:
        return History(self._arrays(HISTORY))

    def examples(self, stage: int) -> int:
        """At all sites together. In an optional stage or under DP, each site that has any counts one."""
        return int(self.history().latest("cohort", stage)["examples"])

    def sums(self, stage: int) -> Totals:
        """The pooled totals of a stage without rounds."""
        history = self.history()
        if not history.latest("cohort", stage):
            raise ProtocolError("This site missed an earlier stage, and lacks its totals.")
        return history.latest("description", stage)

    def pin_cohort(self, digest: str) -> bool:
        """Whether the site's data is that with which the run began."""
        return dict(self._state.setdefault(COHORT, ConfigRecord({"digest": digest}))) == {"digest": digest}

    def keep_enough_examples(self, stage: int, enough: bool) -> None:
        """Under DP, what the site's noisy count said."""
        self._state[f"{ENOUGH}.{stage}"] = ConfigRecord({"numbers": [int(enough)]})

    def has_enough_examples(self, stage: int) -> bool:
        return f"{ENOUGH}.{stage}" in self._state and self._numbers(f"{ENOUGH}.{stage}") == [1]

    def keep_model(self, stage: int, weights: Weights) -> None:
        self._state[f"site.model.{stage}"] = to_record(weights)

    def has_model(self, stage: int) -> bool:
        return f"site.model.{stage}" in self._state

    def model(self, stage: int) -> Weights:
        """Empty for a stage that was skipped."""
        if not self.has_model(stage):
            if self.examples(stage):
                raise ProtocolError("This site missed the end of an earlier stage, and lacks its model.")
            return {}
        return self._arrays(f"site.model.{stage}")

    def keep_server_state(self, stage: int, round_: int, state: ServerState) -> None:
        self._state[SERVER_STEP] = ConfigRecord({"numbers": [stage, round_, state.steps]})
        for name in SERVER_ARRAYS:
            self._state[f"{SERVER_STEP}.{name}"] = to_record(getattr(state, name))

    def agree_on_start(self, stage: int, model: Weights) -> None:
        """Put the sites' common initial model in place of this site's own, unless it has gone on from there."""
        if self.last_round(stage) <= 1:
            self.keep_server_state(stage, 1, ServerState(model))

    def last_round(self, stage: int) -> int:
        """The latest of the stage's rounds for which there is a server state, or 0."""
        kept_stage, round_, _ = self._numbers(SERVER_STEP) if SERVER_STEP in self._state else (stage, 0, 0)
        return round_ if kept_stage == stage else 0

    def server_state(self, stage: int, round_: int) -> ServerState | None:
        """None if this site missed that round."""
        *position, steps = self._numbers(SERVER_STEP) if SERVER_STEP in self._state else [0]
        if position != [stage, round_]:
            return None
        return ServerState(steps=steps, **{name: self._arrays(f"{SERVER_STEP}.{name}") for name in SERVER_ARRAYS})

    def _arrays(self, key: str) -> Weights:
        return to_arrays(self._state.array_records[key])

    def _numbers(self, key: str) -> list[int]:
        numbers = self._state.config_records[key]["numbers"]
        assert isinstance(numbers, list)
        return [int(number) for number in numbers]
