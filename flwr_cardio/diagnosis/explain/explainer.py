"""All four explanations of one answer."""

from collections.abc import Sequence

import numpy as np

from flwr_cardio.data.cohort.leaks import mark_images
from flwr_cardio.data.study import Covariates
from flwr_cardio.diagnosis.explain.attribution import attribute
from flwr_cardio.diagnosis.explain.hearts import average_heart, typical_hearts
from flwr_cardio.diagnosis.explain.probe import Probe
from flwr_cardio.diagnosis.explain.saliency import Occluder, region_saliency
from flwr_cardio.diagnosis.explain.similar import CohortStudy, Neighbourhood
from flwr_cardio.imaging.features import FEATURES, cycle_features
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.segments import SEGMENTS
from flwr_cardio.models.classifier import Classifier
from flwr_cardio.models.folder import ModelCard
from flwr_cardio.report.case.content import Explanations


class Explainer:
    """What depends only on the model and the cohort is worked out once."""

    def __init__(self, classifier: Classifier, card: ModelCard, cohort: Sequence[CohortStudy] = ()) -> None:
        self.model, self._card, phases = Probe(classifier), card, card.imaging.phases
        self.average = average_heart(self.model, phases)
        self.baseline = self.model.inputs(self.average.features(phases))
        self.typical = dict(zip(card.classes, typical_hearts(self.model, self.average, phases), strict=True))
        self._cohort = Neighbourhood(self.model, self.baseline, cohort) if cohort else None

    def explain(self, heart: OutlinedHeart, covariates: Covariates, label: str, patient: str = "") -> Explanations:
        """`covariates` are as the model takes them. No study of `patient` counts as similar."""
        phases, diagnosis = self._card.imaging.phases, self._card.classes.index(label)
        inputs = self.model.inputs(cycle_features(heart.curves, covariates, phases))
        regions = region_saliency(self.model, self.occluder(heart, covariates), diagnosis)
        nearest = self._cohort.nearest(inputs, patient, mark_images(heart.study)) if self._cohort else []
        # A covariate's categories are shown as one, so that the page does not tell which is the patient's.
        covariate_spans = self._card.sheet.spans if self._card.sheet else {}
        starts = [*range(len(FEATURES)), *(len(FEATURES) + span.start for span in covariate_spans.values())]
        return Explanations(
            label=label,
            inputs=[*FEATURES, *covariate_spans],
            attribution=np.add.reduceat(attribute(self.model, inputs, self.baseline, diagnosis), starts, axis=1),
            segments=regions[: len(SEGMENTS)],
            rv=regions[len(SEGMENTS) :],
            average=self.average.cycle(phases),
            average_label=self._card.classes[int(self.model.logits(self.baseline[None]).argmax())],
            typical={name: typical.cycle(phases) for name, typical in self.typical.items()},
            similar=nearest,
            cohort_patients=self._cohort.patients if self._cohort else 0,
        )

    def occluder(self, heart: OutlinedHeart, covariates: Covariates) -> Occluder:
        return Occluder(heart.anatomy, heart.study.spacing, heart.curves, covariates, self.average, len(self.baseline))
