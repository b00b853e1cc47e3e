"""Predicting numbers from the rows of a table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flwr_cardio.data.study import Case
from flwr_cardio.data.tables.rows import EncodedRow
from flwr_cardio.evaluation.predictions import Predictions
from flwr_cardio.evaluation.scores import Performance
from flwr_cardio.models.table import TableModel
from flwr_cardio.tasks.table.classification import TableClassification, TableTask, moments
from flwr_cardio.training.regression_metrics import conformal_margin, count_residuals
from flwr_cardio.training.task import Examples, Setup, Summary, Totals

# In standard deviations of a target.
LEAST_NOISE = 1e-4


def table_task(setup: Setup) -> TableTask:
    return TableRegression(setup) if setup.schema and setup.schema.targets else TableClassification(setup)


class TableRegression(TableTask):
    def describe(self, examples: Examples) -> Totals:
        """`shares` sums the values as shares of their range, which suit the encrypted sum in any unit."""
        shares = [
            np.interp(scale.from_unit(units), scale.range or (), (0, 1)).sum()
            for scale, units in zip(self._schema.targets.values(), examples.targets.double().numpy().T, strict=True)
        ]
        return {**super().describe(examples), "target moments": moments(examples.targets), "shares": np.array(shares)}

    def monitor(self, model: nn.Module, unseen: Examples) -> Totals:
        errors = np.abs(self._predict(model, unseen).clip(-1, 1) - unseen.targets.numpy())
        return {"Error on test patients, % of the range": np.array([100 * errors.sum() / 2, errors.size])}

    def predictions(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Predictions:
        baseline = cast(TableModel, model).target_baseline.cpu().double().numpy()
        units = self._predict(model, unseen)
        return Predictions.of_units(cases, self._truth(cases), units, baseline, list(self._schema.targets.values()))

    def evaluate(self, model: nn.Module, cases: Sequence[Case], unseen: Examples) -> Totals:
        residuals = count_residuals(
            self._predict(model, unseen), self._truth(cases), list(self._schema.targets.values())
        )
        return {**super().evaluate(model, cases, unseen), "residuals": residuals}

    def summarise(self, totals: Totals, performance: Performance) -> Summary:
        parts = performance.overall.parts
        useless = ", ".join(name for name, own in parts.items() if (own.estimates["r2"].value or 0) <= 0)
        warning = (
            f"These targets are predicted no better than by their mean: {useless}. Check that each varies, has no "
            "mistyped value, and has no `range` vastly wider than its values."
        )
        return Summary([warning] if useless else [])

    def facts(self) -> Mapping[str, str]:
        return self._facts("linear regression", {})

    def save(self, model: nn.Module, folder: Path, totals: Totals) -> None:
        """Under DP no residuals are sent, so there are no intervals."""
        assert isinstance(model, TableModel)
        margins = zip(self._schema.targets, map(conformal_margin, totals.get("residuals", ())), strict=False)
        model.card = model.card.model_copy(update={"margins": {name: own for name, own in margins if own}})
        super().save(model, folder, totals)

    def _truth(self, cases: Sequence[Case]) -> NDArray[np.float64]:
        return np.array([cast(EncodedRow, case.source).targets for case in cases]).reshape(
            -1, len(self._schema.targets)
        )

    def _targets(self, cases: Sequence[Case]) -> Tensor:
        units = [s.to_unit(own) for s, own in zip(self._schema.targets.values(), self._truth(cases).T, strict=True)]
        return torch.from_numpy(np.stack(units, axis=1, dtype=np.float32))

    def _losses(self, model: TableModel, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor | float]:
        """Squared errors are divided by the batch's RMSE, so that a noisy target does not drown a nearly exact one.

        Under DP a row's loss may not depend on the batch.
        """
        errors = outputs - (targets - model.target_mean) / model.target_log_deviation.exp()
        if self.setup.settings.table.loss == "absolute":
            return errors.abs().mean(1), errors.detach().abs().mean() / errors.shape[1]
        squares = errors.square()
        if self._private:
            return squares.mean(1) / 2, 1
        noise = squares.detach().mean(0).sqrt().clamp(min=LEAST_NOISE)
        return (squares / noise).mean(1) / 2, noise.mean() / len(noise)

    @torch.inference_mode()
    def _predict(self, model: nn.Module, examples: Examples) -> NDArray[np.float64]:
        assert isinstance(model, TableModel)
        return model.to_units(model.eval()(examples.inputs.to(model.mean.device)))
