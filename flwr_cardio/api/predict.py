"""Diagnose studies with a trained model."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.results import Results
from flwr_cardio.inference.options import Server
from flwr_cardio.tasks.registry import predictor_of

if TYPE_CHECKING:
    from flwr_cardio.api.case_report import CaseReports


def predict(
    path: Path,
    model: Path,
    options: ReadingOptions | None = None,
    reports: "CaseReports | None" = None,
    *,
    server: Server | None = None,
) -> Results[Any]:
    """Diagnose each study, and measure its heart.

    Labels play no part. Nor do masks outside `options.masks`, unless the model's segmenter is `contours`.

    Args:
        path: A study, or a folder of studies.
        model: The model folder that a training run wrote. With a `server`, it may be what `export` wrote.
        options: How to read the studies, and any corrected contours.
        reports: Where and how to write a page about each study.
        server: An inference service, which then applies the network to encrypted inputs.

    Returns:
        A `Prediction` for each readable study, or what the model's task gives in its place. The list's `lost` names
        the input that could not be used.

    Raises:
        CardioError: No study can be read, or the model or the service cannot be used.

    Examples:
        >>> for prediction in predict(Path("new-patients"), Path("run/model")):
        ...     print(prediction.id, prediction.label, prediction.decision)
    """
    return predictor_of(model)(path, model, options, reports, server=server)
