"""Outline the heart in every frame."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from flwr_cardio.api.results import Results
from flwr_cardio.data.cohort import (
    Skipped,
    nothing_usable,
    open_cohort,
    warn_of_cohort,
    warn_of_skipped,
    warn_of_studies,
)
from flwr_cardio.data.cohort.labels import listing
from flwr_cardio.data.readers.contours import without_contours
from flwr_cardio.data.readers.nifti import is_untouched_mask, write_masks
from flwr_cardio.data.readers.options import ReadingOptions
from flwr_cardio.data.study import Case
from flwr_cardio.errors import OutputError, SettingsError
from flwr_cardio.imaging.preprocess import Measured, Preprocessor
from flwr_cardio.imaging.segmenters import DRAWS_NOTHING, OwnContours, Segmenter
from flwr_cardio.models.folder import Preprocessing
from flwr_cardio.models.segmenters import DEFAULT, build_segmenter
from flwr_cardio.parallel import map_on_all_cores
from flwr_cardio.settings import ImagingSettings


def segment(
    path: Path, out: Path, model: Path | None = None, options: ReadingOptions | None = None, *, segmenter: str = ""
) -> Results[Path]:
    """Write `out/<id>.nii.gz` for each usable study under `path`: 1 RV, 2 myocardium, 3 LV cavity.

    The built-in segmenter draws them, unless a `model` or the name of another `segmenter` is given.
    """
    preprocessor = Preprocessor(_choose_segmenter(model, segmenter))
    cohort = open_cohort(path, options)
    cases = [replace(case, source=without_contours(case.source)) for case in cohort.cases]
    out = out.expanduser()
    _check_replaceable(out, cases)
    warn_of_cohort(cohort)
    results = preprocessor.map(partial(_segment_case, preprocessor, out), cases)
    skipped = [*cohort.skipped, *(result for result in results if isinstance(result, Skipped))]
    written = [result for result in results if isinstance(result, Measured)]
    if not written:
        raise nothing_usable(path, skipped)
    warn_of_studies((study.case.id, [*study.warnings, *(own.reason for own in study.problems)]) for study in written)
    warn_of_skipped(skipped)
    lost = [*skipped, *(Skipped(study.case.id, loss) for study in written for loss in study.lost)]
    return Results([_mask_path(out, study.case) for study in written], lost)


def _choose_segmenter(model: Path | None, name: str) -> Segmenter:
    if model and name:
        raise SettingsError("A model brings its own segmenter. Give either `--model` or `--segmenter`.")
    if name == "unet":
        raise SettingsError("`unet` is fine-tuned in a training run. Give that run's model as `--model`.")
    segmenter = Preprocessing.load(model).segmenter if model else build_segmenter(name or DEFAULT, ImagingSettings())
    if isinstance(segmenter, OwnContours):
        raise SettingsError(DRAWS_NOTHING)
    return segmenter


def _mask_path(out: Path, case: Case) -> Path:
    return out / f"{case.id}.nii.gz"


def _check_replaceable(out: Path, cases: Sequence[Case]) -> None:
    """A file of a mask's name may be the cine itself, another study's mask, or hold someone's corrections."""
    present = [case for case in cases if os.path.exists(_mask_path(out, case))]  # noqa: PTH110  (if `out` is locked)
    own = map_on_all_cores(partial(_has_own_mask, out), present, "Checking earlier masks")
    if kept := [_mask_path(out, case).name for case, is_own in zip(present, own, strict=True) if not is_own]:
        raise OutputError(
            f"These files in {out} are another study's, were not written by `segment`, or were edited since: "
            f"{listing(kept)}. Nothing was overwritten. Give another `--out`, or move them away."
        )


def _has_own_mask(out: Path, case: Case) -> bool:
    return is_untouched_mask(_mask_path(out, case), case.source.fingerprint())


def _segment_case(preprocessor: Preprocessor, out: Path, case: Case) -> Measured | Skipped:
    result = preprocessor.measure(case)
    if isinstance(result, Measured):
        study, masks = result.analysis.outlined(case.source.read())
        try:
            write_masks(_mask_path(out, case), masks, study, case.source.fingerprint())
        except OSError as error:
            raise OutputError(f"Cannot write to {out} ({error.strerror}). Give another `--out`.") from error
    return result
