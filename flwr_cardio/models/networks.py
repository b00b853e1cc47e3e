"""The diagnostic networks that `model` can name. Each maps (study, phase, feature) to (study, class) logits."""

from collections.abc import Callable

from torch import Tensor, nn

from flwr_cardio.extensions import look_up
from flwr_cardio.models.mf_lstm import MfLstm, dense_head, stacked_lstm
from flwr_cardio.models.mf_scan import MfScan
from flwr_cardio.settings import LstmSettings

NetworkFactory = Callable[[int, int, LstmSettings], nn.Module]
"""Takes the numbers of features and of classes, and the `lstm.*` settings."""


class PlainLstm(nn.Module):
    """The paper's baseline: one LSTM over the whole cycle."""

    def __init__(self, features: int, classes: int, sizes: LstmSettings) -> None:
        super().__init__()
        self.lstm = stacked_lstm(features, sizes)
        self.dropout = nn.Dropout(sizes.dropout)
        self.dense = dense_head(classes, sizes)

    def forward(self, cycles: Tensor) -> Tensor:
        logits: Tensor = self.dense(self.dropout(self.lstm(cycles)[0][:, -1]))
        return logits


NETWORKS: dict[str, NetworkFactory] = {"mf_lstm": MfLstm, "lstm": PlainLstm, "mf_scan": MfScan}
NETWORK_NAMES = {"mf_lstm": "MF-LSTM", "mf_scan": "MF-Scan", "lstm": "LSTM"}


def build_network(name: str, features: int, classes: int, sizes: LstmSettings) -> nn.Module:
    return look_up("model", name, NETWORKS)(features, classes, sizes)
