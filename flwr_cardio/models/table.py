"""A linear model or an MLP over encoded rows, and its model folder."""

from collections.abc import Mapping
from itertools import compress, pairwise
from pathlib import Path
from typing import Any, Literal, Self, cast

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from flwr_cardio import __version__
from flwr_cardio.data.tables.schema import HALF_RANGE, Schema
from flwr_cardio.errors import ModelError
from flwr_cardio.models.files import (
    SCALE_NAME,
    TABLE_WEIGHTS_NAME,
    Privacy,
    is_exported,
    model_folder,
    read_card,
    weights_file,
    write_model,
)
from flwr_cardio.models.weights import get_weights, set_weights

# In standard deviations, so that one mistyped value cannot decide a step.
INPUT_LIMIT = 6
LEAST_DEVIATION = 1e-3
# In standard deviations. Whitening magnifies no combination of inputs by more than its inverse.
WHITENING_FLOOR = 0.02
ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU}


class TableCard(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    task: Literal["table"] = "table"
    written_by: str = __version__
    synthetic: bool
    table: Schema
    banded: bool
    """Whether it takes quasi-identifiers in public bands."""
    hidden: int
    """The width of the MLP's hidden layers; 0 for a linear model."""
    layers: int = 2
    activation: Literal["relu", "silu"] = "relu"
    whitened: bool = False
    margins: dict[str, float] = {}
    """Half of each target's conformal interval, on the scale of `NumberRange.to_unit`. Absent where there is none."""
    privacy: Privacy | None = None
    learnt_blanks: tuple[str, ...] = ()
    """The inputs that the model is known to have seen blank. It has no ground for a row that lacks another."""


class TableModel(nn.Module):
    """A value that is not known counts as the mean, and sets a flag of its column from which the model can learn."""

    mean: Tensor
    log_deviation: Tensor
    """Logarithms keep their precision in the encrypted sum, and stay within its range."""
    whitening: Tensor
    """A square matrix, kept flat, since the encrypted sum holds matrices only within `value_range`."""
    log_weights: Tensor
    """Of each class in the loss."""
    log10_rows: Tensor
    """How many it is trained on, at all sites together; 0 under DP."""
    target_mean: Tensor
    target_log_deviation: Tensor
    """Both on the scale of `NumberRange.to_unit`."""
    target_baseline: Tensor
    """The plain mean of each target, on that scale. Under DP, the middle of its range."""

    def __init__(self, card: TableCard) -> None:
        super().__init__()
        self.card, schema = card, card.table
        columns = [column for column in schema.columns.values() for _ in range(column.width)]
        self._numbers = torch.tensor([column.range is not None for column in columns])
        self._starts = [span.start for span in schema.spans.values()]
        self.register_buffer("mean", torch.tensor([0.0 if column.range else 1 / column.width for column in columns]))
        self.register_buffer("log_deviation", torch.zeros(len(columns)))
        self.register_buffer("log10_rows", torch.zeros(1))
        if card.whitened:
            self.register_buffer("whitening", torch.eye(len(columns)).flatten())
        if targets := len(schema.targets):
            self.register_buffer("target_mean", torch.zeros(targets))
            self.register_buffer("target_log_deviation", torch.full((targets,), 1 / HALF_RANGE).log())
            self.register_buffer("target_baseline", torch.zeros(targets))
        else:
            weights = [schema.weights.get(name, 1.0) for name in schema.classes]
            self.register_buffer("log_weights", torch.tensor(weights).log())
        widths = [len(columns) + len(self._starts), *[card.hidden] * (card.layers if card.hidden else 0)]
        self.body = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            self.body.extend([nn.Linear(inputs, outputs), ACTIVATIONS[card.activation]()])
        self.head = nn.Linear(widths[-1], targets or len(schema.classes))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        nn.init.zeros_(self._flag_weights())

    def forward(self, rows: Tensor) -> Tensor:
        """Logits, or standardised targets."""
        outputs: Tensor = self.head(self.body(self.standardise(rows)))
        return outputs

    @torch.inference_mode()
    def network_outputs(self, inputs: NDArray[np.float32]) -> NDArray[np.float64]:
        """Of rows that are standardised already."""
        return np.asarray(self.head(self.body(torch.from_numpy(inputs))).numpy(), np.float64)

    def standardise(self, rows: Tensor) -> Tensor:
        """What the first layer takes."""
        standard = ((rows - self.mean) / self.log_deviation.exp()).nan_to_num().clamp(-INPUT_LIMIT, INPUT_LIMIT)
        if self.card.whitened:
            standard = (standard @ self.whitening.view(len(self.mean), -1)).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        return torch.cat([standard, rows[:, self._starts].isnan()], dim=1)

    def blanks_seen(self) -> tuple[str, ...]:
        """A flag's weights start at zero, and only a row that sets it, or the noise of DP, moves them."""
        return tuple(compress(self.card.table.columns, self._flag_weights().any(dim=0).tolist()))

    def _flag_weights(self) -> Tensor:
        first = cast(nn.Linear, self.body[0] if self.card.hidden else self.head)
        return first.weight[:, len(self.mean) :]

    def to_units(self, outputs: Tensor) -> NDArray[np.float64]:
        """From the last layer's outputs to (row, target) on the scale of `NumberRange.to_unit`."""
        return (self.target_mean.cpu() + self.target_log_deviation.cpu().exp() * outputs.cpu().double()).numpy()

    @torch.no_grad()
    def fit_scale(self, totals: Mapping[str, NDArray[Any]], *, balance: bool) -> None:
        """Categories are only centred: scaling would magnify a rare one."""
        mean, deviation = _mean_and_deviation(totals["moments"])
        self.mean.copy_(mean)
        self.log_deviation.copy_(deviation.where(self._numbers & (deviation > LEAST_DEVIATION), 1).log())
        if self.card.whitened:
            self._fit_whitening(torch.tensor(totals["products"]), max(totals["moments"][0].max(), 1))
        if self.card.table.targets:
            self._fit_targets(totals)
        else:
            self._fit_classes(totals, balance=balance)

    def _fit_whitening(self, products: Tensor, rows: float) -> None:
        """`products` sums those of each row's values, with 0 where unknown, and its flags for being known."""
        to_standard = torch.cat([torch.eye(len(self.mean)), -self.mean.diag()]).double() / self.log_deviation.exp()
        variances, directions = torch.linalg.eigh(to_standard.T @ products.double() @ to_standard / rows)
        self.whitening.copy_((directions / (variances + WHITENING_FLOOR**2).sqrt() @ directions.T).flatten())

    def _fit_targets(self, totals: Mapping[str, NDArray[Any]]) -> None:
        mean, deviation = _mean_and_deviation(totals["target moments"])
        self.target_mean.copy_(mean)
        self.target_log_deviation.copy_(deviation.clamp(min=LEAST_DEVIATION).log())
        rows = max(totals["target moments"][0, 0], 1)
        self.log10_rows.fill_(np.log10(rows))
        for n, (scale, share) in enumerate(zip(self.card.table.targets.values(), totals["shares"] / rows, strict=True)):
            assert scale.range
            self.target_baseline[n] = float(scale.to_unit(np.array(np.interp(share, (0, 1), scale.range))))

    def _fit_classes(self, totals: Mapping[str, NDArray[Any]], *, balance: bool) -> None:
        log_counts = torch.tensor(totals["classes"], dtype=torch.float32).clamp(min=1).log()
        self.log10_rows.copy_(log_counts.exp().sum().log10())
        if balance:
            self.log_weights.copy_((log_counts.exp().mean().log() - log_counts).clamp(max=INPUT_LIMIT))
        prior = log_counts + self.log_weights
        self.head.bias.copy_((prior - prior.mean()).clamp(-INPUT_LIMIT / 2, INPUT_LIMIT / 2))

    def save(self, folder: Path, *, layers: bool = True) -> None:
        """Without `layers`, only the scaling is kept: all that a client of the inference service needs."""
        weights = {name: array for name, array in get_weights(self).items() if layers or name in self._buffers}
        write_model(folder, self.card, {TABLE_WEIGHTS_NAME if layers else SCALE_NAME: weights})

    @classmethod
    def load(cls, folder: Path, *, layers: bool = True) -> Self:
        """Without `layers`, the folder may lack their weights, which are then NaN."""
        folder = model_folder(folder)
        path = weights_file(folder) if layers or not is_exported(folder) else folder / SCALE_NAME
        try:
            model = cls(TableCard.model_validate(read_card(folder)))
            absent = {} if layers else {name: np.full(tuple(p.shape), np.nan) for name, p in model.named_parameters()}
            set_weights(model, absent | safetensors.numpy.load_file(path))
        except (OSError, RuntimeError, ValueError, safetensors.SafetensorError) as error:
            raise ModelError(f"{folder} holds no sound table model. Copy it again, or upgrade flwr-cardio.") from error
        return model.eval()


def _mean_and_deviation(moments: NDArray[Any]) -> tuple[Tensor, Tensor]:
    count, total, squares = torch.tensor(moments, dtype=torch.float64)
    mean = total / count.clamp(min=1)
    return mean, (squares / count.clamp(min=1) - mean**2).clamp(min=0).sqrt()
