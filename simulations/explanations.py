"""Sanity checks of the explanations, on patients whom the model has not seen."""

import copy
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from scipy.stats import spearmanr

from flwr_cardio.api.simulate import simulate
from flwr_cardio.data import phantom
from flwr_cardio.data.study import Case
from flwr_cardio.diagnosis.explain.explainer import Explainer
from flwr_cardio.diagnosis.explain.saliency import REGIONS
from flwr_cardio.diagnosis.explain.similar import NEIGHBOURS, CohortStudy
from flwr_cardio.imaging.cache import Cache
from flwr_cardio.imaging.features import FEATURES, cycle_features
from flwr_cardio.imaging.function import cardiac_function
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.preprocess import Measured, Preprocessor
from flwr_cardio.imaging.segments import SEGMENTS
from flwr_cardio.models.folder import TrainedModel
from flwr_cardio.progress import progress
from flwr_cardio.report.case.content import Explanations
from flwr_cardio.settings import DEFAULT_SITES, Settings
from flwr_cardio.training.loop import use_one_thread
from simulations.common import cross_validation, open_folds, print_table, with_interval

RANDOM_DRAWS = 20
REMOVED = {"measures": 3, "measures at single phases": 36, "regions": 4}
# What the phantom changes in each disease, by its PROFILES.
PLANTED = {
    "DCM": ("LV volume index", "LV diameter", "LV volume over end-diastolic", "mean wall thickening"),
    "HCM": ("thickest wall", "mean wall", "myocardial mass index", "mass over LV volume"),
    "MINF": ("least wall thickening", "spread of wall thickening", "LV volume over end-diastolic"),
    "RV": ("RV volume index", "RV over LV volume", "RV volume over end-diastolic"),
}

Figures = dict[tuple[str, ...], list[Sequence[float]]]
"""For a table and its row, the values of each patient."""


@dataclass(frozen=True, eq=False)
class Trial:
    """One unseen patient."""

    model: TrainedModel
    explainer: Explainer
    member: CohortStudy
    heart: OutlinedHeart

    @cached_property
    def inputs(self) -> torch.Tensor:
        return self.explainer.model.inputs(self.member.features)

    @cached_property
    def logits(self) -> torch.Tensor:
        return self.explainer.model.logits(self.inputs[None])[0]

    def explained_by(self, explainer: Explainer) -> Explanations:
        case, card = self.member.case, self.model.card
        return explainer.explain(self.heart, card.banded(case), card.classes[self.logits.argmax()], case.patient)


def main(
    data: Annotated[str, typer.Argument(help="Folder of labelled studies. Default: the phantom.")] = "",
    model: Annotated[str, typer.Option(help="A phantom model, or with DATA the `folds` folder of a 5-fold run.")] = "",
    patients: Annotated[int, typer.Option(help="How many new phantom patients to explain.")] = 100,
) -> None:
    """Check the explanations. Without `--model`, one is trained first, with the default settings."""
    use_one_thread()
    settings = cross_validation(data) if data else Settings()
    figures: Figures = defaultdict(list)
    with tempfile.TemporaryDirectory() as out:
        if not model:
            model = str(simulate(settings.replace({"out": out})).folder / ("folds" if data else "model"))
        if data:
            for fold in open_folds(settings.replace({"init": model}).with_absolute_paths()):
                check_cases(fold.task.init, fold.unseen, fold.training, figures)
        else:
            cases = [phantom_case(index) for index in range(patients)]
            check_cases(TrainedModel.load(Path(model)), cases, cases, figures)
    print_figures(figures)


def phantom_case(index: int) -> Case:
    """A patient of another cohort than the default run's, in one of that run's scanners."""
    patient = phantom.draw_patient(1, index)
    source = phantom.PhantomSource(patient, phantom.draw_scanner(0, index % DEFAULT_SITES))
    return Case(f"new{index}", f"new{index}", source, patient.label, patient.covariates)


