"""Write a page about each diagnosed study."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.study import Cuff
from flwr_cardio.diagnosis.explain.explainer import Explainer
from flwr_cardio.diagnosis.prediction import Prediction
from flwr_cardio.diagnosis.reports import CaseWriter, check_replaceable, measure_cohort
from flwr_cardio.diagnosis.studies import Examined
from flwr_cardio.errors import OutputError, SettingsError
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.folder import Preprocessing
from flwr_cardio.parallel import map_on_all_cores
from flwr_cardio.physiology.circulation.parameters import PARAMETERS
from flwr_cardio.physiology.circulation.personalise import Vitals
from flwr_cardio.progress import log


class CaseReports:
    """Asks `predict` for a page about each study. The arguments are checked here, before any long work.

    Args:
        folder: Where to write `<id>.html` for each study.
        cohort: The site's own studies, among which similar patients are sought.
        options: How to read the `cohort`.
        show_ids: Whether a page may name its study and the similar patients.
        cuff: A single study's blood pressure, which gives it a pressure-volume loop.

    Raises:
        CardioError: The folder cannot be written, or the cohort or the pressure cannot be used.

    Examples:
        >>> predict(Path("new-patient"), Path("run/model"), reports=CaseReports(Path("reports")))
    """

    def __init__(
        self,
        folder: Path,
        *,
        cohort: Path | None = None,
        options: ReadingOptions | None = None,
        show_ids: bool = False,
        cuff: Cuff | None = None,
    ) -> None:
        self._folder, self._show_ids = folder.expanduser(), show_ids
        existing = next(place for place in (self._folder, *self._folder.absolute().parents) if os.path.lexists(place))
        if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
            raise OutputError(f"{existing} is not a folder that can be written to. Give another `--report`.")
        if cuff:
            # The study may yet supply the heart rate.
            Vitals.parse(cuff.pressure, cuff.heart_rate or PARAMETERS["heart_rate"].healthy)
        self._cuff, options = cuff, replace(options or ReadingOptions(), masks=None)
        self._cohort = (cohort, open_cohort(cohort, options)) if cohort else None

    def write(
        self,
        studies: Sequence[Examined],
        predictions: Sequence[Prediction],
        model: Preprocessing,
        classifier: Classifier | None = None,
    ) -> list[Path]:
        """Without the `classifier`, as through an inference service, the pages have no explanations."""
        if self._cuff and len(studies) > 1:
            raise SettingsError(
                f"`--pressure` is for one study, and there are {len(studies)}. Give each its own in the `--labels` "
                "sheet, under `pressure` and `heart_rate`."
            )
        if self._cuff:
            studies = [replace(study, case=replace(study.case, cuff=self._cuff)) for study in studies]
        check_replaceable(self._folder, studies)
        explainer = None
        if classifier is None:
            log.info("The reports have no explanations or similar patients, since those need the network's weights.")
        elif any(prediction.label and prediction.has_diagnosis for prediction in predictions):
            others = measure_cohort(*self._cohort, model, studies) if self._cohort else []
            explainer = Explainer(classifier, model.card, others)
        writer = CaseWriter(self._folder, model.card, explainer, self._show_ids)
        written = list(map_on_all_cores(writer, list(zip(studies, predictions, strict=True)), "Writing reports"))
        log.info("Case reports: %s", written[0] if len(written) == 1 else f"{len(written)} in {self._folder}")
        return written
