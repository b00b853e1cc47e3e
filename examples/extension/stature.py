"""`task=stature`, declared. The server imports this module too, so it only names the classes that need torch."""

from dataclasses import dataclass

from pydantic import PositiveInt

from flwr_cardio.data.cohort.labelled import StudyReader
from flwr_cardio.tasks.declaration import Declaration, Stage


class Stature(Declaration):
    """Guesses the diagnosis from how much taller a patient is than the average of all sites."""

    reader = StudyReader()

    @dataclass(frozen=True)
    class Options:
        hidden: PositiveInt = 8
        """`stature.hidden`: the width of the hidden layer."""

    def fold_stages(self) -> list[Stage]:
        return [
            Stage("mean height", "cardio_extension:MeanHeight", share=0.1),
            Stage("guess", "cardio_extension:Guess", rounds=self.settings.rounds, epochs=self.settings.train.epochs),
        ]
