"""How a segmenter agrees with experts, and whether it minds which way up a study lies."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy import ndimage

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.study import Case, Masks, Structure, Study
from flwr_cardio.imaging.function import CardiacFunction, cardiac_function
from flwr_cardio.imaging.masks.agreement import compare_with_reference
from flwr_cardio.imaging.measures import measure
from flwr_cardio.imaging.segmenters import Segmenter, run_segmenter
from flwr_cardio.models.segmenters import DEFAULT, build_segmenter
from flwr_cardio.progress import progress
from flwr_cardio.settings import ImagingSettings
from flwr_cardio.training.loop import use_one_thread
from simulations.common import cross_validation, open_folds, print_table, with_interval
from tools.support.orientations import mirrored, quarter_turned, upside_down

FIGURES = ("LV Dice", "Myocardium Dice", "RV Dice", "LVEF error", "RVEF error", "Mass error, g", "CPU s a study")


def turned_obliquely(study: Study) -> Study:
    """This one resamples the pixels, and takes them to be square."""
    return replace(study, images=ndimage.rotate(study.images, 30, axes=(2, 3), order=3), masks={})


TURNS: dict[str, Callable[[Study], Study]] = {
    "Mirrored": mirrored,
    "A quarter turn": quarter_turned,
    "Slices reversed": upside_down,
    "Turned by 30 degrees": turned_obliquely,
}


def main(
    data: Annotated[Path, typer.Argument(help="Folder of studies with masks.")],
    only: Annotated[str, typer.Option(help="A regular expression for the ids of the studies to score.")] = "",
    segmenter: str = DEFAULT,
    folds: Annotated[str, typer.Option(help="The `folds` folder of a 5-fold run with `segmenter=unet`.")] = "",
    turn: Annotated[bool, typer.Option(help="Also mirror and turn each study.")] = False,
) -> None:
    """Score a segmenter, or with `--folds` each fold's own on the patients that it has not seen."""
    use_one_thread()
    if folds:
        settings = cross_validation(str(data)).replace({"init": folds}).with_absolute_paths()
        work = [(case, fold.task.preprocessor.segmenter) for fold in open_folds(settings) for case in fold.unseen]
    else:
        chosen = build_segmenter(segmenter, ImagingSettings())
        work = [(case, chosen) for case in open_cohort(data).cases]
    compare([(case, own) for case, own in work if re.search(only, case.id)], turn)


def compare(work: list[tuple[Case, Segmenter]], turn: bool) -> None:
    scores, changes = [], []
    with progress("Scoring", len(work)) as advance:
        for case, segmenter in work:
            study, started = case.source.read(), time.process_time()
            masks = run_segmenter(segmenter, study)
            seconds = time.process_time() - started
            scores.append([*_agreement(study, masks), seconds])
            if turn:
                changes.append(list(_changes(study, masks, segmenter)))
            advance("")
    known = ((name, column[np.isfinite(column)]) for name, column in zip(FIGURES, np.transpose(scores), strict=True))
    print_table([f"{len(work)} studies", "Mean"], ([name, with_interval(own)] for name, own in known if len(own)))
    if turn:
        print_table(["Largest change of a volume", "Median", "Worst", "Studies over 3%"], _summarise(changes))


def _agreement(study: Study, masks: Masks) -> list[float]:
    """Against the frames that have masks. The segmenter picks its own end-diastole and end-systole."""
    curves = measure(masks, study.spacing)
    reference = np.stack(list(study.masks.values()))
    found, truth = cardiac_function(curves), _function(reference, study)
    if not all(structure in reference for structure in Structure):
        return [*compare_with_reference(study, masks, curves)[:3], np.nan, np.nan, np.nan]
    rv_error = abs((found.rv.ejection_fraction or 0) - truth.rv.ejection_fraction)
    return [*compare_with_reference(study, masks, curves), rv_error, abs(found.mass_g - truth.mass_g)]


def _changes(study: Study, masks: Masks, segmenter: Segmenter) -> Iterator[float]:
    before = _volumes(_function(masks, study))
    for turn in TURNS.values():
        turned = turn(study)
        yield np.abs(_volumes(_function(run_segmenter(segmenter, turned), turned)) / before - 1).max()


def _summarise(changes: list[list[float]]) -> Iterable[list[object]]:
    for name, own in zip(TURNS, np.transpose(changes), strict=True):
        yield [name, f"{np.median(own):.2%}", f"{own.max():.2%}", int((own > 0.03).sum())]


def _function(masks: Masks, study: Study) -> CardiacFunction:
    return cardiac_function(measure(masks, study.spacing))


def _volumes(function: CardiacFunction) -> np.ndarray:
    lv, rv = function.lv, function.rv
    return np.array([lv.edv_ml, lv.esv_ml, rv.edv_ml, rv.esv_ml, function.mass_g])


if __name__ == "__main__":
    typer.run(main)
