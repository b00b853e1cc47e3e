"""Everything that quality control can find, and what follows from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

Part = Literal["lv", "rv", "myocardium"]
"""A ventricle stands for its volumes and ejection fraction, the myocardium for its mass and its walls."""

HEART: tuple[Part, ...] = ("lv", "rv", "myocardium")
VENTRICLES: tuple[Part, ...] = ("lv", "rv")
LEFT: tuple[Part, ...] = ("lv", "myocardium")


class Harm(Enum):
    """Every problem refers its study. Each level does more than the one before."""

    DOUBTFUL = 1
    """The measures still say something of the heart, so the study is trained on."""
    MISLEADING = 2
    """The study is not trained on, and no diagnosis is shown for it."""
    MEANINGLESS = 3
    """The ejection fractions that it spoils are withheld too."""


@dataclass(frozen=True)
class Problem:
    code: str
    """Fixed, for programs."""
    reason: str
    spoils: tuple[Part, ...]

    @property
    def harm(self) -> Harm:
        return _HARMS[self.code]


PROBLEMS: dict[str, Problem] = {}
"""By code, with causes before what they cause."""
_HARMS: dict[str, Harm] = {}


def _declare(code: str, harm: Harm, spoils: tuple[Part, ...], reason: str) -> Problem:
    PROBLEMS[code], _HARMS[code] = Problem(code, reason, spoils), harm
    return PROBLEMS[code]


LOST_SLICES = _declare(
    "lost_slices",
    Harm.DOUBTFUL,
    HEART,
    "Slices or frames are missing or unreadable, and their neighbours stand in for them. Export the study again.",
)
EMPTY_SLICE = _declare(
    "empty_slice",
    Harm.MISLEADING,
    HEART,
    "A slice through the heart is blank, or has no LV although its neighbours do. Check the images and the contours.",
)
SHORT_STACK = _declare(
    "short_stack",
    Harm.MISLEADING,
    HEART,
    "The slices cover too little of the heart to diagnose. Give the stack from base to apex.",
)
REPEATED_SLICES = _declare(
    "repeated_slices",
    Harm.MISLEADING,
    HEART,
    "The same slice appears more than once, so it is counted twice. Keep one copy of each.",
)
SLICES_OUT_OF_ORDER = _declare(
    "slices_out_of_order",
    Harm.MISLEADING,
    HEART,
    "The slices are not in their anatomical order. Sort them by position.",
)
SEVERAL_BEATS = _declare(
    "several_beats",
    Harm.MISLEADING,
    HEART,
    "The frames cover more than one heartbeat. Give exactly one.",
)
PARTIAL_BEAT = _declare(
    "partial_beat",
    Harm.MEANINGLESS,
    HEART,
    "The frames do not cover one whole heartbeat, since the last does not lead back to the first. Give all frames.",
)
SHORT_BEAT = _declare(
    "short_beat",
    Harm.DOUBTFUL,
    VENTRICLES,
    "The frames stop well before the heartbeat ends, so the end-diastolic volumes may be too low. Give all frames.",
)
SLICES_OUT_OF_STEP = _declare(
    "slices_out_of_step",
    Harm.MEANINGLESS,
    HEART,
    "Some slices are at another moment of the beat than the rest. Check the gating and the order of the frames.",
)
PHASES_SWAPPED = _declare(
    "phases_swapped",
    Harm.DOUBTFUL,
    HEART,
    "The LV is larger at end-systole than at end-diastole. Check which volume is which.",
)
CUT_BY_EDGE = _declare(
    "cut_by_edge",
    Harm.DOUBTFUL,
    HEART,
    "The image's edge cuts the heart, so its volumes are too low. Give the uncropped images.",
)
MISSING_BASE = _declare(
    "missing_base",
    Harm.DOUBTFUL,
    HEART,
    "The stack or its contours stop short of the base, so the volumes are too low. Give the slices up to the valves.",
)
MISSING_APEX = _declare(
    "missing_apex",
    Harm.DOUBTFUL,
    HEART,
    "The stack or its contours stop short of the apex, so the volumes are too low. Give the slices down to it.",
)
TWO_LVS = _declare(
    "two_lvs",
    Harm.MISLEADING,
    LEFT,
    "There seem to be two left ventricles. Check the images and the contours.",
)
BROKEN_RING = _declare(
    "broken_ring",
    Harm.DOUBTFUL,
    LEFT,
    "The myocardium does not close around the LV's cavity. Check the contours.",
)
VOLUME_JUMP = _declare(
    "volume_jump",
    Harm.MISLEADING,
    HEART,
    "The LV's volume jumps from one frame to the next. Check the order of the frames, and their contours.",
)
IMPOSSIBLE_LVEF = _declare(
    "impossible_lvef",
    Harm.MEANINGLESS,
    ("lv",),
    "No beating heart has this LV ejection fraction. Check the frames and the contours.",
)
IMPOSSIBLE_RVEF = _declare(
    "impossible_rvef",
    Harm.MEANINGLESS,
    ("rv",),
    "The RV is not outlined, or does not empty with the LV as an RV can. Check its contours.",
)
IMPOSSIBLE_SIZE = _declare(
    "impossible_size",
    Harm.MISLEADING,
    HEART,
    "No heart of such a patient has this size. Check the pixel size, the slice spacing and the contours.",
)
IMPOSSIBLE_MASS = _declare(
    "impossible_mass",
    Harm.MISLEADING,
    ("myocardium",),
    "No heart of this size has this much or this little muscle. Check the contours of the myocardium.",
)
UNEQUAL_STROKE_VOLUMES = _declare(
    "unequal_stroke_volumes",
    Harm.DOUBTFUL,
    VENTRICLES,
    "The ventricles' stroke volumes differ by more than a leaking valve or a shunt explains. Check the contours.",
)
CHILD = _declare(
    "child",
    Harm.DOUBTFUL,
    (),
    "The patient is a child, or of a child's size, and the model was trained on adults.",
)
NOT_NORMAL = _declare(
    "abnormal_measurements",
    Harm.DOUBTFUL,
    (),
    "The model's answer is a normal heart, but the measurements are clearly abnormal.",
)


def in_order(problems: Iterable[Problem]) -> list[Problem]:
    codes = {problem.code for problem in problems}
    return [problem for code, problem in PROBLEMS.items() if code in codes]


def misleads(problems: Iterable[Problem]) -> bool:
    return any(problem.harm is not Harm.DOUBTFUL for problem in problems)


def spoiled(problems: Iterable[Problem]) -> list[Part]:
    parts = {part for problem in problems for part in problem.spoils}
    return [part for part in HEART if part in parts]
