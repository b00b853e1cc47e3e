import re
from types import SimpleNamespace

import torch

from flwr_cardio.settings import Settings
from flwr_cardio.training.task import Examples
from simulations.privacy import __main__ as privacy


def test_the_attack_finds_a_model_that_memorises_and_no_other():
    members, others = (Examples(torch.full((6, 1), value), torch.zeros(6, dtype=int)) for value in (0.9, 0.5))
    assert privacy.membership_auc(SimpleNamespace(probabilities=lambda inputs: inputs), members, others) == 1
    assert privacy.membership_auc(SimpleNamespace(probabilities=torch.ones_like), members, others) == 0.5


def test_a_tiny_cohort_learns_with_and_without_dp(monkeypatch, capsys):
    monkeypatch.setattr(privacy, "UNSEEN", 20)
    privacy.compare([40], Settings().replace({"rounds": 6, "pretrained": True}))
    conditions = re.findall(r"(\d\.\d\d) /", capsys.readouterr().out)[: len(privacy.RUNS)]
    assert min(map(float, conditions)) >= 0.5
