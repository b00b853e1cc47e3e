"""Prediction sets, referral and the distribution check, on the unseen patients of a cross-validated run.

flwr-cardio simulate data.path=acdc folds=5 out=run
python -m simulations.uncertainty run --long-axis four-chamber/
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from sklearn.metrics import roc_auc_score

from flwr_cardio.data.cohort import open_cohort
from flwr_cardio.data.study import Case, Study
from flwr_cardio.diagnosis.prediction import Prediction, diagnose
from flwr_cardio.evaluation.intervals import proportion
from flwr_cardio.imaging.cache import Cache
from flwr_cardio.imaging.preprocess import Preprocessor
from flwr_cardio.models.files import FOLDS_FOLDER
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.progress import log, progress
from flwr_cardio.settings import parse_settings
from flwr_cardio.tasks.registry import deal_cohort
from simulations.common import print_table
from tools.support import faults
from tools.support.faults import InMemory

ORDINARY = "ordinary"
REFERENCE = "reference masks (no fault)"


def main(
    run: Annotated[Path, typer.Argument(help="The folder of a run with `folds` above 1.")],
    long_axis: Annotated[Path | None, typer.Option(help="A real long-axis cine.")] = None,
    faulty: Annotated[int, typer.Option(help="Patients of each fold who are also given each fault.")] = 8,
) -> None:
    metrics = json.loads((run / "metrics.json").read_text())
    settings = parse_settings(metrics["settings"])
    sites = deal_cohort(settings, metrics["sites"])
    image_faults = {fault.__name__: fault for fault in faults.IMAGE_FAULTS}
    if long_axis:
        image_faults["real_long_axis"] = faults.stacked(open_cohort(long_axis, any_view=True).cases[0].source.read())
    random = np.random.default_rng(0)
    results, truth = defaultdict(list), []
    log.addFilter(lambda record: record.levelno != logging.WARNING)
    with progress("Diagnosing", sum(len(site.cases) for site in sites)) as advance:
        for fold in range(settings.folds):
            model = TrainedModel.load(run / FOLDS_FOLDER / str(fold + 1))
            cases = [case for site in sites for case in site.split(fold)[1]]
            chosen = random.permutation(len(cases)) < faulty
            for case, with_faults in zip(cases, chosen, strict=True):
                preprocessor = Preprocessor(model.segmenter, Cache.at(settings.data.cache))
                for name, prediction in _variants(
                    model, preprocessor, case, image_faults if with_faults else {}, random
                ):
                    results[name].append(prediction)
                truth.append(case.label)
                advance("")
    ordinary = results.pop(ORDINARY)
    print_table(["Unseen patients", str(len(truth))], summary(ordinary, truth))
    print_table(
        ["Fault", "Studies", "AUROC", "Flagged", "Accepted"],
        ([name.replace("_", " "), len(found), *detection(ordinary, found)] for name, found in results.items()),
    )


def summary(predictions: Sequence[Prediction], truth: Sequence[str]) -> Iterator[tuple[str, str]]:
    right = np.array([p.label == label for p, label in zip(predictions, truth, strict=True)])
    accepted = np.array([p.decision == "accept" for p in predictions])
    yield "Accuracy", _share(right)
    yield "Coverage", _share([label in p.prediction_set for p, label in zip(predictions, truth, strict=True)])
    yield "Mean set size", f"{np.mean([len(p.prediction_set) for p in predictions]):.2f}"
    yield "Accepted", _share(accepted)
    yield "Accuracy when accepted", _share(right[accepted])
    yield "Flagged as unfamiliar", _share([p.uncertainty.unfamiliar for p in predictions])
    for kind in ("data", "model") if 0 < right.mean() < 1 else ():
        doubts = [1 if (doubt := getattr(p.uncertainty, kind)) is None else doubt for p in predictions]
        yield f"AUROC of {kind} uncertainty for errors", f"{roc_auc_score(~right, doubts):.2f}"


def detection(ordinary: Sequence[Prediction], faulty: Sequence[Prediction]) -> list[str]:
    scores = [p.uncertainty.distribution for p in (*ordinary, *faulty)]
    return [
        f"{roc_auc_score([0] * len(ordinary) + [1] * len(faulty), scores):.3f}",
        f"{np.mean([p.uncertainty.unfamiliar for p in faulty]):.2f}",
        f"{np.mean([p.decision == 'accept' for p in faulty]):.2f}",
    ]


def _variants(
    model: TrainedModel, preprocessor: Preprocessor, case: Case, image_faults: dict, random: faults.Random
) -> Iterator[tuple[str, Prediction]]:
    """Faulty contours replace the reference frames only, as a clinician's edits would."""

    def predict(study: Study, segmenter) -> Prediction:
        examined = Preprocessor(segmenter, corrects=True).measure(replace(case, source=InMemory(study)))
        return diagnose([examined], model.preprocessing, model.classifier.network_logits, model.classifier)[0]

    def known_masks(study: Study) -> np.ndarray:
        return preprocessor.outlined(case)[1]

    annotated = case.source.read()
    study = replace(annotated, masks={})
    yield ORDINARY, predict(study, known_masks)
    for name, fault in image_faults.items():
        yield name, predict(fault(study, random), model.segmenter)
    if image_faults and annotated.masks:
        for fault in faults.MASK_FAULTS:
            masks = {frame: fault(mask, study.spacing, random) for frame, mask in annotated.masks.items()}
            yield f"masks {fault.__name__}", predict(replace(study, masks=masks), known_masks)
        yield REFERENCE, predict(annotated, known_masks)


def _share(hits: Sequence[bool]) -> str:
    if not len(hits):
        return "none"
    low, high = proportion(np.sum(hits), len(hits) - np.sum(hits)).interval
    return f"{np.mean(hits):.3f} ({low:.2f} to {high:.2f})"


if __name__ == "__main__":
    typer.run(main)
