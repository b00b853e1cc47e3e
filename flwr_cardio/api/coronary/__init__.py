"""Assess a coronary artery, and train a surrogate for that."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from flwr_cardio.anonymisation.output import write_report
from flwr_cardio.errors import SettingsError
from flwr_cardio.inference.options import Server
from flwr_cardio.physiology.vessels.artery import CORONARY
from flwr_cardio.physiology.vessels.coronary import Conditions
from flwr_cardio.physiology.vessels.ffr import CoronaryResult, assess_artery
from flwr_cardio.physiology.vessels.limits import ANATOMIES, check_range
from flwr_cardio.physiology.vessels.profile import read_profile
from flwr_cardio.runtime.synthetic_table import SyntheticTable

if TYPE_CHECKING:
    from flwr_cardio.api.simulate import SimulationResult


def coronary(
    path: Path,
    conditions: Conditions | None = None,
    *,
    branches: bool = True,
    unit: str | None = None,
    model: Path | None = None,
    server: Server | None = None,
    report: Path | None = None,
    overwrite: bool = False,
) -> CoronaryResult:
    """Compute FFR, iFR and the hybrid decision for a coronary artery. Checked against physics only.

    Args:
        path: A CSV or Excel file of the artery's radius along its length.
        conditions: The aortic pressure, the flow, and the errors that are assumed.
        branches: Whether side branches take flow as the artery tapers.
        unit: For headings that name none.
        model: A surrogate, which answers for an artery like those it was trained on. The physics answers for others.
        server: An inference service, which then applies the `model` to encrypted inputs.
        report: Where to write a page of pressure along the vessel.
        overwrite: Whether that may replace another file.

    Returns:
        Both indices, FFR's interval, the decision, and each lesion's share of the drop.

    Raises:
        CardioError: The profile is not that of a coronary artery, or the model or the page cannot be used.

    Examples:
        >>> coronary(Path("lad.csv")).ffr
    """
    if server and model is None:
        raise SettingsError("`--server` needs `--model`: the surrogate that it serves, or its export.")
    rows, surrogate = read_profile(path.expanduser(), CORONARY, unit), None
    if model is not None:
        from flwr_cardio.api.coronary.surrogate import ask_surrogate

        surrogate = partial(ask_surrogate, model=model, server=server)
    result = assess_artery(rows, conditions or Conditions(), surrogate, branches=branches)
    if report is not None:
        from flwr_cardio.report.vessels import coronary_page

        write_report(report, coronary_page(path.name, result, result.along), overwrite=overwrite)
    return result


def coronary_surrogate(out: Path, overrides: Sequence[str] = (), *, anatomies: int = ANATOMIES) -> "SimulationResult":
    """Train a surrogate for FFR and iFR on synthetic arteries, across simulated hospitals under encryption.

    Args:
        out: Where to write the synthetic table, the model and the report.
        overrides: Settings as on the command line of `simulate`, such as "rounds=20".
        anatomies: How many to simulate.

    Returns:
        The run's folder and metrics, as from `simulate`.

    Raises:
        CardioError: A setting is wrong, or `out` cannot be written.

    Examples:
        >>> coronary_surrogate(Path("surrogate"), ["sites=3"]).metrics["targets"]
    """
    from flwr_cardio.api.simulate import simulate
    from flwr_cardio.physiology.vessels.anatomies import schema_of, synthetic_rows

    check_range("number of anatomies", anatomies, 200, 1_000_000, "arteries")
    table = SyntheticTable(out, "anatomies")
    settings = table.settings("surrogate", overrides)
    rows = synthetic_rows(anatomies, seed=0)
    table.write(rows.to_csv(index=False), schema_of(rows))
    return simulate(settings)
