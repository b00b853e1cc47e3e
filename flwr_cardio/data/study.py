"""A cine study's pixels and geometry, and the case that ties it to a patient."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from flwr_cardio.errors import DataError

Images = NDArray[np.float32]
Masks = NDArray[np.uint8]
View = Literal["short-axis", "long-axis", "unknown"]

# With fewer frames, filling cannot be told from emptying.
MIN_FRAMES = 3
PAIR_FRAMES = 2
# 1 GiB in memory. A large clinical stack, 512 x 512 pixels, 16 slices and 50 frames, has 210 million.
MAX_VOXELS = 2**28
PERSONAL = ("age", "sex", "height_cm", "weight_kg")
"""The covariates that every cine model takes."""
# In kg/m², from a premature baby to extreme obesity.
BODY_MASS_INDEX = (6, 110)


def check_voxel_count(voxels: int) -> None:
    """Readers call this on the header's word, before they decode anything."""
    if voxels > MAX_VOXELS:
        raise DataError(f"The study has {voxels:,} voxels, over the limit of {MAX_VOXELS:,}. Crop it to the chest.")


class Structure(IntEnum):
    """Mask values, as in the ACDC challenge."""

    BACKGROUND = 0
    RV = 1
    MYOCARDIUM = 2
    LV = 3


@dataclass(frozen=True)
class Spacing:
    """Voxel sizes in mm."""

    row: float
    column: float
    slices: tuple[float, ...]
    """The depth of tissue that each slice stands for. Depths differ where a stack is uneven or has a gap."""

    def __post_init__(self) -> None:
        if not all(0 < size < math.inf for size in (self.row, self.column, *self.slices)):
            raise DataError("The voxel size is missing or not positive. Export the study again with its spacing.")

    @property
    def pixel_area(self) -> float:
        return self.row * self.column

    def positions(self, rows: int, columns: int) -> NDArray[np.complex128]:
        """Each pixel's place in mm, as the complex number column + i row, so that a direction is an angle."""
        return np.asarray(np.arange(columns) * self.column + 1j * np.arange(rows)[:, None] * self.row)


@dataclass(frozen=True, eq=False)
class Study:
    """One short-axis cine: frames evenly spread over one heartbeat, which may start at any phase.

    Two frames are a pair: end-diastole and then end-systole, with no cine between them.
    Slices may run from base to apex or the reverse. A study knows neither its patient nor its label, so that nothing
    computed from it can depend on them.
    """

    images: Images
    """(frame, slice, row, column), in the scanner's own intensity units."""
    spacing: Spacing
    masks: Mapping[int, Masks] = field(default_factory=dict)
    """Reference contours, (slice, row, column), for the frames that have them."""
    affine: NDArray[np.float64] | None = None
    """Voxel index to RAS mm, in the axis order of `axes`; None where the source gives spacing only."""
    axes: tuple[int, int, int] = (0, 1, 2)
    """Which axis of the source runs along columns, rows and slices. Masks are written in the source's order."""
    warnings: tuple[str, ...] = ()
    beat_ms: float | None = None
    """The length of the heartbeat, where the source states it."""
    base_first: bool | None = None
    """Whether the first slice is nearest the base, by the patient's geometry. None where the source has none."""
    lost: tuple[str, ...] = ()
    """A plain sentence for each part of this stack that reading had to leave out, such as a damaged slice."""

    @property
    def is_pair(self) -> bool:
        return len(self.images) == PAIR_FRAMES

    def __post_init__(self) -> None:
        if self.images.ndim != 4 or len(self.images) < PAIR_FRAMES:
            raise DataError(
                "The image is neither a cine nor a pair of phases. Give the 4D series that covers a heartbeat, or the "
                "volumes at end-diastole and end-systole."
            )
        if len(self.spacing.slices) != self.images.shape[1]:
            raise ValueError("Spacing must give one depth for each slice.")
        if not np.isfinite(self.images).all():
            raise DataError("The image holds NaN or infinite pixels. Export it again.")
        for frame, mask in self.masks.items():
            if not 0 <= frame < len(self.images) or mask.shape != self.images.shape[1:]:
                raise DataError(f"The mask of frame {frame + 1} does not fit the cine. Save it on the cine's grid.")


