"""Outline the heart in every frame."""

from functools import partial
from pathlib import Path

from flwr_cardio.data.cohort import Skipped, nothing_usable, open_cohort, warn_of_skipped
from flwr_cardio.data.nifti import write_masks
from flwr_cardio.data.study import Case
from flwr_cardio.errors import DataError, OutputError
from flwr_cardio.imaging.preprocess import AdaptiveKMeans, Segmenter
from flwr_cardio.parallel import map_on_all_cores


def segment(path: Path, out: Path, model: Path | None = None) -> list[Path]:
    """Write `out/<id>.nii.gz` for each usable study under `path`: 1 RV, 2 myocardium, 3 LV cavity."""
    segmenter: Segmenter = AdaptiveKMeans()
    if model is not None:
        from flwr_cardio.models.folder import TrainedModel  # k-means alone needs no torch

        segmenter = TrainedModel.load(model).card.build_segmenter()
    cohort = open_cohort(path)
    results = list(map_on_all_cores(partial(_segment_case, segmenter, out), cohort.cases, "Segmenting"))
    skipped = [*cohort.skipped, *(result for result in results if isinstance(result, Skipped))]
    written = [result for result in results if isinstance(result, Path)]
    if not written:
        raise nothing_usable(path, skipped)
    warn_of_skipped(skipped)
    return written


def _segment_case(segmenter: Segmenter, out: Path, case: Case) -> Path | Skipped:
    try:
        study = case.source.read()
        masks = segmenter(study)
    except DataError as error:
        return Skipped(case.id, str(error))
    file = out / f"{case.id}.nii.gz"
    try:
        write_masks(file, masks, study)
    except OSError as error:
        raise OutputError(f"Cannot write to {out} ({error.strerror}). Give another `--out`.") from error
    return file
