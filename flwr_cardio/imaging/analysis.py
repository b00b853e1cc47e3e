"""The one path from a study to its masks, measures and problems. Training and every command take it."""

import zlib
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import PAIR_FRAMES, Masks, Study
from flwr_cardio.errors import DataError
from flwr_cardio.imaging.corrections import measure_corrected
from flwr_cardio.imaging.function import CardiacFunction, cardiac_function
from flwr_cardio.imaging.measures import Floats
from flwr_cardio.imaging.quality.checks import study_problems
from flwr_cardio.imaging.quality.scene import Scene
from flwr_cardio.imaging.segmenters import OwnContours, Segmenter
from flwr_cardio.imaging.segments import find_anatomy
from flwr_cardio.imaging.signs import study_signs


@dataclass(frozen=True, eq=False)
class Analysis:
    """It depends on the pixels and the contours alone. Every field is an array, so that it can be cached."""

    frames: NDArray[np.intp]
    """Which of the study's frames were measured. Elsewhere, a frame is a place among these."""
    corrected: NDArray[np.intp]
    """The frames whose contours are the study's own."""
    slices: NDArray[np.intp]
    """Their number."""
    curves: Floats
    """(frame, measure), in the order of `MEASURES`."""
    thickest_segment_mm: Floats
    """Of the AHA segments at end-diastole; 0 if none shows. The walls of `curves` are means from base to apex."""
    signs: Floats
    """In the order of `SIGNS`."""
    pair_signs: Floats
    """Those of end-diastole and end-systole alone, for a model that has seen no cine."""
    codes: NDArray[np.str_]
    """Of the problems that the study shows by itself, whoever the patient is."""
    packed_masks: NDArray[np.uint8] | None = None
    """Compressed, and left in the cache until they are needed."""

    @property
    def is_pair(self) -> bool:
        return len(self.frames) == PAIR_FRAMES

    def function(self, body_surface_m2: float | None = None) -> CardiacFunction:
        return _function(self.curves, self.corrected, body_surface_m2)

    def outlined(self, study: Study) -> tuple[Study, Masks]:
        """The measured frames of the study, and their masks."""
        assert self.packed_masks is not None
        study = only_frames(study, self.frames.tolist())
        return study, np.frombuffer(zlib.decompress(self.packed_masks.data), np.uint8).reshape(study.images.shape)


def analyse(study: Study, segmenter: Segmenter) -> Analysis:
    """Any masks that the study holds replace the segmenter's. Raises `DataError` if no heart can be outlined."""
    frames = segmenter.frames(study) if isinstance(segmenter, OwnContours) else list(range(len(study.images)))
    study = only_frames(study, frames)
    masks, curves = measure_corrected(study, segmenter)
    if not masks.any():
        raise DataError("The contours are empty. Outline the heart, or leave the study to another segmenter.")
    corrected = np.array(sorted(study.masks), np.intp)
    scene = Scene(study, masks, curves, _function(curves, corrected))
    extremes = scene.extremes
    pair, signs = only_frames(study, extremes), study_signs(study, masks, curves)
    pair_signs = signs if study.is_pair else study_signs(pair, masks[extremes], curves[extremes])
    walls = find_anatomy(pair, masks[extremes]).walls(0, 1)
    return Analysis(
        frames=np.array(frames),
        corrected=corrected,
        slices=np.array(masks.shape[1]),
        curves=curves,
        thickest_segment_mm=np.asarray(np.nan_to_num(walls[:, 0]).max()),
        signs=signs,
        pair_signs=pair_signs,
        codes=np.array([problem.code for problem in study_problems(scene)], np.str_),
        packed_masks=np.frombuffer(zlib.compress(masks.tobytes(), level=1), np.uint8),
    )


def only_frames(study: Study, frames: list[int]) -> Study:
    if frames == list(range(len(study.images))):
        return study
    masks = {place: study.masks[frame] for place, frame in enumerate(frames) if frame in study.masks}
    return replace(study, images=study.images[frames], masks=masks)


def _function(curves: Floats, corrected: NDArray[np.intp], body_surface_m2: float | None = None) -> CardiacFunction:
    return cardiac_function(curves, body_surface_m2, corrected.tolist() if len(corrected) < len(curves) else ())
