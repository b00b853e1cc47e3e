import math
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from opacus.accountants import PRVAccountant, RDPAccountant
from scipy import optimize, stats

from flwr_cardio.errors import BudgetError, SettingsError
from flwr_cardio.privacy.accounting import Demand, Mechanism, calibrate, epsilon_of, renyi_epsilon
from flwr_cardio.privacy.ledger import Ledger
from flwr_cardio.privacy.randomness import SystemRandomness

ROUND = Mechanism(noise=8.0, rate=0.5, steps=2)
RELEASE = Mechanism(noise=8.0, rate=1, steps=1)


@pytest.mark.parametrize(("noise", "steps"), [(1, 1), (10, 50), (100, 50)])
def test_without_sampling_epsilon_is_exact(noise, steps):
    mu = math.sqrt(steps) / noise

    def delta(epsilon):
        return stats.norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * stats.norm.cdf(-mu / 2 - epsilon / mu)

    exact = optimize.brentq(lambda epsilon: delta(epsilon) - 1e-5, 0, 50)
    assert epsilon_of([Mechanism(noise=noise, rate=1, steps=steps)], delta=1e-5) == pytest.approx(exact)


@pytest.mark.parametrize(("noise", "rate"), [(1, 0.5), (0.8, 0.05), (5, 0.9)])
def test_with_sampling_epsilon_bounds_a_direct_integration_closely(noise, rate):
    """Of one sampled step and one that takes everybody, for a patient added and for one removed."""
    outputs, width = np.linspace(-40, 40, 40_001, retstep=True)
    absent = stats.norm.pdf(outputs / noise).clip(min=1e-300) / noise
    present = (1 - rate) * absent + rate * stats.norm.pdf(outputs, 1, noise)

    def delta(epsilon, one, other, mu=1 / 3):
        left = epsilon - np.log(one / other)
        second = np.exp(left + stats.norm.logcdf(-mu / 2 - left / mu))
        return width * one @ (stats.norm.cdf(mu / 2 - left / mu) - second)

    pairs = (present, absent), (absent, present)
    exact = max(optimize.brentq(lambda at, pair=pair: delta(at, *pair) - 1e-5, 0, 20) for pair in pairs)
    steps = [Mechanism(noise=noise, rate=rate, steps=1), Mechanism(noise=3, rate=1, steps=1)]
    assert exact < epsilon_of(steps, delta=1e-5) < 1.02 * exact < epsilon_of(steps, delta=1e-5, quick=True)


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize(("accountant", "quick"), [(PRVAccountant, False), (RDPAccountant, True)])
def test_sampled_steps_compose_as_in_opacus(accountant, quick):
    accountant = accountant()
    accountant.history = [(1.1, 0.05, 300), (8.0, 0.1, 2)]
    ours = epsilon_of([Mechanism(noise=1.1, rate=0.05, steps=300), replace(ROUND, rate=0.1)], delta=1e-5, quick=quick)
    assert ours == pytest.approx(accountant.get_epsilon(1e-5), rel=0.02)


@pytest.mark.parametrize("epsilon", [0.1, 1, 100])
@pytest.mark.parametrize("rate", [0.08, 1.0])
def test_calibration_spends_the_budget_and_no_more(epsilon, rate):
    demands = Demand(rate=rate, steps=90), Demand(rate=rate, steps=10), Demand(rate=1, steps=1, share=0.1)
    stages = calibrate(demands, epsilon=epsilon, delta=1e-5)
    assert 0.99 * epsilon < epsilon_of(stages, delta=1e-5) <= epsilon


def test_an_epsilon_out_of_reach_is_refused():
    with pytest.raises(SettingsError, match=r"Raise `dp\.epsilon`"):
        calibrate((Demand(rate=0.5, steps=10),), epsilon=1e-4, delta=1e-5)


def test_system_noise_is_gaussian_and_never_repeats():
    first, second = (SystemRandomness().normal(50_000) for _ in range(2))
    assert stats.kstest(first, "norm").statistic < 0.02
    assert abs(stats.pearsonr(first, second).statistic) < 0.03


def ledger(folder, epsilon=1.0):
    return Ledger(path=folder / "site.sqlite", epsilon=epsilon, delta=1e-5)


def try_to_charge(book):
    try:
        book.charge(ROUND, "a round")
    except BudgetError:
        return False
    return True


