"""What Table 1 withholds, judged by a reader who knows the rule and can solve integer programs."""

import itertools

import numpy as np
import pytest
from scipy import optimize

from flwr_cardio.evaluation.small_cells import withhold
from flwr_cardio.tasks.describe.suppression import by_column, withheld_counts, withheld_means

K = 5


def cohort(seed, patients=70):
    """Three classes, three sites, and two variables, of which the second is nearly the site."""
    random = np.random.default_rng(seed)
    classes, sites = (random.permutation(np.repeat([0, 1, 2], [8, 22, patients - 30])) for _ in range(2))
    tables = []
    for levels in (random.choice(3, patients, p=[0.6, 0.35, 0.05]), (sites > 0).astype(int)):
        tables.append(np.zeros((levels.max() + 1, 3, 3), np.int64))
        np.add.at(tables[-1], (levels, classes, sites), 1)
    return tables


@pytest.mark.parametrize("seed", range(4))
def test_whatever_is_shown_also_fits_a_cohort_in_which_a_small_cell_is_not_small(seed):
    tables = cohort(seed)
    withheld_crossed, withheld = withheld_counts(tables, K)
    truth = np.concatenate([table.ravel() for table in tables])
    # Each figure, as its weights on the unknown counts.
    units = np.split(np.eye(len(truth)), [tables[0].size], axis=1)
    units = [own.reshape(-1, *table.shape) for own, table in zip(units, tables, strict=True)]
    crossed = [own.sum(axis=1) for own in units]
    cells = np.hstack([own.reshape(len(truth), -1) for own in (crossed[0], *map(by_column, units))]).T
    hidden = np.concatenate([own.ravel() for own in (withheld_crossed, *withheld)])
    known = np.vstack([cells[~hidden], by_column(crossed[0]).T, (crossed[0] - crossed[1]).reshape(len(truth), -1).T])

    small = (cells @ truth > 0) & (cells @ truth < K)
    assert small.any()
    assert hidden[small].all()
    assert not hidden.all()
    for cell in cells[small]:
        fits = optimize.LinearConstraint(known, known @ truth, known @ truth)
        assert -optimize.milp(-cell, constraints=fits, integrality=1).fun > K - 0.5


def test_a_small_cell_at_one_site_costs_no_pooled_figure():
    table = np.full((2, 2, 3), 20)
    table[1, :, 0] = 1, 0
    withheld = withheld_counts([table], K)[1][0]
    assert not withheld[:, :3].any()
    assert withheld[:, 3:].sum() == 4


def test_a_variable_with_very_many_small_cells_is_not_divided_by_site():
    withheld = withheld_counts([np.ones((40, 2, 20), np.int64) + np.eye(40, dtype=np.int64)[:, :20][:, None]], K)[1][0]
    assert not withheld[:, :3].any()
    assert withheld[:, 3:].all()


def test_nothing_is_withheld_without_a_small_cell():
    crossed, (withheld,) = withheld_counts([np.array([[[5, 0], [9, 7]], [[0, 0], [0, 30]]])], K)
    assert not crossed.any()
    assert not withheld.any()


@pytest.mark.parametrize("seed", range(20))
def test_no_sum_of_shown_means_is_that_of_a_few_patients(seed):
    random = np.random.default_rng(seed)
    known = random.choice([0, 0, 1, 2, 12], (3, 4)) + 12 * np.eye(3, 4, dtype=int)
    shown = by_column(np.eye(known.size).reshape(-1, *known.shape)).T[~withheld_means(known, K)]
    assert len(shown) > 1
    patients = np.array(list(itertools.product((-1, 0, 1), repeat=len(shown)))) @ shown.astype(bool) != 0
    sizes = patients @ known.ravel()
    assert not ((sizes > 0) & (sizes < K)).any()


@pytest.mark.parametrize(
    ("counts", "expected"),
    [([9, 0, 5], [0, 0, 0]), ([2, 0, 30, 8], [1, 0, 0, 1]), ([3, 3, 8], [1, 1, 0]), ([1, 2, 40], [1, 1, 1])],
)
def test_small_groups_are_joined_by_the_smallest_others(counts, expected):
    assert withhold(np.array(counts), K).tolist() == expected
