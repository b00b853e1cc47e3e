from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from flwr_cardio.data import phantom
from flwr_cardio.data.cohort.leaks import mark_images
from flwr_cardio.data.study import Case, Spacing, Study
from flwr_cardio.diagnosis.explain.explainer import Explainer
from flwr_cardio.diagnosis.explain.similar import CohortStudy
from flwr_cardio.imaging.features import cycle_features
from flwr_cardio.imaging.function import cardiac_function
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.measures import measure
from flwr_cardio.models.folder import ModelCard, TrainedModel
from flwr_cardio.models.scale import feature_moments
from flwr_cardio.settings import ImagingSettings, LstmSettings
from flwr_cardio.training.loop import seeded, use_one_thread

COARSE = replace(phantom.draw_scanner(0, 0), frames=8, slices=6, slice_mm=12.0, rows=72, columns=72, pixel_mm=2.4)


def outline(patient, name="new"):
    """The phantom's true masks stand in for its images too, which are slow to draw."""
    source = phantom.PhantomSource(patient, COARSE)
    masks, spacing = source.true_masks(), Spacing(COARSE.pixel_mm, COARSE.pixel_mm, (COARSE.slice_mm,) * COARSE.slices)
    study = Study(np.random.default_rng(patient.seed).normal(10 * masks).astype(np.float32), spacing)
    curves, body = measure(masks, spacing), patient.covariates
    case = Case(name, name, source, patient.label, body)
    heart = OutlinedHeart(study, masks, curves, cardiac_function(curves, body.body_surface_m2), body.body_surface_m2)
    return heart, CohortStudy(case, curves, cycle_features(curves, body, 20), mark_images(study))


@pytest.fixture(scope="session")
def site():
    """An MF-LSTM, its fifty training patients, and a way to outline another."""
    use_one_thread()
    hearts, members = zip(*(outline(phantom.draw_patient(3, n), f"secret{n}") for n in range(50)), strict=True)
    card = ModelCard(classes=phantom.CLASSES, synthetic=True, imaging=ImagingSettings(), lstm=LstmSettings(hidden=16))
    cycles = torch.tensor(np.array([member.features for member in members]))
    labels = torch.tensor([card.classes.index(member.case.label) for member in members])
    with seeded(0):
        classifier = card.build_classifier()
        classifier.fit_scale(feature_moments(cycles))
        optimiser = torch.optim.Adam(classifier.parameters(), 0.01)
        for _ in range(120):
            logits = classifier.network(classifier.standardise(cycles) + 0.7 * torch.randn_like(cycles[:, :1]))
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.05).backward()
            optimiser.step()
    model, explainer = TrainedModel(card, classifier), Explainer(classifier, card, members)
    return SimpleNamespace(model=model, explainer=explainer, hearts=hearts, members=members, outline=outline)