@dataclass(frozen=True)
class Covariates:
    """What is known of a patient besides the images."""

    age: float | None = None
    sex: Literal["F", "M"] | None = None
    height_cm: float | None = None
    weight_kg: float | None = None
    extra: tuple[float, ...] = ()
    """A run's own covariates, encoded as a table's row is."""

    @classmethod
    def plausible(
        cls, age: float | None, sex: Literal["F", "M"] | None, height_cm: float | None, weight_kg: float | None
    ) -> "Covariates":
        """Without the values that no living person has. A height under 3 is in metres."""

        def within(value: float | None, least: float, most: float) -> float | None:
            return value if value is not None and least <= value <= most else None

        if height_cm is not None and height_cm < 3:
            height_cm = round(100 * height_cm, 4)
        height_cm, weight_kg = within(height_cm, 30, 260), within(weight_kg, 1, 400)
        if height_cm and weight_kg and not within(weight_kg / (height_cm / 100) ** 2, *BODY_MASS_INDEX):
            # One is in inches, or the two are swapped.
            height_cm = weight_kg = None
        return cls(within(age, 0, 120), sex, height_cm, weight_kg)

    def filled_from(self, other: "Covariates") -> "Covariates":
        known = {name: getattr(other if getattr(self, name) is None else self, name) for name in PERSONAL}
        return replace(self.plausible(**known), extra=self.extra or other.extra)

    @property
    def body_surface_m2(self) -> float | None:
        """Mosteller's formula."""
        if self.height_cm is None or self.weight_kg is None:
            return None
        return math.sqrt(self.height_cm * self.weight_kg / 3600)

    @property
    def body_mass_index(self) -> float | None:
        if self.height_cm is None or self.weight_kg is None:
            return None
        return self.weight_kg / (self.height_cm / 100) ** 2


class Source(Protocol):
    """Where a study's pixels come from. It is small, so that a cohort of any size fits in memory."""

    def fingerprint(self) -> str:
        """A digest that changes whenever `read` would give another study, and costs much less than reading."""

    def read(self) -> Study: ...


@dataclass(frozen=True)
class Cuff:
    """As written, such as `120/80` and `70`. Either may be empty. They serve the cardiac output and the case
    report's pressure-volume loop, and never reach a model."""

    pressure: str
    heart_rate: str = ""


@dataclass(frozen=True)
class Case:
    """A study of one patient, with its diagnosis where that is known."""

    id: str
    patient: str
    source: Source
    label: str | None = None
    covariates: Covariates = Covariates()
    view: View = "short-axis"
    warnings: tuple[str, ...] = ()
    """Doubts about whose study this is, or about its label. Those about its pixels are the study's."""
    identified: bool = True
    """False if nothing tells whether another case is of the same person."""
    acquisition: tuple[tuple[str, str], ...] = ()
    """Scanner settings by name. They serve the audit, and must never reach a model."""
    cuff: Cuff | None = None
    cells: tuple[tuple[str, str], ...] = ()
    """The labels sheet's text in the columns that were asked for."""
    target: float | None = None
    """The number to predict. `label` is then only a band of it."""
    doubts: tuple[str, ...] = ()
    """Why a model's answer for it must be referred: a covariate that the model takes is missing or out of range."""

    def cell(self, column: str) -> str:
        return dict(self.cells).get(column, "")


@dataclass(frozen=True)
class Skipped:
    """Its subclasses name the causes that a patient flow counts apart."""

    path: str
    reason: str


class Unlabelled(Skipped): ...


class OtherClass(Skipped): ...


class OtherView(Skipped): ...