def check_cases(model: TrainedModel, unseen: Sequence[Case], cohort: Sequence[Case], figures: Figures) -> None:
    preprocessor, card = Preprocessor(model.segmenter, Cache.at()), model.card

    def members(cases: Sequence[Case]) -> list[CohortStudy]:
        return [
            CohortStudy(
                m.case, m.curves, cycle_features(m.curves, card.banded(m.case), card.imaging.phases), np.zeros(0)
            )
            for m in preprocessor.measure_all(cases)
            if isinstance(m, Measured)
        ]

    def outlined(patients: Sequence[CohortStudy]) -> Iterator[tuple[OutlinedHeart, CohortStudy]]:
        with progress("Explaining", len(patients)) as advance:
            for member in patients:
                (study, masks), function = preprocessor.outlined(member.case), cardiac_function(member.curves)
                yield OutlinedHeart(study, masks, member.curves, function, None), member
                advance("")

    check(model, outlined(members(unseen)), members(cohort), figures)


def check(
    model: TrainedModel,
    unseen: Iterable[tuple[OutlinedHeart, CohortStudy]],
    cohort: Sequence[CohortStudy],
    figures: Figures,
    random_networks: int = 5,
) -> None:
    explainer = Explainer(model.classifier, model.card, cohort)
    randomised = [_randomised(model, cohort, seed) for seed in range(random_networks)]
    _check_typical(explainer, randomised, cohort, figures)
    for number, (heart, member) in enumerate(unseen):
        trial = Trial(model, explainer, member, heart)
        explanations = trial.explained_by(explainer)
        # The phantom repeats its classes with period five, and no class should meet one network only.
        random = np.random.default_rng(number)
        untrained = trial.explained_by(randomised[random.integers(random_networks)])
        for key, values in (
            *_removal(trial, explanations, random),
            *_randomisation(explanations, untrained),
            *_planted(member.case, explanations),
            *_neighbours(trial, explanations, cohort),
        ):
            figures[key].append(values)


def print_figures(figures: Figures) -> None:
    headings = {
        "removal": ["Made average: fall in the answer's probability", "Top-ranked", "Random", "Difference"],
        "randomised": ["Trained against shuffled weights", "Mean"],
        "planted": ["Share of rightly diagnosed patients", "Top-ranked is planted", "By chance"],
        "first": ["Top-ranked measure"],
        "similar": ["Similar patients", "Classifier's metric", "All measures alike", "Any patient"],
        "typical": ["Typical hearts", "Mean"],
    }
    for table, names in headings.items():
        rows = [
            [row, len(values), *map(with_interval, np.transpose(values))]
            for (own, row), values in sorted(figures.items())
            if own == table
        ]
        if rows:
            print_table([names[0], "n", *names[1:]], rows)


def _randomised(model: TrainedModel, cohort: Sequence[CohortStudy], seed: int) -> Explainer:
    """Each tensor's weights are shuffled, which keeps their sizes and loses all that was learnt."""
    classifier, random = copy.deepcopy(model.classifier).requires_grad_(False), torch.Generator().manual_seed(seed)
    for weights in classifier.network.parameters():
        weights.copy_(weights.flatten()[torch.randperm(weights.numel(), generator=random)].view_as(weights))
    return Explainer(classifier, model.card, cohort)


def _removal(trial: Trial, explanations: Explanations, random: np.random.Generator) -> Iterator[tuple]:
    explainer, answer = trial.explainer, trial.logits.argmax()
    occluder = explainer.occluder(trial.heart, trial.model.card.banded(trial.member.case))
    evidence = explanations.attribution.sum(axis=0), explanations.attribution, _regions(explanations)
    for (name, count), ranked in zip(REMOVED.items(), evidence, strict=True):
        # Inputs that this study lacks, such as an unknown age, would make random removal look harmless.
        usable = np.flatnonzero(np.nan_to_num(ranked))
        choices = [usable[np.argsort(-ranked.flat[usable])], *(random.permutation(usable) for _ in range(RANDOM_DRAWS))]
        removed = np.array([np.isin(np.arange(ranked.size), own[:count]).reshape(ranked.shape) for own in choices])
        if name == "regions":
            inputs = explainer.model.inputs([occluder.features(own) for own in removed])
        else:
            inputs = torch.stack([explainer.baseline.where(torch.tensor(own), trial.inputs) for own in removed])
        falls = (trial.logits.softmax(dim=0)[answer] - explainer.model.logits(inputs).softmax(dim=1)[:, answer]).numpy()
        yield ("removal", f"{count} {name}"), [falls[0], falls[1:].mean(), falls[0] - falls[1:].mean()]


