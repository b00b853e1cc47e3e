"""Outline the heart in every frame."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from flwr_cardio.data.cohort import (
    Skipped,
    nothing_usable,
    open_cohort,
    warn_of_cohort,
    warn_of_skipped,
    warn_of_studies,
)
from flwr_cardio.data.contours import without_contours
from flwr_cardio.data.labels import listing
from flwr_cardio.data.nifti import is_untouched_mask, write_masks
from flwr_cardio.data.options import ReadingOptions
from flwr_cardio.data.study import Case
from flwr_cardio.errors import DataError, OutputError
from flwr_cardio.imaging.preprocess import AdaptiveKMeans, Segmenter
from flwr_cardio.parallel import map_on_all_cores


def segment(path: Path, out: Path, model: Path | None = None, options: ReadingOptions | None = None) -> list[Path]:
    """Write `out/<id>.nii.gz` for each usable study under `path`: 1 RV, 2 myocardium, 3 LV cavity."""
    segmenter: Segmenter = AdaptiveKMeans()
    if model is not None:
        from flwr_cardio.models.folder import TrainedModel  # k-means alone needs no torch

        segmenter = TrainedModel.load(model).segmenter
    cohort = open_cohort(path, options)
    out = out.expanduser()
    _check_replaceable([_mask_path(out, case) for case in cohort.cases])
    warn_of_cohort(cohort)
    results = list(map_on_all_cores(partial(_segment_case, segmenter, out), cohort.cases, "Segmenting"))
    skipped = [*cohort.skipped, *(result for result in results if isinstance(result, Skipped))]
    written = [result for result in results if not isinstance(result, Skipped)]
    if not written:
        raise nothing_usable(path, skipped)
    warn_of_studies((file.name, warnings) for file, warnings in written)
    warn_of_skipped(skipped)
    return [file for file, _ in written]


def _mask_path(out: Path, case: Case) -> Path:
    return out / f"{case.id}.nii.gz"


def _check_replaceable(files: Sequence[Path]) -> None:
    """A file of a mask's name may be the cine itself, or hold someone's corrections."""
    present = [file for file in files if os.path.exists(file)]  # noqa: PTH110  (False where `out` is locked)
    untouched = map_on_all_cores(is_untouched_mask, present, "Checking earlier masks")
    if kept := [file.name for file, ours in zip(present, untouched, strict=True) if not ours]:
        raise OutputError(
            f"These files in {present[0].parent} were not written by `segment`, or were edited since: {listing(kept)}. "
            "Nothing was overwritten. Give another `--out`, or move them away."
        )


def _segment_case(segmenter: Segmenter, out: Path, case: Case) -> tuple[Path, tuple[str, ...]] | Skipped:
    try:
        study = without_contours(case.source).read()
        masks = segmenter(study)
    except DataError as error:
        return Skipped(case.id, str(error))
    file = _mask_path(out, case)
    try:
        write_masks(file, masks, study)
    except OSError as error:
        raise OutputError(f"Cannot write to {out} ({error.strerror}). Give another `--out`.") from error
    return file, study.warnings
