from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flwr_cardio.anonymisation.covariates import Hierarchy
from flwr_cardio.data.phantom import draw_patient
from flwr_cardio.data.study import Case, Covariates

PEOPLE = st.builds(
    Covariates,
    st.none() | st.integers(0, 110),
    st.sampled_from([None, "F", "M"]),
    st.none() | st.integers(140, 200),
    st.none() | st.integers(40, 150),
)


def site(seed, size):
    return [Case(f"{n}", f"{n}", None, covariates=draw_patient(seed, n).covariates) for n in range(size)]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 60), PEOPLE), max_size=90), st.integers(2, 7))
def test_k_people_share_whatever_is_known(studies, k):
    cases = [Case(f"{n}", f"{person}", None, covariates=known) for n, (person, known) in enumerate(studies)]
    sharing = defaultdict(set)
    for case in Hierarchy().k_anonymous(cases, k):
        sharing[case.covariates].add(case.patient)
    people = {case.patient for case in cases}
    assert sum(map(len, sharing.values())) == len(people)
    if len(people) >= k:
        assert min(map(len, sharing.values())) >= k
    else:
        assert all((c.age, c.sex, c.height_cm, c.weight_kg) == (None,) * 4 for c in sharing)


def test_most_of_body_size_survives_at_a_site_of_sixteen():
    sites = [site(seed, 16) for seed in range(30)]
    exact = np.log([case.covariates.body_surface_m2 for cases in sites for case in cases])
    seen = np.log([case.covariates.body_surface_m2 for cases in sites for case in Hierarchy().k_anonymous(cases, 5)])
    assert 1 - np.mean((exact - seen) ** 2) / exact.var() > 0.75


def test_a_large_site_keeps_sex_and_most_ages():
    cases = site(0, 600)
    pairs = [(a.covariates, b.covariates) for a, b in zip(cases, Hierarchy().k_anonymous(cases, 5), strict=True)]
    assert all(seen.sex in (None, exact.sex) for exact, seen in pairs)
    assert np.mean([seen.sex == exact.sex for exact, seen in pairs]) > 0.9
    assert np.mean([seen.age is not None and abs(seen.age - exact.age) <= 10 for exact, seen in pairs]) > 0.8


def test_one_new_patient_falls_in_the_finest_bands():
    seen = Hierarchy().finest(Covariates(101, "F", 171, 83))
    assert (seen.age, seen.sex) == (95, "F")
    assert (seen.body_surface_m2, seen.body_mass_index) == pytest.approx((2.0, 27.5))