def test_spending_rises_across_restarts_and_retries_until_refused(tmp_path):
    spent = [ledger(tmp_path).spent()]
    while try_to_charge(ledger(tmp_path)):
        spent.append(ledger(tmp_path).spent())
    assert spent == pytest.approx([epsilon_of([ROUND] * rounds, delta=1e-5) for rounds in range(len(spent))])
    assert 0.7 < ledger(tmp_path).spent() <= 1 < renyi_epsilon([ROUND] * len(spent), delta=1e-5)
    assert not try_to_charge(ledger(tmp_path, epsilon=50))


def test_a_ledger_keeps_the_budget_that_it_began_with(tmp_path):
    ledger(tmp_path, epsilon=8).charge(ROUND, "a round")
    assert try_to_charge(ledger(tmp_path, epsilon=0.01))


def test_only_a_single_run_is_counted_by_the_prv_accountant(tmp_path):
    for run in ("first", "first", "second"):
        before = ledger(tmp_path).spent()
        replace(ledger(tmp_path), run=run).charge(ROUND, "a round")
    assert before == epsilon_of([ROUND] * 2, delta=1e-5)
    assert ledger(tmp_path).spent() == pytest.approx(renyi_epsilon([ROUND] * 3, delta=1e-5))


def test_a_charge_covers_a_release_about_other_patients_once_and_in_its_own_run(tmp_path):
    book = replace(ledger(tmp_path, epsilon=9), run="first")
    book.charge(RELEASE, "head")
    for run, releases in (("first", 1), ("first", 2), ("second", 3)):
        replace(book, run=run).charge(RELEASE, "calibration", beside="head")
        accountant = epsilon_of if run == "first" else renyi_epsilon
        assert book.spent() == pytest.approx(accountant([RELEASE] * releases, delta=1e-5))


def test_a_run_that_crashed_after_its_first_charge_can_start_again_on_a_full_budget(tmp_path):
    book = replace(ledger(tmp_path, epsilon=1.01 * epsilon_of([RELEASE], delta=1e-5)), provisioned=True, run="first")
    book.create()
    for _ in range(2):
        book.check([RELEASE])
        book.charge(RELEASE, "head")
    with pytest.raises(BudgetError):
        replace(book, run="second").check([RELEASE])
    book.settle()
    with pytest.raises(BudgetError):
        book.check([RELEASE])


def test_shared_noise_counts_under_each_assumption(tmp_path):
    part = RELEASE.shared(sites=5, colluders=1)
    assert part.noise == RELEASE.noise / 2
    book = replace(ledger(tmp_path, epsilon=0.5), colluders=1)
    book.charge(part, "head")
    expected = [epsilon_of([replace(RELEASE, noise=4 * math.sqrt(honest))], delta=1e-5) for honest in (4, 2, 1, 1)]
    assert [book.spent(), book.spent(3), book.spent(9), book.spent(0)] == pytest.approx(expected)
    wary = ledger(tmp_path / "wary", epsilon=0.5)
    wary.create()
    with pytest.raises(BudgetError, match="against all other parties"):
        replace(wary, colluders=1).charge(part, "head")


def test_concurrent_runs_cannot_spend_one_remainder_twice(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        paid = sum(pool.map(try_to_charge, [ledger(tmp_path)] * 24))
    assert renyi_epsilon([ROUND] * paid, delta=1e-5) <= 1 < renyi_epsilon([ROUND] * (paid + 1), delta=1e-5)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_charge_survives_a_crash_straight_after_it(tmp_path):
    if (child := os.fork()) == 0:
        try:
            ledger(tmp_path).charge(ROUND, "a round")
        finally:
            os.kill(os.getpid(), 9)
    os.waitpid(child, 0)
    assert ledger(tmp_path).spent() == epsilon_of([ROUND], delta=1e-5)


def test_a_damaged_or_later_ledger_allows_nothing(tmp_path):
    book = ledger(tmp_path)
    book.charge(ROUND, "a round")
    sqlite3.connect(book.path).execute("PRAGMA user_version = 4").connection.close()
    with pytest.raises(BudgetError, match="later version"):
        book.charge(ROUND, "a round")
    for damage in (b"?" * 5000, b""):
        book.path.write_bytes(damage)
        with pytest.raises(BudgetError, match="backup"):
            book.charge(ROUND, "a round")
