import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from flwr_cardio.errors import TooFewPatientsError
from flwr_cardio.training.metrics import count_outcomes, score


@pytest.mark.parametrize("confidence", [0.5, 3])
def test_scores_from_summed_counts_agree_with_scikit_learn(confidence):
    random = np.random.default_rng(0)
    truth = random.choice(4, 200, p=[0.5, 0.3, 0.15, 0.05])
    probabilities = softmax(confidence * (np.eye(4)[truth] + random.normal(size=(200, 4))), axis=1)
    sites = [count_outcomes(probabilities[part], truth[part]) for part in np.split(np.arange(200), [0, 13, 120])]
    scores = score({name: sum(site[name] for site in sites) for name in sites[0]}, "abcd")

    predicted = probabilities.argmax(axis=1)
    assert scores.confusion == metrics.confusion_matrix(truth, predicted).tolist()
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
    reference = metrics.precision_recall_fscore_support(truth, predicted, average="macro")[:3]
    assert (scores.precision, scores.recall, scores.f1) == pytest.approx(reference)
    assert scores.auc == pytest.approx(metrics.roc_auc_score(truth, probabilities, multi_class="ovr"), abs=0.005)


def test_a_class_without_test_patients_does_not_lower_the_means():
    scores = score(count_outcomes(np.eye(3)[[0, 1, 1]], np.array([0, 1, 1])), "abc")
    assert (scores.precision, scores.recall, scores.f1, scores.auc) == (1, 1, 1, 1)
    assert scores.per_class["c"]["recall"] is None


def test_no_test_patients_is_an_error():
    with pytest.raises(TooFewPatientsError):
        score(count_outcomes(np.zeros((0, 2)), np.zeros(0, int)), "ab")
