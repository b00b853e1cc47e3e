"""A budget must hold against an analyst who chooses each charge by the results of earlier ones."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from opacus.accountants import RDPAccountant
from scipy import signal, stats

from flwr_cardio.errors import BudgetError
from flwr_cardio.privacy.accounting import Demand, Mechanism, calibrate, epsilon_of
from flwr_cardio.privacy.filter import Limit, PrivacyFilter
from flwr_cardio.privacy.ledger import Ledger

DELTA = 1e-5
WHOLE = Mechanism(noise=2.5, rate=1, steps=1)
SAMPLED = Mechanism(noise=0.65, rate=0.02, steps=1)
LOSSES, LOSS_STEP = np.linspace(-20, 20, 8001, retstep=True)


def loss_distribution(step):
    """Of the log-likelihood ratio of one step's output where the patient is present, integrated directly."""
    outputs = np.linspace(-8, 8, 200_001) * step.noise
    absent = stats.norm.pdf(outputs, 0, step.noise)
    present = (1 - step.rate) * absent + step.rate * stats.norm.pdf(outputs, 1, step.noise)
    edges = np.append(LOSSES, LOSSES[-1] + LOSS_STEP) - LOSS_STEP / 2
    return np.histogram(np.log(present / absent), edges, weights=present / present.sum())[0]


def worst_delta(admits, first, choices, epsilon):
    """By backward induction over what the best analyst does next, knowing the privacy loss so far."""
    distributions = {run: loss_distribution(run)[::-1] for run in (first, *choices)}

    def after(run, done):
        later = np.pad(value(tuple(sorted((*done, run)))), len(LOSSES) // 2, "edge")
        return signal.fftconvolve(later, distributions[run], "valid")

    @cache
    def value(done):
        stopping = np.maximum(0, 1 - np.exp(epsilon - LOSSES))
        return np.max([stopping, *(after(run, done) for run in choices if admits([*done, run]))], axis=0)

    return after(first, ())[len(LOSSES) // 2]


def test_no_analyst_exceeds_the_budget_though_one_could_if_each_total_were_counted_tightly():
    choices = WHOLE, SAMPLED
    limit = Limit(1.001 * epsilon_of([WHOLE, WHOLE], delta=DELTA), DELTA, 0)
    assert epsilon_of([WHOLE, SAMPLED], delta=DELTA) < limit.epsilon
    for planned in choices:
        assert 0.8 < worst_delta(lambda runs: len(runs) <= 2, WHOLE, [planned], limit.epsilon) / DELTA < 1.001
    assert worst_delta(lambda runs: len(runs) <= 2, WHOLE, choices, limit.epsilon) > 1.5 * DELTA

    def filtered(limit):
        privacy_filter = PrivacyFilter.for_first_run([WHOLE], limit)
        return worst_delta(
            lambda runs: privacy_filter.epsilon(runs, limit) <= limit.epsilon, WHOLE, choices, limit.epsilon
        )

    for epsilon in (limit.epsilon, 3, 4, 5):
        assert 0 < filtered(limit._replace(epsilon=epsilon)) < DELTA


@pytest.mark.filterwarnings("ignore:Optimal order")
def test_the_first_run_fixes_the_order_at_which_opacus_then_agrees(tmp_path):
    ledger = Ledger(path=tmp_path / "site.sqlite", epsilon=5, delta=DELTA)
    ledger.charge(WHOLE, "a release")
    order = PrivacyFilter.for_first_run([WHOLE], Limit(5, DELTA, 0)).order

    def by_opacus(steps, orders):
        accountant = RDPAccountant()
        accountant.history = [(WHOLE.noise, 1, 1), (SAMPLED.noise, SAMPLED.rate, steps)]
        return accountant.get_epsilon(DELTA, alphas=orders)

    most = max(steps for steps in range(100) if by_opacus(steps, [order]) <= 5)
    assert by_opacus(most + 1, [order - 1]) < 5
    with pytest.raises(BudgetError):
        ledger.charge(replace(SAMPLED, steps=most + 1), "a round")
    ledger.charge(replace(SAMPLED, steps=most), "a round")


def test_a_first_run_that_needs_the_whole_budget_leaves_none_however_early_it_stops(tmp_path):
    ledger = Ledger(path=tmp_path / "site.sqlite", epsilon=2, delta=DELTA, provisioned=True, run="first")
    ledger.create()
    planned = calibrate((Demand(rate=1, steps=4),), epsilon=2, delta=DELTA)
    step, slight = replace(planned[0], steps=1), Mechanism(noise=1000, rate=1, steps=1)
    ledger.check(planned)
    assert ledger.spent() == 0
    ledger.charge(step, "round 1", planned=planned)
    assert ledger.spent() == pytest.approx(2, rel=1e-3)
    with pytest.raises(BudgetError):
        replace(ledger, run="second").charge(slight, "a release")
    for number in (2, 3, 4):
        ledger.charge(step, f"round {number}", planned=planned)
    with pytest.raises(BudgetError):
        ledger.charge(step, "round 5", planned=planned)
    replace(ledger, run="second", epsilon=4).charge(planned[0], "a run under a higher budget")
