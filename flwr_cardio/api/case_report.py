"""Write a page about each diagnosed study."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flwr_cardio import __version__
from flwr_cardio.api.predict import Prediction
from flwr_cardio.data.cohort import Skipped, nothing_usable, open_cohort, warn_of_skipped
from flwr_cardio.data.cohort.labels import listing
from flwr_cardio.data.cohort.leaks import all_marks
from flwr_cardio.data.readers.contours import without_contours
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.store import Store
from flwr_cardio.data.study import Case, Cuff
from flwr_cardio.diagnosis.explain.explainer import Explainer
from flwr_cardio.diagnosis.explain.similar import Member
from flwr_cardio.errors import OutputError, SettingsError
from flwr_cardio.files import is_replaceable, write_atomically
from flwr_cardio.imaging.cache import Cache
from flwr_cardio.imaging.features import cycle_features
from flwr_cardio.imaging.preprocess import Measured, Preprocessor, Unoutlined
from flwr_cardio.imaging.quality.checks import marked
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.folder import ModelCard, Preprocessing
from flwr_cardio.models.networks import NETWORK_NAMES
from flwr_cardio.models.segmenters import segmenter_title
from flwr_cardio.parallel import map_on_all_cores
from flwr_cardio.physiology.circulation.parameters import PARAMETERS
from flwr_cardio.physiology.circulation.personalise import Vitals
from flwr_cardio.progress import log
from flwr_cardio.report.case.content import CaseReport, OutlinedHeart
from flwr_cardio.report.case.page import case_page, page_mark

Diagnosed = tuple[Measured | Unoutlined, Prediction]

UNTOLD = "There are doubts about this study's records. They may name the patient, so only `predict` itself lists them."


class CaseReports:
    """Pages named `folder/<id>.html`. They name no patient inside, unless `show_ids` is set.

    `cohort` holds the site's own studies, among which similar patients are sought; `options` says how to read them.
    `cuff` gives a single study its pressure-volume loop. These are checked here, before any long work.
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
        self._cohort_path, self._cuff = cohort, cuff
        self._cohort = open_cohort(cohort, replace(options or ReadingOptions(), masks=None)) if cohort else None

    def write(
        self,
        studies: Sequence[Measured | Unoutlined],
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
        files = {_page_path(self._folder, study): study.case for study in studies}
        if kept := [file.name for file, case in files.items() if not is_replaceable(file, page_mark(_origin(case)))]:
            raise OutputError(
                f"These files in {self._folder} are not case reports of the same studies: {listing(kept)}. Nothing "
                "was overwritten. Give another `--report`, or move them away."
            )
        explainer = None
        if classifier is None:
            log.info("The reports have no explanations or similar patients, since those need the network's weights.")
        elif any(prediction.has_diagnosis for prediction in predictions):
            explainer = Explainer(classifier, model.card, self._members(model, studies))
        writer = _Writer(self._folder, model.card, explainer, self._show_ids)
        written = list(map_on_all_cores(writer, list(zip(studies, predictions, strict=True)), "Writing reports"))
        log.info("Case reports: %s", written[0] if len(written) == 1 else f"{len(written)} in {self._folder}")
        return written

    def _members(self, model: Preprocessing, studies: Sequence[Measured | Unoutlined]) -> list[Member]:
        """Measured once, through the cache that training uses, unless they are among the `studies` themselves."""
        if self._cohort is None:
            return []
        at_hand = {study.case.source: study.curves for study in studies if isinstance(study, Measured)}
        found = [(case, at_hand.get(without_contours(case.source))) for case in self._cohort.cases]
        results = Preprocessor(model.segmenter, Cache.at()).measure_all([case for case, own in found if own is None])
        measured = [(case, curves) for case, curves in found if curves is not None]
        measured += [(result.case, result.curves) for result in results if isinstance(result, Measured)]
        skipped = [*self._cohort.skipped, *(result for result in results if isinstance(result, Skipped))]
        if not measured:
            raise nothing_usable(str(self._cohort_path), skipped)
        warn_of_skipped(skipped)
        marks, card = all_marks([case for case, _ in measured], Store.at(), "Reading the cohort"), model.card
        return [
            Member(case, curves, cycle_features(curves, card.banded(case), card.imaging.phases), own)
            for (case, curves), own in zip(measured, marks, strict=True)
        ]


@dataclass(frozen=True)
class _Writer:
    folder: Path
    card: ModelCard
    explainer: Explainer | None
    show_ids: bool

    def __call__(self, diagnosed: Diagnosed) -> Path:
        file, page = _page_path(self.folder, diagnosed[0]), case_page(self._report(*diagnosed))
        try:
            write_atomically(file, page.encode(errors="replace"))
        except OSError as error:
            raise OutputError(f"Cannot write to {self.folder} ({error.strerror}). Give another `--report`.") from error
        return file

    def _report(self, study: Measured | Unoutlined, prediction: Prediction) -> CaseReport:
        case, card, heart, explanations = study.case, self.card, None, None
        if isinstance(study, Measured):
            body = case.covariates.body_surface_m2
            function = marked(study.analysis.function(body), prediction.problems)
            heart = OutlinedHeart(*study.analysis.outlined(case.source.read()), study.curves, function, body)
            if self.explainer and prediction.label and prediction.has_diagnosis:
                explanations = self.explainer.explain(heart, card.banded(case), prediction.label, case.patient)
        told = [UNTOLD if text in case.warnings and not self.show_ids else text for text in prediction.warnings]
        return CaseReport(
            verdict=prediction,
            coverage=card.calibration.settings.coverage if card.calibration else None,
            heart=heart,
            explanations=explanations,
            model=_facts(card, corrected=bool(prediction.corrected_frames)),
            phantom_model=card.synthetic,
            corrected_frames=prediction.corrected_frames,
            warnings=list(dict.fromkeys(told)),
            identifier=case.id if self.show_ids else None,
            cuff=case.cuff,
            problems=prediction.problems,
            origin=_origin(case),
        )


def _facts(card: ModelCard, *, corrected: bool) -> dict[str, str]:
    segmenter = segmenter_title(card.segmenter)
    return {
        "Model": NETWORK_NAMES.get(card.model, card.model),
        "Contours": f"{segmenter}, corrected" if corrected and card.segmenter != "contours" else segmenter,
        "Calibrated on": f"{card.calibration.patients if card.calibration else 'no'} patients",
        "Software": f"flwr-cardio {__version__}",
    }


def _page_path(folder: Path, study: Measured | Unoutlined) -> Path:
    return folder / f"{study.case.id}.html"


def _origin(case: Case) -> str:
    """The same after the contours are corrected."""
    return without_contours(case.source).fingerprint()
