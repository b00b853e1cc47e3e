"""Score a finished model on labelled patients."""

import json
from pathlib import Path

from flwr_cardio.api.simulate import SimulationResult
from flwr_cardio.data.cohort import Cohort, warn_of_cohort, warn_of_skipped
from flwr_cardio.errors import OutputError
from flwr_cardio.federation.output import new_results
from flwr_cardio.files import prepare_output, write_files
from flwr_cardio.models.files import CARD_NAME, model_folder
from flwr_cardio.report.study.results import METRICS_NAME, PREDICTIONS_NAME, write_metrics
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.evaluate.statistic import Evaluation, predictions_csv
from flwr_cardio.tasks.registry import deal_cohort
from flwr_cardio.training.task import Setup


def evaluate(
    path: Path,
    model: Path,
    out: Path,
    *,
    labels: Path | None = None,
    masks: Path | None = None,
    label_map: str = "",
    spacing: str = "",
    site: str = "",
    include_trained: bool = False,
) -> SimulationResult:
    """Score a model, overall and by sex, age band, site and decision, with 95% intervals.

    Every study or row gets a line in `predictions.csv`. One is not scored if it cannot be used, if the model does not
    know its class, or if the model was trained on its patient.

    Args:
        path: A folder of labelled studies; or for a table's model, a table or a folder with one for each hospital.
        model: The model folder that a training run wrote.
        out: A folder for `report.html`, `metrics.json`, `predictions.csv`, `tables` and `figures`.
        labels: A sheet of labels and covariates.
        masks: A folder of reference contours, for Dice and Bland-Altman agreement. Those beside the studies serve too.
        label_map: The masks' values, such as `lv:1,myocardium:2,rv:3`.
        spacing: For files that state none: row, column and slice mm, such as `1.4x1.4x8`.
        site: The column that names each patient's hospital, or `folders` if each has a folder.
        include_trained: Also score the patients whom the model was trained on, which flatters it.

    Returns:
        The folder, and the content of its `metrics.json`.

    Raises:
        CardioError: The model cannot be used, nothing can be scored, or `out` cannot be written.

    Examples:
        >>> metrics = evaluate(Path("other-hospital"), Path("run/model"), Path("external")).metrics
        >>> print(metrics["auc"], metrics["intervals"]["auc"])
    """
    given = {"data.path": path, "data.labels": labels, "data.masks": masks, "data.label_map": label_map}
    given |= {"data.spacing": spacing, "data.site": site, "init": model_folder(model), "out": out}
    settings = (
        Settings(task="evaluate").replace({key: str(value or "") for key, value in given.items()}).with_absolute_paths()
    )
    out = Path(settings.out)
    if (out / CARD_NAME).exists() or (out / "model").exists():
        raise OutputError(f"{out} holds a model or a training run. Give `--out` a folder of its own.")
    prepare_output(out, "--out")
    cohorts = deal_cohort(settings, 0)
    warn_of_cohort(Cohort([case for data in cohorts for case in data.cases], warnings=cohorts[0].warnings))
    evaluation = Evaluation(Setup(settings, (), schema=cohorts[0].schema), include_trained=include_trained)
    tested = {data.name: evaluation.test(data) for data in cohorts}
    with new_results(out) as folder:
        metrics = evaluation.write_own(tested, folder, cohorts[0].unit, {"Data": Path(settings.data.path).name})
        write_metrics(folder, metrics)
        write_files(folder, {PREDICTIONS_NAME: predictions_csv(tested)})
    warn_of_skipped([item for own in tested.values() for item in (*own.unanswered, *own.unscored.values())])
    return SimulationResult(out, json.loads((out / METRICS_NAME).read_bytes()))
