"""The guarantee itself: what one patient can change, and what an attacker can tell."""

import copy
import json
import math
import os
import shutil

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import stats

from flwr_cardio.crypto.sum.fixed_point import from_wide, to_wide, wide_places
from flwr_cardio.data.phantom import CLASSES
from flwr_cardio.federation import client_app, private_site, server_app
from flwr_cardio.federation.budget import Budget
from flwr_cardio.models.pretrained import SAMPLE, shipped
from flwr_cardio.privacy.accounting import Mechanism, epsilon_of
from flwr_cardio.privacy.randomness import SeededRandomness, SystemRandomness
from flwr_cardio.privacy.sums import noisy_sums
from flwr_cardio.runtime.local_engine import LocalGrid, run_locally
from flwr_cardio.settings import parse_settings
from flwr_cardio.tasks.cine.pretrained.heads import class_head, class_targets, with_constant
from flwr_cardio.tasks.registry import declare
from tools.support.consortium import SCHEMA

EPSILON, DELTA, SITES = 2, 1e-5, 3
ONE_STEP_EACH = {"dp.sampling_rate": 1, "rounds": 2}


class Silence:
    """Samples every patient, and adds no noise."""

    def uniform(self, count):
        return torch.zeros(count)

    def normal(self, count):
        return torch.zeros(count)


def before_noise(changes):
    """All that a run's sites would add noise to, in deviations of that noise.

    The run itself goes on as if there were no patients, so that two cohorts are asked the same questions.
    """
    vector, train = [], private_site.train_privately

    def add(rows, mechanism, randomness):
        sums, variance = noisy_sums(rows, mechanism, Silence())
        vector.extend(array.ravel() / math.sqrt(variance) for array in sums.values())
        return noisy_sums({name: array[:0] for name, array in rows.items()}, mechanism, randomness)

    def step(task, model, examples, mechanism, **options):
        dp, model = task.setup.settings.dp, copy.deepcopy(model)
        train(task, model, examples, mechanism, **options)
        gradient = torch.cat([parameter.grad.ravel() for parameter in model.parameters()]).numpy()
        vector.append(gradient * dp.typical_patients / (mechanism.noise * dp.clip))

    run = parse_settings({"dp.epsilon": EPSILON, "dp.secure": False, "encryption": "none", "sites": SITES} | changes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(private_site, "noisy_sums", add)
        patch.setattr(private_site, "train_privately", step)
        patch.setattr("flwr_cardio.training.private_loop.choose_randomness", lambda secure: Silence())
        patch.setattr("flwr_cardio.federation.results.write_results", lambda *_: None)
        run_locally(server_app.app, LocalGrid(client_app.app, SITES, run.flatten()))
    return np.concatenate(vector)


def check_neighbours(write_cohort, extra_patients, changes, examples):
    """The distance between two cohorts' vectors gives the exact epsilon of telling them apart."""
    write_cohort(None)
    without, found = before_noise(changes), []

    @settings(max_examples=examples, phases=[Phase.generate])
    @given(extra_patients)
    def neighbour(patient):
        write_cohort(patient)
        distance = np.linalg.norm(before_noise(changes) - without)
        found.append(distance and epsilon_of([Mechanism(noise=1 / distance, rate=1, steps=1)], delta=DELTA))
        assert found[-1] <= EPSILON

    neighbour()
    return max(found)


names = st.integers(0, 10**6).map("extra{}".format)
cells = st.one_of(st.just(""), st.sampled_from([-1e12, 0, 1e12]), st.integers(-100, 100))
bodies = st.sampled_from([",,,", "119,M,250,390", "1,F,50,4", "50,F,170,70"])


@pytest.fixture(scope="module")
def cines(cohort_folder, tmp_path_factory):
    """Twelve patients, and one more with up to three studies."""
    root = shutil.copytree(cohort_folder, tmp_path_factory.mktemp("cines") / "studies", copy_function=os.link)
    for file in root.glob("*/Info.cfg"):
        file.unlink()

    def write(extra):
        rows = [f"studies/patient{n:03},p{n},{CLASSES[n % 5]},60,M,180,80,{n - 6},{5 * n}" for n in range(12)]
        if extra:
            name, label, body, marker, score, studies = extra
            rows += [f"studies/patient{12 + n:03},{name},{label},{body},{marker},{score}" for n in range(studies)]
        header = "path,patient,label,age,sex,height,weight,marker,score"
        (root.parent / "labels.csv").write_text("\n".join([header, *rows]))

    extras = st.tuples(
        names, st.sampled_from(CLASSES), bodies, cells, st.sampled_from([1e12, -1e12, 0]), st.integers(1, 3)
    )
    # Their own contours spare the time for segmenting.
    return (
        write,
        extras,
        {"segmenter": "contours", "data.path": str(root), "data.labels": str(root.parent / "labels.csv")},
    )


@pytest.fixture
def tables(tmp_path):
    def write(extra):
        rows = [f"p{n},{20 + 2 * n},{n % 7 - 3},{SCHEMA['classes'][n % 2]}" for n in range(30)]
        if extra:
            name, visits = extra
            rows += [f"{name},{age},{marker},{label}" for age, marker, label in visits]
        (tmp_path / "rows.csv").write_text("\n".join(["patient,age,marker,outcome", *rows]))

    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA | {"patient": "patient"}))
    visits = st.lists(st.tuples(cells, cells, st.sampled_from(SCHEMA["classes"])), min_size=1, max_size=20)
    own = {"data.path": str(tmp_path / "rows.csv"), "table.schema": str(tmp_path / "schema.json")}
    return write, st.tuples(names, visits), own