def _randomisation(trained: Explanations, untrained: Explanations) -> Iterator[tuple]:
    for name, of in {"Attribution": lambda own: own.attribution.ravel(), "Saliency": _regions}.items():
        pair = np.array([of(trained), of(untrained)])[:, np.nan_to_num(of(trained)) != 0]
        yield ("randomised", f"{name}: rank correlation"), [spearmanr(*pair).statistic]
        yield ("randomised", f"{name}: rank correlation without signs"), [spearmanr(*abs(pair)).statistic]
    shared = {other.id for other in trained.similar} & {other.id for other in untrained.similar}
    yield ("randomised", "Similar patients: share kept"), [len(shared) / len(trained.similar)]


def _planted(case: Case, explanations: Explanations) -> Iterator[tuple]:
    if not isinstance(case.source, phantom.PhantomSource) or explanations.label != case.label or case.label == "NOR":
        return
    top, planted = FEATURES[explanations.attribution.sum(axis=0).argmax()], PLANTED[case.label]
    yield ("planted", f"Measure, {case.label}"), [top in planted, len(planted) / len(FEATURES)]
    yield ("first", f"{case.label}: {top}"), []
    if case.label == "DCM":
        return
    inside = np.arange(len(REGIONS)) >= len(SEGMENTS)
    if region := case.source.patient.region:
        # The phantom's angles run clockwise.
        apart = (np.array([segment.degrees for segment in SEGMENTS]) + region.angle_degrees + 180) % 360 - 180
        inside = np.pad(abs(apart) < region.width_degrees / 2, (0, len(REGIONS) - len(SEGMENTS)))
    yield ("planted", f"Region, {case.label}"), [inside[np.nanargmax(_regions(explanations))], inside.mean()]


def _neighbours(trial: Trial, explanations: Explanations, cohort: Sequence[CohortStudy]) -> Iterator[tuple]:
    case = trial.member.case
    others = [member for member in cohort if member.case.patient != case.patient]
    distances = (trial.explainer.model.inputs([other.features for other in others]) - trial.inputs).norm(dim=(1, 2))
    by_id = {other.case.id: other for other in others}
    groups = [by_id[o.id] for o in explanations.similar], [others[n] for n in distances.argsort()[:NEIGHBOURS]], others
    yield (
        ("similar", "Share with the same diagnosis"),
        [np.mean([o.case.label == case.label for o in g]) for g in groups],
    )
    errors = {o.case.id: abs(_ejection(o) - _ejection(trial.member)) for o in others}
    yield ("similar", "Difference in LV ejection fraction"), [np.mean([errors[o.case.id] for o in g]) for g in groups]


def _check_typical(
    explainer: Explainer, randomised: Sequence[Explainer], cohort: Sequence[CohortStudy], figures: Figures
) -> None:
    """Beside the mean of each class's patients. Age, sex and build are left out, since a typical heart has none."""
    model, heart = explainer.model, slice(FEATURES.index("age"))
    for place, name in enumerate(explainer.typical):
        inputs = [model.inputs(own.typical[name].features(len(explainer.baseline))) for own in (explainer, *randomised)]
        patients = model.inputs([member.features for member in cohort if member.case.label == name]).mean(dim=0)
        real, typical, *untrained = ((own - explainer.baseline)[:, heart].flatten() for own in (patients, *inputs))
        probability = model.logits(inputs[0][None]).softmax(dim=1)[0, place]
        figures["typical", "Probability of their class"].append([float(probability)])
        figures["typical", "Correlation with their class's patients"].append([np.corrcoef(typical, real)[0, 1]])
        figures["randomised", "Typical hearts: correlation"].append([np.corrcoef([typical, *untrained])[0, 1:].mean()])


def _ejection(member: CohortStudy) -> float:
    return cardiac_function(member.curves).lv.ejection_fraction or 0


def _regions(explanations: Explanations) -> np.ndarray:
    return np.append(explanations.segments, explanations.rv)


if __name__ == "__main__":
    typer.run(main)
