import pickle
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch

from flwr_cardio.data import phantom
from flwr_cardio.data.phantom.patient import Region
from flwr_cardio.data.study import Covariates
from flwr_cardio.diagnosis.explain.explainer import Explainer
from flwr_cardio.diagnosis.explain.saliency import REGIONS
from flwr_cardio.imaging.features import FEATURES, cycle_features
from flwr_cardio.imaging.segments import SEGMENTS
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.networks import NETWORKS
from flwr_cardio.report.case.findings import PATIENT_FEATURES, readings, tell_regions
from simulations import explanations as checks


def with_network(site, network, cohort=()):
    classifier = Classifier(network, len(FEATURES))
    classifier.mean, classifier.gain = site.model.classifier.mean, site.model.classifier.gain
    return Explainer(classifier, site.model.card, cohort)


def first_of(label):
    return next(patient for index in range(5) if (patient := phantom.draw_patient(4, index)).label == label)


class RvSize(torch.nn.Module):
    """As a plugin might be: no LSTM, and no layer. It answers RV by the RV's size at the fourth phase."""

    def forward(self, cycles):
        return 2 * cycles[:, 3, FEATURES.index("RV volume index"), None] * torch.eye(5)[4]


def test_a_network_with_one_known_input_is_explained_by_that_alone(site):
    explainer, (heart, member) = with_network(site, RvSize(), site.members), site.outline(first_of("RV"))
    found = explainer.explain(heart, member.case.covariates, "RV")
    place = 3, FEATURES.index("RV volume index")
    expected = np.zeros((20, len(FEATURES)))
    expected[place] = 2 * (explainer.model.inputs(member.features) - explainer.baseline)[place]
    np.testing.assert_allclose(found.attribution, expected, atol=1e-4)
    assert found.rv.sum() == pytest.approx(expected.sum(), rel=0.2)
    assert abs(found.segments).max() < 0.1 * found.rv.max()
    assert tell_regions(found, oriented=True) == "The suggestion rests most on the right ventricle."
    assert explainer.typical["RV"].rv_ml > 1.2 * explainer.average.rv_ml > 1.2 * explainer.typical["NOR"].rv_ml
    gaps = {other.case.id: abs(other.features[place] - member.features[place]) for other in site.members}
    assert found.similar[0].id in sorted(gaps, key=gaps.get)[:3]


@pytest.mark.parametrize("name", NETWORKS)
def test_attributions_add_up_to_the_change_in_log_odds(site, name):
    torch.manual_seed(0)
    network = NETWORKS[name](len(FEATURES), 5, site.model.card.lstm)
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.3)
    explainer = with_network(site, network, site.members)
    found = explainer.explain(site.hearts[0], Covariates(), "HCM")
    cycles = np.array([cycle_features(curves, Covariates(), 20) for curves in (site.hearts[0].curves, found.average)])
    own, average = explainer.model.classifier.probabilities(torch.tensor(cycles))[:, 1].logit()
    assert found.attribution.sum() == pytest.approx(float(own - average), rel=0.05)
    assert abs(own - average) > 1e-3
    assert not found.attribution[:, FEATURES.index("age") :].any()
    assert np.isfinite([*found.segments, *found.rv, *(other.distance for other in found.similar)]).all()


@pytest.mark.parametrize(("clockwise_degrees", "wall"), [(270, "anterior"), (90, "inferior"), (0, "lateral")])
def test_saliency_follows_an_infarct_around_the_wall(site, clockwise_degrees, wall):
    patient = replace(first_of("MINF"), region=Region(clockwise_degrees, 120, thickness=0.7, motion=0))
    found = site.explainer.explain(site.outline(patient)[0], patient.covariates, "MINF")
    assert SEGMENTS[found.segments.argmax()].wall.endswith(wall)
    assert wall in tell_regions(found, oriented=True)


def test_occluding_nothing_gives_the_study_and_everything_the_average_heart(site):
    heart, member = site.outline(first_of("DCM"))
    occluder, model = site.explainer.occluder(heart, member.case.covariates), site.explainer.model
    np.testing.assert_allclose(occluder.features(np.zeros(len(REGIONS), bool)), member.features, atol=1e-5)
    gaps = abs(model.inputs(occluder.features(np.ones(len(REGIONS), bool))) - site.explainer.baseline).mean(dim=0)
    for name in ("LV volume index", "RV volume index", "mean wall", "mean wall thickening"):
        assert gaps[FEATURES.index(name)] < 0.3, name


def test_typical_hearts_are_what_a_textbook_would_draw(site):
    typical, average = site.explainer.typical, site.explainer.average
    patients = [heart.function.lv.ejection_fraction for heart in site.hearts]
    assert 100 * (1 - average.lv_left) == pytest.approx(np.mean(patients), abs=8)
    assert max(typical, key=lambda name: typical[name].lv_ml) == "DCM"
    assert max(typical, key=lambda name: typical[name].wall_mm) == "HCM"
    assert max(typical, key=lambda name: typical[name].rv_ml) == "RV"
    assert typical["MINF"].lv_left > average.lv_left > typical["NOR"].lv_left
    cycles = torch.tensor(np.array([heart.features(20) for heart in typical.values()]), dtype=torch.float32)
    assert site.model.classifier.probabilities(cycles).diagonal().min() > 0.7


def test_no_study_is_similar_to_itself_under_any_name(site):
    own, *others = site.members
    copy = replace(own, case=replace(own.case, id="copy", patient="alias"))
    visit = replace(own, case=replace(own.case, id="visit"), marks=np.zeros(1, np.uint64))
    twice = [replace(other, case=replace(other.case, id=f"{other.case.id}b")) for other in others]
    explainer = Explainer(site.model.classifier, site.model.card, [own, copy, visit, *others, *twice])
    similar = explainer.explain(site.hearts[0], own.case.covariates, own.case.label, "renamed").similar
    assert len({other.id for other in similar} & {other.case.id for other in others}) == 5
    assert similar[0].label == own.case.label
    assert [other.distance for other in similar] == sorted(other.distance for other in similar)


def test_a_worker_is_not_sent_the_sources_of_the_whole_cohort_with_each_report(site):
    assert b"PhantomSource" in pickle.dumps(site.members)
    assert b"PhantomSource" not in pickle.dumps(site.explainer)


def test_every_feature_has_a_clinical_name():
    assert (*readings(np.ones((20, 13))), *PATIENT_FEATURES) == FEATURES


def test_the_sanity_checks_pass_on_unseen_patients(site, capsys):
    outlined = [site.outline(phantom.draw_patient(4, index), f"new{index}") for index in range(5)]
    figures = defaultdict(list)
    checks.check(site.model, outlined, site.members, figures, random_networks=1)
    checks.print_figures(figures)
    assert "| 4 regions | 5 |" in capsys.readouterr().out

    def means(table):
        return np.array([np.mean(values, axis=0) for (own, _), values in figures.items() if own == table])

    top, random, _ = means("removal").T
    assert (top > 2 * random).all()
    assert means("planted")[:, 0].mean() > 0.7
    assert abs(np.mean(figures["randomised", "Attribution: rank correlation"])) < 0.4
