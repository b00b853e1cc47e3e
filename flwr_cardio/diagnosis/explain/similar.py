"""The patients of a site's own cohort who are nearest to a study, by a metric that comes from the classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flwr_cardio.data.cohort.leaks import Marks
from flwr_cardio.data.study import Case
from flwr_cardio.diagnosis.explain.probe import Probe
from flwr_cardio.imaging.function import cardiac_function
from flwr_cardio.imaging.measures import Floats
from flwr_cardio.report.case.content import Neighbour

PROBES = 128
NEIGHBOURS = 5
BATCH = 512


class Metric:
    """Half of a squared distance lies in the logits, and half in the measures, each weighted by its effect on them.

    Logits alone would call any two clear infarcts alike, and with two classes would put all patients on one line.
    The weights depend on the model only, not on the cohort.
    """

    def __init__(self, model: Probe, baseline: Tensor) -> None:
        self._model = model
        offsets = torch.randn(PROBES, 1, baseline.shape[1], generator=torch.Generator().manual_seed(0))
        probes = (baseline + offsets * (model.classifier.gain > 0)).requires_grad_()
        logits = self._centred_logits(probes)
        slopes = [torch.autograd.grad(own.sum(), probes, retain_graph=True)[0].sum(dim=1) for own in logits.T]
        self._weights = torch.cat(slopes).square().mean(dim=0).sqrt()
        # Two probes then lie about 1 apart.
        self._sizes = [2 * part.var(dim=0).sum().sqrt().clamp(min=1e-9) for part in self._parts(probes.detach())]

    def embed(self, inputs: Tensor) -> NDArray[np.float32]:
        """(study, phase, feature) to points whose Euclidean distance is the metric."""
        batches = (zip(self._parts(batch), self._sizes, strict=True) for batch in torch.split(inputs, BATCH))
        return torch.cat([torch.cat([part / size for part, size in parts], dim=1) for parts in batches]).numpy()

    def _parts(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self._centred_logits(inputs), (inputs * self._weights).flatten(1)

    def _centred_logits(self, inputs: Tensor) -> Tensor:
        logits = self._model.logits(inputs)
        return logits - logits.mean(dim=1, keepdim=True)


@dataclass(frozen=True, eq=False)
class CohortStudy:
    """One study of the cohort."""

    case: Case
    curves: Floats
    """(frame, measure)"""
    features: NDArray[np.float32]
    marks: Marks
    """Of its images, by which a copy is known under any name."""


class _Listed(NamedTuple):
    """Without the case, whose source holds every image's header: a neighbourhood goes to a worker with each report."""

    id: str
    patient: str
    label: str | None
    body_surface_m2: float | None
    curves: Floats

    def at(self, distance: float) -> Neighbour:
        function = cardiac_function(self.curves, self.body_surface_m2)
        return Neighbour(self.id, self.label, distance, self.curves, function)


class Neighbourhood:
    def __init__(self, model: Probe, baseline: Tensor, others: Sequence[CohortStudy]) -> None:
        self._metric = Metric(model, baseline)
        self._others = [
            _Listed(own.case.id, own.case.patient, own.case.label, own.case.covariates.body_surface_m2, own.curves)
            for own in others
        ]
        self._points = self._metric.embed(model.inputs([other.features for other in others]))
        self._marks = np.concatenate([other.marks for other in others])
        self._owners = np.repeat(np.arange(len(others)), [len(other.marks) for other in others])
        self.patients = len({other.patient for other in self._others})

    def nearest(self, inputs: Tensor, patient: str, marks: Marks) -> list[Neighbour]:
        """One study a patient, and none of this patient or of one who shares an image."""
        copies = np.unique(self._owners[np.isin(self._marks, marks)])
        taken = {patient, *(self._others[index].patient for index in copies)}
        distances = np.linalg.norm(self._points - self._metric.embed(inputs[None]), axis=1)
        found: list[Neighbour] = []
        for index in np.argsort(distances, kind="stable"):
            other = self._others[index]
            if other.patient not in taken and len(found) < NEIGHBOURS:
                taken.add(other.patient)
                found.append(other.at(float(distances[index])))
        return found
