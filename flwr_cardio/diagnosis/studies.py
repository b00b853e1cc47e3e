"""From a folder to its measured studies."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from flwr_cardio.data.cohort import Cohort, Skipped, nothing_usable, warn_of_cohort, warn_of_skipped
from flwr_cardio.data.cohort.labelled import open_for_model
from flwr_cardio.data.readers.contours import without_contours
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.results import Results
from flwr_cardio.data.tables.schema import Schema
from flwr_cardio.errors import DataError, SettingsError
from flwr_cardio.imaging.preprocess import Measured, Preprocessor, Unoutlined
from flwr_cardio.imaging.segmenters import OwnContours, Segmenter
from flwr_cardio.models.folder import Preprocessing
from flwr_cardio.models.segmenters import DEFAULT, build_segmenter
from flwr_cardio.settings import ImagingSettings

Examined = Measured | Unoutlined
Used = TypeVar("Used", bound=Examined)


def examine_studies(
    path: Path, segmenter: Segmenter, options: ReadingOptions | None, sheet: Schema | None = None
) -> Results[Examined]:
    """Masks outside `options.masks` play no part, unless the segmenter is `contours`. `sheet` is a model's."""
    cohort = open_for_model(path, options, sheet)
    # Each result repeats its case's warnings, so those are shown with it.
    warn_of_cohort(replace(cohort, cases=()))
    cases, corrects = cohort.cases, bool(options and options.masks)
    if not corrects and not isinstance(segmenter, OwnContours):
        cases = [replace(case, source=without_contours(case.source)) for case in cases]
    results = Preprocessor(segmenter, corrects=corrects).measure_all(cases)
    studies = account_for(path, cohort, results, [result for result in results if isinstance(result, Examined)])
    if options and corrects and not any(study.contoured for study in studies):
        raise DataError(
            f"No contours in {options.masks} fit these studies. Name each file as `segment` does, and check that it "
            "is not empty."
        )
    return studies


def account_for(path: Path, cohort: Cohort, results: Sequence[Measured | Skipped], used: list[Used]) -> Results[Used]:
    """Those of the `results` that are `used`, with all that was lost on the way, of which the user is warned."""
    ids = {study.case.id for study in used}
    skipped = [*cohort.skipped, *(own for own in results if isinstance(own, Skipped) and own.path not in ids)]
    if not used:
        raise nothing_usable(path, skipped)
    warn_of_skipped(skipped)
    return Results(used, [*skipped, *(Skipped(study.case.id, loss) for study in used for loss in study.lost)])


def choose_segmenter(model: Path | None, name: str) -> Segmenter:
    if model and name:
        raise SettingsError("A model brings its own segmenter. Give either `--model` or `--segmenter`.")
    if name == "unet":
        raise SettingsError("`unet` is fine-tuned in a training run. Give that run's model as `--model`.")
    return Preprocessing.load(model).segmenter if model else build_segmenter(name or DEFAULT, ImagingSettings())
