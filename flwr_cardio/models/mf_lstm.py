"""The multi-faceted LSTM."""

import torch
from torch import Tensor, nn

from flwr_cardio.settings import LstmSettings


class MfLstm(nn.Module):
    """One LSTM for each of n equal segments of the cycle, an LSTM that merges their last outputs, two dense layers.

    Maps (study, phase, feature) to logits, (study, class); their softmax is the diagnosis.
    """

    def __init__(self, features: int, classes: int, sizes: LstmSettings) -> None:
        super().__init__()
        self.parallel = nn.ModuleList(stacked_lstm(features, sizes) for _ in range(sizes.segments))
        self.merging = nn.LSTM(sizes.hidden, sizes.hidden, batch_first=True)
        self.dropout = nn.Dropout(sizes.dropout)
        self.dense = dense_head(classes, sizes)

    def forward(self, cycles: Tensor) -> Tensor:
        segments = cycles.chunk(len(self.parallel), dim=1)
        summaries = [lstm(segment)[0][:, -1] for lstm, segment in zip(self.parallel, segments, strict=True)]
        merged = self.merging(self.dropout(torch.stack(summaries, dim=1)))[0][:, -1]
        logits: Tensor = self.dense(self.dropout(merged))
        return logits


def stacked_lstm(features: int, sizes: LstmSettings) -> nn.LSTM:
    between_layers = sizes.dropout if sizes.layers > 1 else 0.0
    return nn.LSTM(features, sizes.hidden, sizes.layers, batch_first=True, dropout=between_layers)


def dense_head(classes: int, sizes: LstmSettings) -> nn.Module:
    return nn.Sequential(nn.Linear(sizes.hidden, sizes.hidden), nn.ReLU(), nn.Linear(sizes.hidden, classes))