@pytest.mark.parametrize(
    ("changes", "examples"), [({}, 6), ({"folds": 2, "lstm.dropout": 0} | ONE_STEP_EACH, 2)], ids=["head", "network"]
)
def test_one_patient_with_cines_moves_all_releases_by_no_more_than_epsilon(cines, changes, examples, tmp_path):
    write, extras, own = cines
    assert check_neighbours(write, extras, own | changes | {"out": str(tmp_path)}, examples) > EPSILON / 2


def test_one_patients_covariate_and_number_move_all_releases_by_no_more_than_epsilon(cines, tmp_path):
    write, extras, own = cines
    ranges = {"columns": {"marker": {"range": [-9, 9]}}, "targets": {"score": {"range": [0, 60]}}}
    (schema := tmp_path / "schema.json").write_text(json.dumps(ranges))
    changes = {"data.covariates": "marker", "data.target": "score", "data.schema": str(schema), "out": str(tmp_path)}
    assert check_neighbours(write, extras, own | changes, 3) > EPSILON / 2


def test_one_patient_in_a_table_moves_all_releases_by_no_more_than_epsilon(tables, tmp_path):
    write, extras, own = tables
    changes = own | ONE_STEP_EACH | {"task": "table", "out": str(tmp_path / "out")}
    assert check_neighbours(write, extras, changes, 12) > EPSILON / 2


@pytest.mark.parametrize("cohort", ["cines", "tables"])
def test_one_patient_moves_a_description_by_no_more_than_epsilon(cohort, request, tmp_path):
    write, extras, own = request.getfixturevalue(cohort)
    changes = own | {"task": "describe", "out": str(tmp_path / "out")}
    assert check_neighbours(write, extras, changes, 5) > EPSILON / 2


def test_the_last_bits_of_a_noisy_sum_do_not_confirm_a_guess_at_the_patients():
    """Noise in single precision leaves the true sum's last bits as they were, and the encrypted sum carries them."""
    rows = np.random.default_rng(0).standard_normal((9, 2000)) / 100
    sums, _ = noisy_sums({"": rows}, Mechanism(noise=4, rate=1, steps=1), SystemRandomness())
    opened = from_wide(to_wide(sums[""], 4), 4)
    noise_if_right = opened - rows.sum(axis=0)
    assert np.mean(abs(noise_if_right - noise_if_right.astype(np.float32)) < 2**-39) < 0.05
    assert not (opened % 2**-18).any()


@pytest.mark.parametrize("sites", [4, 7, 8, 40])
def test_with_shared_noise_the_low_digits_of_a_sites_part_tell_nothing(sites):
    """A sum shows each digit's total, so a part that stayed near its true value would show beside the others."""
    run = parse_settings({"dp.epsilon": 8, "dp.colluders": 1})
    mechanism = Budget(run, declare(run).stages(), None, sites=sites).charge_once(0, "statistics")
    sums, _ = noisy_sums({"": np.zeros((1, 50_000))}, mechanism, SeededRandomness(torch.Generator().manual_seed(0)))
    places = np.array(wide_places(sites))
    fractions = to_wide(sums[""], sites).reshape(len(places), -1)[places <= 1][1]
    fractions = fractions * places[1] / places[0]
    assert stats.kstest(fractions, stats.uniform(-0.5).cdf).statistic < 0.008


def audited_epsilon(*, epsilon, colluders, noise_share, trials=2000):
    """A bound that holds with 95% confidence, from guessing whether a patient with a false label took part.

    The attacker knows every other patient, and sees the sum without the colluders' noise.
    """
    run = parse_settings({"dp.epsilon": epsilon, "dp.colluders": colluders})
    mechanism = Budget(run, declare(run).stages(), None, sites=4).charge_once(0, "statistics")
    mechanism = Mechanism(noise=noise_share * mechanism.noise, rate=1, steps=1)
    traits = with_constant(shipped(SAMPLE)["traits"][:17].astype(float))
    labels = np.append(traits[:-1, :5].argmax(axis=1), traits[-1, :5].argmin())
    rows = class_head(CLASSES).rows(traits, class_targets(labels, 5))
    randomness, others = SeededRandomness(torch.Generator().manual_seed(0)), 3 - colluders if colluders else 0

    def evidence(patients):
        parts = [noisy_sums({"": own}, mechanism, randomness)[0][""] for own in [rows[:patients], *[rows[:0]] * others]]
        return (sum(parts) - rows[:-1].sum(axis=0)) @ rows[-1]

    # Fixed beforehand: two deviations of the noise, or halfway to the patient.
    threshold = max(2 * mechanism.noise * math.sqrt(1 + others), 0.5)
    found, false_alarms = (sum(evidence(patients) > threshold for _ in range(trials)) for patients in (17, 16))
    least_found = stats.binomtest(found, trials).proportion_ci().low
    most_false = stats.binomtest(false_alarms, trials).proportion_ci().high
    return math.log((least_found - DELTA) / most_false)


@pytest.mark.parametrize(("epsilon", "colluders"), [(1, 0), (4, 0), (4, 1)])
def test_an_audit_stays_under_epsilon_and_exposes_a_tenth_of_the_noise(epsilon, colluders):
    honest, broken = (audited_epsilon(epsilon=epsilon, colluders=colluders, noise_share=share) for share in (1, 0.1))
    print(f"epsilon {epsilon}, colluders {colluders}: at least {honest:.2f}, or {broken:.2f} with a tenth of the noise")
    assert 0 < honest < epsilon < broken
