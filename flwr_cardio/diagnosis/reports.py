"""From diagnosed studies to their case reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flwr_cardio import __version__
from flwr_cardio.data.cohort import Cohort, Skipped, nothing_usable, warn_of_skipped
from flwr_cardio.data.cohort.leaks import all_marks
from flwr_cardio.data.readers.contours import without_contours
from flwr_cardio.data.store import Store
from flwr_cardio.data.study import Case
from flwr_cardio.diagnosis.explain.explainer import Explainer
from flwr_cardio.diagnosis.explain.similar import CohortStudy
from flwr_cardio.diagnosis.prediction import Prediction
from flwr_cardio.diagnosis.studies import Examined
from flwr_cardio.errors import OutputError, listing, writing
from flwr_cardio.files import is_replaceable, write_atomically
from flwr_cardio.imaging.cache import Cache
from flwr_cardio.imaging.features import cycle_features
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.preprocess import Measured, Preprocessor
from flwr_cardio.models.folder import ModelCard, Preprocessing
from flwr_cardio.models.networks import NETWORK_NAMES
from flwr_cardio.models.segmenters import segmenter_title
from flwr_cardio.report.case.content import CaseReport
from flwr_cardio.report.case.page import case_page, page_mark

Diagnosed = tuple[Examined, Prediction]

UNTOLD = "There are doubts about this study's records. They may name the patient, so only `predict` itself lists them."


def check_replaceable(folder: Path, studies: Sequence[Examined]) -> None:
    files = {_page_path(folder, study): study.case for study in studies}
    if kept := [file.name for file, case in files.items() if not is_replaceable(file, page_mark(_origin(case)))]:
        raise OutputError(
            f"These files in {folder} are not case reports of the same studies: {listing(kept)}. Nothing "
            "was overwritten. Give another `--report`, or move them away."
        )


def measure_cohort(path: Path, cohort: Cohort, model: Preprocessing, studies: Sequence[Examined]) -> list[CohortStudy]:
    """Measured once, through the cache that training uses, unless they are among the `studies` themselves."""
    at_hand = {study.case.source: study.curves for study in studies if isinstance(study, Measured)}
    found = [(case, at_hand.get(without_contours(case.source))) for case in cohort.cases]
    results = Preprocessor(model.segmenter, Cache.at()).measure_all([case for case, own in found if own is None])
    measured = [(case, curves) for case, curves in found if curves is not None]
    measured += [(result.case, result.curves) for result in results if isinstance(result, Measured)]
    skipped = [*cohort.skipped, *(result for result in results if isinstance(result, Skipped))]
    if not measured:
        raise nothing_usable(path, skipped)
    warn_of_skipped(skipped)
    marks, card = all_marks([case for case, _ in measured], Store.at(), "Reading the cohort"), model.card
    return [
        CohortStudy(case, curves, cycle_features(curves, card.banded(case), card.imaging.phases), own)
        for (case, curves), own in zip(measured, marks, strict=True)
    ]


@dataclass(frozen=True)
class CaseWriter:
    folder: Path
    card: ModelCard
    explainer: Explainer | None
    show_ids: bool

    def __call__(self, diagnosed: Diagnosed) -> Path:
        file, page = _page_path(self.folder, diagnosed[0]), case_page(self._report(*diagnosed))
        with writing(self.folder, "--report"):
            write_atomically(file, page.encode(errors="replace"))
        return file

    def _report(self, study: Examined, prediction: Prediction) -> CaseReport:
        case, card, heart, explanations = study.case, self.card, None, None
        if isinstance(study, Measured):
            heart = OutlinedHeart.of(study)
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
            patient=case.covariates,
            outcome=card.outcome,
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


def _page_path(folder: Path, study: Examined) -> Path:
    return folder / f"{study.case.id}.html"


def _origin(case: Case) -> str:
    """The same after the contours are corrected."""
    return without_contours(case.source).fingerprint()
