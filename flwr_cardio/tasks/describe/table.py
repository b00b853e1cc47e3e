"""From the sums to the cells of Table 1."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.errors import TooFewPatientsError
from flwr_cardio.evaluation.intervals import deviation
from flwr_cardio.evaluation.predictions import Totals
from flwr_cardio.evaluation.small_cells import Flags, is_small, withhold
from flwr_cardio.report.study.table1 import WITHHELD, Cell, Characteristic, TableOne
from flwr_cardio.tasks.describe.sums import MOMENT_SCALE, PATIENTS, Variable
from flwr_cardio.tasks.describe.suppression import by_column, withheld_counts, withheld_means

EVERYONE = "All"
QUANTILES = {"median": 0.5, "q1": 0.25, "q3": 0.75}
SUMMARIES = ("mean", "sd", *QUANTILES)
# Under DP a mean needs this many times the noise in patients. Its own noise is then 7% of the range at most.
PATIENTS_PER_NOISE = 10


def exact_tables(
    variables: Sequence[Variable], classes: Sequence[str], by_site: Mapping[str, Totals], k: int
) -> tuple[TableOne, TableOne]:
    """The table by class and that by site. With pooled totals alone, `by_site` has one entry."""
    patients = np.stack([totals[PATIENTS] for totals in by_site.values()], axis=1)
    if patients.sum() < max(k, 1):
        raise TooFewPatientsError(
            f"Table 1 needs at least {max(k, 1)} usable patients. Add some, or lower `anonymity.k`."
        )
    class_names, merge_classes = _columns(classes, patients.sum(axis=1), k)
    site_names, merge_sites = _columns(list(by_site), patients.sum(axis=0), k)

    def merged(name: str) -> NDArray[np.float64]:
        """(cell, class, site)"""
        parts = np.stack([totals[name].reshape(len(classes), -1).T for totals in by_site.values()], axis=2)
        return np.asarray(merge_classes @ parts @ merge_sites.T)

    counts = [merged(f"{n}/counts").round().astype(np.int64) for n in range(len(variables))]
    crossed = counts[0].sum(axis=0)
    sizes = by_column(crossed)
    withheld_crossed, withheld = withheld_counts(counts, k)
    known = {own.name: by_column(table[:-1].sum(axis=0)) for own, table in zip(variables, counts, strict=True)}
    rows: list[Characteristic] = []
    for n, variable in enumerate(variables):
        # Those who have a height and no body mass index are a count too.
        if any(is_small(known[other] - known[variable.name], k).any() for other in variable.within):
            withheld[n] = np.ones_like(withheld[n])
        summaries: list[Cell] = []
        if not variable.levels:
            sums = known[variable.name], by_column(merged(f"{n}/moments")).T, by_column(merged(f"{n}/histogram")).T
            blurred = withheld[n][0] | withheld[n][1]
            # Which figures are shown must not tell how many of a few values are missing.
            assured = np.where(blurred, np.minimum(sums[0], sizes - k), sums[0])
            no_mean = withheld_means(counts[n][0], k) | (blurred & (assured < k))
            columns = zip(*sums, assured, no_mean, blurred, strict=True)
            summaries = [_exact_summary(variable, k, *column) for column in columns]
        rows += _characteristics(variable, by_column(counts[n]), withheld[n], sizes, summaries)

    whole = TableOne([EVERYONE, *class_names, *site_names], sizes.tolist(), rows)
    of_sites = [0, *range(1 + len(class_names), len(sizes))]
    site_table = whole.only(of_sites)
    if len(class_names) > 1:
        margins = np.column_stack([crossed.sum(axis=1), crossed]), np.pad(withheld_crossed, ((0, 0), (1, 0)))
        outcome = _level_rows(Variable("Outcome", "Class", class_names), *margins, sizes[of_sites])
        site_table = TableOne(site_table.columns, site_table.patients, [*outcome, *site_table.rows])
    return whole.only(range(1 + len(class_names) if len(classes) > 1 else 1)), site_table


def noisy_table(
    variables: Sequence[Variable], classes: Sequence[str], totals: Totals, noise: float, k: int
) -> TableOne:
    """`noise` is the deviation on each sum. It already hides every patient, so no count is withheld for another."""

    def columns(name: str) -> NDArray[np.float64]:
        """(column, cell)"""
        by_class = totals[name].reshape(len(classes), -1)
        return np.vstack([by_class.sum(axis=0), by_class]) if len(classes) > 1 else by_class

    noises = noise * np.sqrt([len(classes), *[1] * len(classes)] if len(classes) > 1 else [1])
    sizes = columns(PATIENTS)[:, 0].round().clip(min=0).astype(np.int64)
    rows: list[Characteristic] = []
    for n, variable in enumerate(variables):
        counts = columns(f"{n}/counts").round().clip(min=0).astype(np.int64)
        summaries: list[Cell] = []
        if not variable.levels:
            sums = zip(counts[:, 0], columns(f"{n}/moments"), columns(f"{n}/histogram"), noises, strict=True)
            summaries = [_noisy_summary(variable, k, *column) for column in sums]
        rows += _characteristics(variable, counts.T, is_small(counts.T, k), sizes, summaries)
    patients = [WITHHELD if is_small(size, k) else size for size in sizes.tolist()]
    return TableOne([EVERYONE, *classes][: len(sizes)], patients, rows)


def _columns(names: Sequence[str], sizes: NDArray[Any], k: int) -> tuple[list[str], NDArray[np.float64]]:
    """Groups that are too small are merged with the next smallest. Returns the names, and the matrix that merges."""
    small = withhold(sizes.round(), k)
    members = [*np.eye(len(names), dtype=bool)[~small & (sizes > 0)], *[small] * bool(small.any())]
    return [" + ".join(compress(names, own)) for own in members], np.array(members, float)


def _characteristics(
    variable: Variable, counts: NDArray[Any], withheld: Flags, sizes: NDArray[Any], summaries: Sequence[Cell]
) -> Iterator[Characteristic]:
    """`counts` and `withheld` are (level, column), and the last level is "missing"."""
    cells = [
        [WITHHELD if gone else count for count, gone in zip(*own, strict=True)]
        for own in zip(counts.tolist(), withheld, strict=True)
    ]
    if variable.levels:
        yield from _level_rows(variable, counts[:-1], withheld[:-1], sizes)
        yield Characteristic(variable.section, variable.name, "", [{"missing": own} for own in cells[-1]])
    else:
        columns = [
            {"n": n, **own, "missing": missing} for n, own, missing in zip(cells[0], summaries, cells[1], strict=True)
        ]
        yield Characteristic(variable.section, variable.name, "", columns)


def _level_rows(
    variable: Variable, counts: NDArray[Any], withheld: Flags, sizes: NDArray[Any]
) -> Iterator[Characteristic]:
    for level, own, flags in zip(variable.levels, counts.tolist(), withheld, strict=True):
        cells: list[Cell] = [
            dict.fromkeys(("n", "percent"), WITHHELD) if gone else {"n": n, "percent": min(100 * n / max(size, 1), 100)}
            for n, gone, size in zip(own, flags, sizes.tolist(), strict=True)
        ]
        yield Characteristic(variable.section, variable.name, level, cells)


def _exact_summary(
    variable: Variable,
    k: int,
    count: int,
    moments: NDArray[Any],
    histogram: NDArray[Any],
    assured: int,
    withheld: bool,
    blurred: bool,
) -> Cell:
    """If the count is withheld, the rest is `blurred`: the last digits of a mean would show its divisor.

    The quantiles that are shown are those that `assured` patients allow.
    """
    if withheld or not count:
        return dict.fromkeys(SUMMARIES, WITHHELD if withheld else None)
    total, squares = moments / MOMENT_SCALE
    mean = variable.middle + variable.half_range * total / count
    spread = variable.half_range * deviation(count, total, squares) if count > 1 else None
    if blurred and spread:
        digits = -math.ceil(math.log10(spread / count))
        mean, spread = round(mean, digits), round(spread, digits)
    bins, ranks, quantiles = variable.bins(private=False), histogram.round().cumsum(), {}
    for name, share in QUANTILES.items():
        # Between the two nearest values, as NumPy and pandas have it.
        place = share * (count - 1)
        nearest = ranks.searchsorted([math.floor(place), math.ceil(place)], side="right")
        in_range = nearest[0] > 0 and nearest[1] < len(bins) - 1
        value = float(np.interp(place % 1, (0, 1), bins[nearest])) if in_range else None
        # A quantile counts the patients beyond it.
        quantiles[name] = WITHHELD if k > 1 and min(share, 1 - share) * assured < k else value
    return {"mean": float(mean), "sd": spread, **quantiles}


def _noisy_summary(
    variable: Variable, k: int, count: int, moments: NDArray[Any], histogram: NDArray[Any], noise: float
) -> Cell:
    if count < max(PATIENTS_PER_NOISE * noise, 2 * k, 2):
        return dict.fromkeys((*SUMMARIES, "noise of mean"), None)
    mean, square = (moments / MOMENT_SCALE / count).clip(-1, 1)
    below = np.append(0, histogram.clip(min=0).cumsum())
    edges = np.linspace(*variable.range, len(below))
    return {
        "mean": float(variable.middle + variable.half_range * mean),
        "sd": variable.half_range * math.sqrt(square - mean**2) if square > mean**2 else None,
        **{name: float(np.interp(share * below[-1], below, edges)) for name, share in QUANTILES.items()},
        "noise of mean": variable.half_range * noise * math.hypot(1 / MOMENT_SCALE, mean) / count,
    }
