"""Which cells of Table 1 to withhold, so that no small count follows from those that are shown.

For each small cell, an integer program finds the cheapest other cohort in which that cell is k, and which has the same
patients in every class and at every site. All cells in which the two differ are withheld. The table that is written
then fits both cohorts, so no sum or difference of its cells, within a table or across the two, can tell them apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import networkx
import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

from flwr_cardio.evaluation.small_cells import Flags, is_small, withhold

Counts = NDArray[np.int64]

# What it costs to withhold a cell of the column for all patients, of a class, and of a site.
COSTS = (100, 10, 1)
# The work grows with a variable's counts times its small cells. This much takes a few seconds.
MOST_WORK = 200_000


def withheld_counts(tables: Sequence[Counts], k: int) -> tuple[Flags, list[Flags]]:
    """Each table is one variable's (level, class, site), and no class or site has fewer than k patients.

    Returns flags for the (class, site) counts, and for each variable (level, column) ones. The columns are all
    patients, each class, and each site.
    """
    patients = tables[0].sum(axis=0)
    shifts = list(_shifts_between_sites(patients, k))
    # Variables that are missing for the same patients must be withheld alike. They are also worked out only once.
    distinct = {(table.shape, table.tobytes()): table for table in tables}
    flags = {key: _Variable(table, k).withheld(shifts) for key, table in distinct.items()}
    return np.any([np.zeros_like(patients), *shifts], axis=0), [flags[own.shape, own.tobytes()] for own in tables]


def withheld_means(known: Counts, k: int) -> Flags:
    """For each column, given how many values a variable has in each (class, site).

    Means times counts are sums. Those of some classes less those of some sites give the sum over the patients who are
    in one and not the other, who form a cut through the graph that joins classes to sites. No cut may be small.
    """
    classes, sites = withhold(known.sum(axis=1), k), withhold(known.sum(axis=0), k)
    sizes = known.sum(axis=0)
    for site in np.argsort(sizes, kind="stable"):
        if not sites[site] and sizes[site] and _has_small_cut(known, classes, sites, k):
            sites[site] = True
    return np.concatenate([[is_small(known.sum(), k)], classes, sites])


def by_column(table: NDArray[np.number]) -> NDArray[np.number]:
    """From (..., class, site) to (..., column)."""
    return np.concatenate([table.sum(axis=(-2, -1))[..., None], table.sum(axis=-1), table.sum(axis=-2)], axis=-1)


def _has_small_cut(known: Counts, classes: Flags, sites: Flags, k: int) -> bool:
    """Withheld classes are one node, since only their sum is known, and so are withheld sites."""
    graph = networkx.Graph()
    for class_, site in np.argwhere(known).tolist():
        ends = ("class", None if classes[class_] else class_), ("site", None if sites[site] else site)
        graph.add_edge(*ends, weight=known[class_, site] + graph.get_edge_data(*ends, {"weight": 0})["weight"])
    return any(networkx.stoer_wagner(graph.subgraph(own))[0] < k for own in networkx.connected_components(graph))


def _shifts_between_sites(patients: Counts, k: int) -> list[Counts]:
    """Changes to the (class, site) counts that keep all totals, and that between them raise each small one to k."""
    classes, sites = patients.shape
    totals = sparse.vstack([_sums(patients.shape, keep) for keep in ((0,), (1,))])
    program = _Program(patients.ravel(), sparse.eye_array(classes * sites), totals, np.ones(classes * sites))
    return [change.reshape(patients.shape) for change in program.protect(k)]


@dataclass(frozen=True, eq=False)
class _Variable:
    table: Counts
    k: int

    def withheld(self, shifts: Sequence[Counts]) -> Flags:
        levels, classes, sites = self.table.shape
        if classes * sites > 1 and self.table.size * is_small(by_column(self.table), self.k).sum() > MOST_WORK:
            return self._withheld_coarsely()
        parts = [_sums(self.table.shape, keep) for keep in ((0,), (0, 1), (0, 2))]
        costs = np.repeat(COSTS, [part.shape[0] for part in parts])
        program = _Program(self.table.ravel(), sparse.vstack(parts), _sums(self.table.shape, (1, 2)), costs)
        program.protect(self.k)
        # A scanner that only one site has would otherwise show how that site's patients fall into classes.
        if np.count_nonzero(self.table.any(axis=(1, 2))) > 1:
            for shift in shifts:
                program.change(shift.ravel())
        overall, by_class, by_site = np.split(program.withheld, [levels, levels * (1 + classes)])
        return np.column_stack([overall, by_class.reshape(levels, classes), by_site.reshape(levels, sites)])

    def _withheld_coarsely(self) -> Flags:
        """Every site's cells, or if there is one site, every class's."""
        levels, classes, sites = self.table.shape
        coarse = self.table.sum(axis=2 if sites > 1 else 1, keepdims=True)
        rest = _Variable(coarse, self.k).withheld([])[:, : 1 + classes * (sites > 1)]
        return np.hstack([rest, np.ones((levels, 1 + classes + sites - rest.shape[1]), bool)])


class _Program:
    """`cells` and `totals` are matrices that sum the `counts`. Cells may be withheld, and totals are always shown."""

    def __init__(
        self, counts: Counts, cells: sparse.sparray, totals: sparse.sparray, costs: NDArray[np.number]
    ) -> None:
        self._counts, self._cells, self._totals = counts, sparse.csr_array(cells), totals
        self._values = np.rint(self._cells @ counts).astype(np.int64)
        # Among equals, the smaller cell goes.
        self._costs = costs * (1 + self._values / (2 * self._values.max()))
        self.withheld = np.zeros(len(costs), bool)

    def protect(self, k: int) -> list[Counts]:
        self.withheld |= is_small(self._values, k)
        changes, unprotected = [], self.withheld.copy()
        for cell in np.flatnonzero(unprotected).tolist():
            if unprotected[cell]:
                changes.append(self.change(0, cell, k - self._values[cell]))
                unprotected &= self._values + self._cells @ changes[-1] < k
        return changes

    def change(self, of_totals: Counts | int, cell: int = 0, rise: int = 0) -> Counts:
        """Withholds the cells of the cheapest change to the counts by which the totals and one cell change as given."""
        counts, cells = len(self._counts), len(self._values)
        # The unknowns are each count's change, and then each cell's rise and fall.
        least = np.concatenate([-self._counts, np.zeros(2 * cells)])
        most = np.full(len(least), np.inf)
        if rise:
            least[counts + cell], most[counts + cells + cell] = rise, 0
        costs = np.where(self.withheld, 0, self._costs)
        wanted = np.concatenate([np.zeros(cells), np.broadcast_to(of_totals, self._totals.shape[0])])
        solve = partial(
            optimize.milp,
            np.concatenate([np.zeros(counts), costs, costs]),
            constraints=optimize.LinearConstraint(self._equations, wanted, wanted),
            bounds=optimize.Bounds(least, most),
        )
        # Without the demand for whole patients it is many times quicker, and nearly always meets that all the same.
        found = solve(options={"presolve": False}).x[:counts]
        if not np.allclose(found, np.rint(found)):
            found = solve(integrality=np.arange(len(least)) < counts, options={"mip_rel_gap": 0.2}).x[:counts]
        change: Counts = np.rint(found).astype(np.int64)
        self.withheld |= self._cells @ change != 0
        return change

    @cached_property
    def _equations(self) -> sparse.sparray:
        each = sparse.eye_array(len(self._values))
        return sparse.block_array([[self._cells, -each, each], [self._totals, None, None]], format="csc")


def _sums(shape: Sequence[int], keep: Sequence[int]) -> sparse.sparray:
    """The matrix that sums a flattened array over all axes but these."""
    kept = [shape[axis] for axis in keep]
    places = np.ravel_multi_index(tuple(np.indices(shape)[list(keep)]), kept).ravel()
    return sparse.coo_array((np.ones(len(places)), (places, np.arange(len(places)))))
