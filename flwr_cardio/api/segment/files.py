"""The files that `segment` writes, and which earlier ones it may replace."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from flwr_cardio.data.cohort import (
    Skipped,
)
from flwr_cardio.data.readers.nifti import is_untouched_mask, write_masks
from flwr_cardio.data.study import Case
from flwr_cardio.errors import OutputError, listing, writing
from flwr_cardio.imaging.preprocess import Measured, Preprocessor
from flwr_cardio.parallel import map_on_all_cores


def mask_path(out: Path, case: Case) -> Path:
    return out / f"{case.id}.nii.gz"


def check_replaceable(out: Path, cases: Sequence[Case]) -> None:
    """A file of a mask's name may be the cine itself, another study's mask, or hold someone's corrections."""
    present = [case for case in cases if os.path.exists(mask_path(out, case))]  # noqa: PTH110  (if `out` is locked)
    own = map_on_all_cores(partial(_has_own_mask, out), present, "Checking earlier masks")
    if kept := [mask_path(out, case).name for case, is_own in zip(present, own, strict=True) if not is_own]:
        raise OutputError(
            f"These files in {out} are another study's, were not written by `segment`, or were edited since: "
            f"{listing(kept)}. Nothing was overwritten. Give another `--out`, or move them away."
        )


def _has_own_mask(out: Path, case: Case) -> bool:
    return is_untouched_mask(mask_path(out, case), case.source.fingerprint())


def segment_case(preprocessor: Preprocessor, out: Path, case: Case) -> Measured | Skipped:
    result = preprocessor.measure(case)
    if isinstance(result, Measured):
        study, masks = result.analysis.outlined(case.source.read())
        with writing(out, "--out"):
            write_masks(mask_path(out, case), masks, study, case.source.fingerprint())
    return result
