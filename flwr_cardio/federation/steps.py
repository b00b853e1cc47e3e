"""The steps of a stage, the label that says which step a sum belongs to, and how far a run has come."""

from dataclasses import dataclass, field

from flwr_cardio.crypto.wire import WireModel
from flwr_cardio.plugin.coordinator import Cost

# In order. The rounds lie between the second and the third, and count from 1.
DESCRIBE, DECIDE, EVALUATE, FINISH = -1, 0, 2**31, 2**31 + 1


class StepLabel(WireModel):
    """It is public and authenticated with its sum, so the server cannot pass one sum off as another."""

    stage: int
    step: int
    skips_stage: bool = False
    """The sites' verdict in DECIDE. The server cannot read whether enough of them have examples."""


@dataclass
class RunProgress:
    """The step that is under way, and what each stage's finished rounds have cost."""

    stage: int = 0
    step: int = DESCRIBE
    costs: dict[int, list[Cost]] = field(default_factory=dict)

    def enter(self, stage: int, step: int) -> bool:
        """False for a step that was finished before the run stopped."""
        if (stage, step) < (self.stage, self.step):
            return False
        self.stage, self.step = stage, step
        return True
