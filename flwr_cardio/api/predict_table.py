"""Predict for the rows of a table."""

from collections.abc import Sequence
from pathlib import Path

from flwr_cardio.inference.options import Server
from flwr_cardio.tasks.table.prediction import RowEstimate, RowPrediction, predict_rows


def predict_table(path: Path, model: Path, server: Server | None = None) -> Sequence[RowPrediction | RowEstimate]:
    """Predict the class or the numbers of each row. Its label plays no part.

    Args:
        path: A CSV or Excel file with the model's columns.
        model: The folder of a model that `task=table` trained. With a `server`, it may be what `export` wrote.
        server: An inference service, which then applies the model's layers to encrypted rows.

    Returns:
        An answer for each row, in the file's order, which says whether the row is referred.

    Raises:
        CardioError: The table lacks a column, or the model or the service cannot be used.

    Examples:
        >>> [row.label for row in predict_table(Path("new.csv"), Path("run/model"))]
    """
    return predict_rows(path, model, server=server)
