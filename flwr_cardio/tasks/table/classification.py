"""Learning from the rows of a clinical table, and classifying them."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flwr_cardio.anonymisation.rows import banded, k_anonymous
from flwr_cardio.data.study import Case
from flwr_cardio.data.tables.rows import EncodedRow
from flwr_cardio.data.tables.schema import Schema
from flwr_cardio.evaluation.scores import Performance, Scores
from flwr_cardio.models.table import TableCard, TableModel
from flwr_cardio.settings import TrainSettings
from flwr_cardio.training.task import Examples, Setup, Summary, Task, Totals

# Multiples of `train.server_learning_rate`: with fewer layers, each weight has further to go.
LOGISTIC_STEP = 3
MLP_STEP = 1
# The share of `table.ridge` on each of the MLP's layers, whose shrinkage multiplies.
MLP_RIDGE = 0.2
# Under DP a site's step grows with its size. Only its direction is used, so it is kept far inside `value_range`.
PRIVATE_STEP = 0.01
# Under DP, about the norm of a badly mistaken row's gradient, in units of the default `dp.clip`.
PRIVATE_GRADIENT = 2
POOR_RECALL = 0.5


class TableTask(Task):
    """All but what is predicted."""

    loss_by_example = True
    draws_only_from_generator = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        settings = setup.settings
        self._schema: Schema = setup.schema
        self._private = bool(settings.dp.epsilon)
        self._card = TableCard(
            synthetic=not settings.data.path or self._schema.synthetic,
            table=self._schema,
            banded=self.hierarchy is not None,
            hidden=settings.table.hidden if settings.model == "mlp" else 0,
            whitened=settings.table.whiten and not self._private,
            layers=settings.table.layers,
            activation=settings.table.activation,
            privacy=setup.privacy,
        )

    @property
    def train_settings(self) -> TrainSettings:
        train = self.setup.settings.train
        return replace(
            train,
            server_learning_rate=train.server_learning_rate * (MLP_STEP if self._card.hidden else LOGISTIC_STEP),
            learning_rate=train.learning_rate * (PRIVATE_STEP if self._private and train.method == "signum" else 1),
        )

    def examples(self, cases: Sequence[Case]) -> Examples:
        width = sum(column.width for column in self._schema.columns.values())
        rows = np.array([cast(EncodedRow, case.source).values for case in cases], np.float32).reshape(-1, width)
        return Examples(
            torch.from_numpy(banded(rows, self._schema) if self._card.banded else rows),
            self._targets(cases),
            torch.from_numpy(pd.factorize(np.array([case.patient for case in cases], object))[0]),
        )

    def training_examples(self, cases: Sequence[Case]) -> Examples:
        examples = self.examples(cases)
        if self._private:
            return examples
        assert examples.patients is not None
        k = self.setup.settings.anonymity.k
        rows = k_anonymous(examples.inputs.numpy(), examples.patients.numpy(), self._schema, k)
        return Examples(torch.from_numpy(rows), examples.targets)

    # Each row is encoded and banded by the schema alone, so all can be made at once.
    private_examples = unseen_examples = examples

    def describe(self, examples: Examples) -> Totals:
        totals = {"moments": moments(examples.inputs)}
        if self._card.whitened:
            terms = torch.cat([examples.inputs.nan_to_num(), examples.inputs.isfinite()], dim=1).double()
            totals["products"] = (terms.T @ terms).numpy()
        return totals

    def build_model(self, description: Totals | None) -> nn.Module:
        model = TableModel(self._card)
        if description is not None:
            model.fit_scale(description, balance=self.setup.settings.table.balance)
        return model

    def loss(self, model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
        assert isinstance(model, TableModel)
        # Opacus's hooks make torch warn unless the inputs take gradients too.
        inputs = inputs.detach().requires_grad_(self._private)
        losses, noise = self._losses(model, model(inputs), targets)
        if self._private:
            return losses * PRIVATE_GRADIENT / math.sqrt(len(self._schema.columns))
        ridge = self.setup.settings.table.ridge * (MLP_RIDGE if self._card.hidden else 1)
        if not ridge:
            return losses
        squares = torch.stack([weight.square().sum() for weight in model.parameters() if weight.ndim > 1]).sum()
        return losses + noise * ridge / 2 * squares * (-math.log(10) * model.log10_rows).exp()

    def save(self, model: nn.Module, folder: Path, totals: Totals) -> None:
        assert isinstance(model, TableModel)
        # Under DP only the schema can say that a column has blanks.
        declared = tuple(name for name, column in self._schema.columns.items() if column.missing)
        model.card = model.card.model_copy(update={"learnt_blanks": declared if self._private else model.blanks_seen()})
        model.save(folder)

    @abstractmethod
    def _targets(self, cases: Sequence[Case]) -> Tensor: ...

    @abstractmethod
    def _losses(self, model: TableModel, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor | float]:
        """Each row's, and the factor by which they exceed the negative log-likelihood, which the penalty takes too."""

    def methods(self) -> Mapping[str, str]:
        return {
            "Preparation": "Numbers are cut to their ranges and standardised. Each category has an indicator.",
            "Missing values": "A missing value counts as the mean, and sets a flag from which the model can learn.",
            "Output": "An answer for each row. A row is referred to a person if a value is out of range or of a new "
            "category, or if one is missing that the model never saw missing.",
        }

    def _facts(self, linear: str, predicted: dict[str, str]) -> dict[str, str]:
        k = self.setup.settings.anonymity.k
        treatment = "in public bands" if self._private or k == 1 else f"{k}-anonymous at each site" if k else "exact"
        return {
            "Model": "MLP" if self._card.hidden else linear,
            **predicted,
            "Patients": f"told apart by {self._schema.patient}" if self._schema.patient else "one for each row",
            "Inputs": ", ".join(self._schema.columns),
            "Quasi-identifiers": f"{', '.join(self._schema.quasi)}: {treatment}" if self._schema.quasi else "none",
        }


