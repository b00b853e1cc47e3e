"""The two apps, with a quorum of two sites in three and a network that loses one message."""

import json
from pathlib import Path

import numpy as np
import pytest

from flwr_cardio.errors import FederationError, ProtocolError
from flwr_cardio.federation import client_app, server_app
from flwr_cardio.federation.state import SiteState
from flwr_cardio.runtime.local_engine import LocalGrid, run_locally

WRITER = 2


class Lossy(LocalGrid):
    def __init__(self, settings, lost):
        super().__init__(client_app.app, 3, settings.replace({"quorum": 2, "folds": 2}).flatten())
        self.lost = lost

    def send_and_receive(self, messages, *, timeout=None):
        return super().send_and_receive([message for message in messages if not self.lost(message)])


def losing(message_type, **config):
    def lost(message):
        fits = config.items() <= message.content.config_records.get("config", {}).items()
        return fits and (message.metadata.dst_node_id, message.metadata.message_type) == (WRITER, message_type)

    return lost


def run(settings, lost):
    run_locally(server_app.app, Lossy(settings, lost))
    return json.loads(Path(settings.out, "metrics.json").read_text())


def test_a_site_that_misses_a_sum_of_totals_gets_it_later(small_run):
    assert np.sum(run(small_run, losing("query.describe", stage=3))["confusion"]) == 15


@pytest.mark.parametrize(
    ("lost", "warning"),
    [
        (losing("train", stage=1, **{"server-round": 2}), "without every site: 1"),
        (losing("evaluate", stage=1), "missing"),
    ],
)
def test_a_dropout_shows_in_the_results(small_run, lost, warning):
    shown = run(small_run, lost)["warnings"]
    assert [warning in text for text in shown if "site" in text] == [True]


@pytest.mark.parametrize("rounds", [(1, 2), (2, 3)])
def test_a_site_that_missed_rounds_trains_from_the_same_model_as_the_rest(small_run, rounds):
    losses = [losing("train", stage=3, **{"server-round": number}) for number in rounds]
    grid = Lossy(
        small_run.replace({"rounds": 4, "refit": False}), lambda message: any(lost(message) for lost in losses)
    )
    run_locally(server_app.app, grid)
    absent, *others = (SiteState(context.state).server_state(3, 4) for context in grid.contexts.values())
    assert absent.steps == 3
    for other in others:
        np.testing.assert_equal((absent.model, absent.momentum), (other.model, other.momentum))


def test_a_run_whose_results_were_not_written_fails(small_run):
    with pytest.raises(FederationError, match="failed to write"):
        run(small_run, losing("query.finish"))


def test_a_site_does_not_train_one_round_twice(small_run):
    def rewind(message):
        config = message.content.config_records.get("config", {})
        if config.get("server-round") == 3:
            config["server-round"] = 2
        return False

    with pytest.raises(ProtocolError, match="already passed"):
        run(small_run, rewind)
