"""A command's results, together with what they leave out."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from flwr_cardio.data.study import Skipped

Item = TypeVar("Item")


class Results(list[Item]):
    """A list with an item for each study that could be used."""

    def __init__(self, items: Iterable[Item], lost: Sequence[Skipped]) -> None:
        super().__init__(items)
        self.lost = lost
        """The studies, files and slices that could not, each with its reason."""
