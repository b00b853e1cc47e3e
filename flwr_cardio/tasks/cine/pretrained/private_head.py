"""The stage that learns a head under DP, from one noisy sum."""

from flwr_cardio.data.site_data import SiteData
from flwr_cardio.tasks.cine.diagnosis import CineDiagnosis
from flwr_cardio.tasks.cine.estimation import CineEstimation
from flwr_cardio.training.statistic import Statistic
from flwr_cardio.training.task import Totals


class HeadSums(Statistic):
    def rows(self, data: SiteData) -> Totals:
        task = CineEstimation(self.setup) if self.setup.outcome.targets else CineDiagnosis(self.setup)
        assert task.start is not None
        return task.start.rows(task.training_examples(data.cases))
