"""The `forecast` command."""

from typing import Annotated

import typer

from flwr_cardio.cli.options import AsJson
from flwr_cardio.cli.output import print_json, print_table
from flwr_cardio.progress import log
from flwr_cardio.settings import DEFAULT_SITES

EPSILONS = (0.5, 1.0, 2.0, 4.0, 8.0)
HEADINGS = ("Epsilon", "Accuracy, your own classes", "Set size", "Accuracy, the phantom's classes", "Set size")
CAVEAT = (
    "These are synthetic patients of five equally common classes, so chance is 0.20. Eight runs in ten lie in the "
    "range. At a set size of 5, every study is referred. Classes that differ less in the heart's size and motion "
    "will score lower."
)


def forecast(
    patients: Annotated[int, typer.Option(help="At all sites together.")],
    epsilon: Annotated[list[float] | None, typer.Option(help="Repeat it to compare. Default: 0.5 to 8.")] = None,
    sites: Annotated[int, typer.Option(help="Hospitals.")] = DEFAULT_SITES,
    colluders: Annotated[int, typer.Option(help="As `dp.colluders`.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Say what accuracy to expect under differential privacy, before spending any budget."""
    from flwr_cardio.api.simulate.forecast import forecast

    results = [forecast(patients, each, sites=sites, colluders=colluders) for each in epsilon or EPSILONS]
    if as_json:
        print_json(results)
        return
    rows = [[f"{result.epsilon:g}"] for result in results]
    for row, result in zip(rows, results, strict=True):
        for own in (result.own_classes, result.named_classes):
            row += [f"{own.accuracy:.2f} ({own.low:.2f} to {own.high:.2f})", f"{own.set_size:.1f}"]
    print_table(HEADINGS, rows)
    log.info(CAVEAT)
