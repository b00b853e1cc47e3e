"""How well a segmenter's masks agree with a study's reference masks."""

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.data.study import Masks, Structure, Study
from flwr_cardio.imaging.function import cardiac_function, figures
from flwr_cardio.imaging.masks.outlines import trusted_slices
from flwr_cardio.imaging.measures import measure

STRUCTURES = {"LV": Structure.LV, "Myocardium": Structure.MYOCARDIUM, "RV": Structure.RV}
AGREEMENTS = (*(f"{name} Dice" for name in STRUCTURES), "Ejection fraction error (points)")
# Keys of `FIGURES`, each with the structure that it measures.
MEASURED = {
    **dict.fromkeys(("lv_edv_ml", "lv_esv_ml", "lv_sv_ml", "lv_ef_percent"), Structure.LV),
    **dict.fromkeys(("rv_edv_ml", "rv_esv_ml", "rv_sv_ml", "rv_ef_percent"), Structure.RV),
    "lv_mass_g": Structure.MYOCARDIUM,
}
COMPARED = tuple(MEASURED)


def dice(a: NDArray[np.bool_], b: NDArray[np.bool_]) -> float:
    """Dice's coefficient. Two empty masks agree, so they score 1."""
    if a.shape != b.shape:
        raise ValueError(f"Masks of shapes {a.shape} and {b.shape} cannot be compared.")
    total = np.count_nonzero(a) + np.count_nonzero(b)
    return float(2 * np.count_nonzero(a & b) / total) if total else 1.0


def compare_with_reference(study: Study, masks: Masks, curves: NDArray[np.float64]) -> NDArray[np.float64]:
    """A value for each of `AGREEMENTS`; NaN where the reference cannot tell.

    Dice is over the outlined stack, averaged over the frames with a reference. The reference's ejection fraction is
    between its fullest and its emptiest frame; the segmenter's is between the frames that it picks itself.
    """
    trusted = {frame: trusted_slices(truth) for frame, truth in study.masks.items()}
    pairs = [(masks[frame, slices], study.masks[frame][slices]) for frame, slices in trusted.items()]
    values = []
    for structure in STRUCTURES.values():
        scores = [dice(found == structure, truth == structure) for found, truth in pairs if structure in truth]
        values.append(np.mean(scores) if scores else np.nan)
    volumes = [
        np.sum(truth == Structure.LV, axis=(1, 2)) @ study.spacing.slices
        for frame, truth in study.masks.items()
        if trusted[frame].all() and Structure.LV in truth
    ]
    fraction = cardiac_function(curves).lv.ejection_fraction
    error = abs(fraction - 100 * (1 - min(volumes) / max(volumes))) if fraction is not None and volumes[1:] else np.nan
    return np.array([*values, error])


def compared_figures(curves: NDArray[np.float64]) -> NDArray[np.float64]:
    found = figures(cardiac_function(curves))
    return np.array([found[name] for name in COMPARED], np.float64)


def reference_figures(study: Study) -> NDArray[np.float64]:
    """A value for each of `COMPARED`, from the frames whose whole stack is outlined. NaN where they cannot tell.

    One frame alone does not say which phase it is. Mass needs the wall at end-diastole only.
    """
    frames = [mask for _, mask in sorted(study.masks.items()) if Structure.LV in mask and trusted_slices(mask).all()]
    if len(frames) < 2:
        return np.full(len(COMPARED), np.nan)
    curves = measure(np.stack(frames), study.spacing)
    function = cardiac_function(curves)
    diastole, systole = frames[function.end_diastole], frames[function.end_systole]
    outlined = [own in diastole and (own == Structure.MYOCARDIUM or own in systole) for own in MEASURED.values()]
    return np.where(outlined, compared_figures(curves), np.nan)