class TableClassification(TableTask):
    def describe(self, examples: Examples) -> Totals:
        counts = examples.targets.bincount(minlength=len(self._schema.classes)).numpy()
        return {**super().describe(examples), "classes": counts}

    def summarise(self, totals: Totals, performance: Performance) -> Summary:
        return Summary(list(self._warnings(performance.overall)))

    def facts(self) -> Mapping[str, str]:
        return self._facts("logistic regression", {"Label": self._schema.label})

    def methods(self) -> Mapping[str, str]:
        weighted = self.setup.settings.table.balance or self._schema.weights
        weights = "Classes are weighted in training, and the probabilities are not corrected for that."
        return {
            **super().methods(),
            "Threshold": "The most probable class is the answer.",
            "Class imbalance": weights if weighted else "It is not corrected for.",
        }

    def _targets(self, cases: Sequence[Case]) -> Tensor:
        return torch.tensor([self._schema.classes.index(str(case.label)) for case in cases], dtype=torch.int64)

    def _losses(self, model: TableModel, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor | float]:
        return nn.functional.cross_entropy(outputs, targets, model.log_weights.exp(), reduction="none"), 1

    def _warnings(self, scores: Scores) -> Iterator[str]:
        recalls = {name: own.estimates["recall"].value for name, own in scores.parts.items()}
        missed = [name for name, recall in recalls.items() if recall is not None and recall < POOR_RECALL]
        if missed and not self.setup.settings.table.balance and not self._schema.weights:
            remedy = "Give the schema `weights`" if self._private else "Set `table.balance=true`"
            names = " and ".join(f"the class {name!r}" for name in missed)
            yield f"Most rows of {names} were missed. {remedy} to make rare classes count more."


def moments(columns: Tensor) -> NDArray[np.float64]:
    """The count, sum and sum of squares of each column's known values."""
    columns = columns.double()
    return torch.stack([columns.isfinite().sum(0), columns.nansum(0), columns.square().nansum(0)]).numpy()
