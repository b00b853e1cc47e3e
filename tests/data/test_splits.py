from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flwr_cardio.data.cohort.splits import assign_folds, deal_to_sites
from flwr_cardio.data.site_data import SiteData
from flwr_cardio.errors import TooFewPatientsError
from flwr_cardio.settings import Settings
from flwr_cardio.tasks.registry import deal_cohort

cohorts = st.lists(st.sampled_from("ABC"), min_size=8, max_size=60).map(
    lambda xs: dict(zip(map(str, range(60)), xs, strict=False))
)


@given(cohorts, st.integers(2, 8), st.integers(0, 99), st.sampled_from([assign_folds, deal_to_sites]))
def test_even_parts_differ_by_one_patient_at_most_in_all_and_in_each_class(labels, parts, seed, deal):
    homes = deal(labels, parts, seed)
    assert homes.keys() == labels.keys()
    for wanted in ("A", "B", "C", "ABC"):
        sizes = np.bincount([homes[patient] for patient in labels if labels[patient] in wanted], minlength=parts)
        assert np.ptp(sizes) <= 1
    assert deal(dict(reversed(labels.items())), parts, seed) == homes


@given(cohorts, st.integers(2, 8), st.floats(0.001, 10))
def test_skew_leaves_no_site_empty(labels, sites, alpha):
    assert set(deal_to_sites(labels, sites, 0, alpha=alpha).values()) == set(range(sites))


def test_a_small_alpha_gathers_each_class_at_few_sites():
    labels = {str(n): "ABCDE"[n % 5] for n in range(1000)}

    def largest_share(alpha):
        counts = Counter((labels[patient], site) for patient, site in deal_to_sites(labels, 4, 0, alpha=alpha).items())
        return np.mean([max(counts[label, site] for site in range(4)) / 200 for label in "ABCDE"])

    assert largest_share(0.05) > 0.75
    assert largest_share(100) < 0.35


def test_more_sites_than_patients_is_an_error():
    with pytest.raises(TooFewPatientsError, match="3 labelled patients cannot fill 4 sites"):
        deal_to_sites({"a": "A", "b": "B", "c": "A"}, 4, 0)


def test_each_patient_is_tested_once_at_one_site_whatever_the_sites():
    settings = Settings().replace({"data.patients": 40, "folds": 4})

    def tested(sites):
        shards = deal_cohort(settings, sites)
        return [sorted(case.patient for shard in shards for case in shard.split(fold)[1]) for fold in range(4)]

    assert tested(3) == tested(7)
    assert sorted(Counter(patient for fold in tested(3) for patient in fold).values()) == [1] * 40


def test_a_patients_studies_stay_on_one_side():
    (shard,) = deal_cohort(Settings().replace({"data.patients": 10}), 1)
    repeats = [replace(case, id=f"{case.id} again") for case in shard.cases]
    training, unseen = SiteData([*shard.cases, *repeats], shard.folds, shard.classes).split(0)
    assert (len(training), len(unseen)) == (16, 4)
    assert not {case.patient for case in training} & {case.patient for case in unseen}


def test_each_phantom_hospital_has_a_scanner_of_its_own():
    scanners = [{case.source.scanner for case in shard.cases} for shard in deal_cohort(Settings(), 3)]
    assert [len(own) for own in scanners] == [1, 1, 1]
    assert len(set.union(*scanners)) == 3
