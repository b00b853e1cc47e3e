"""A heart's figures beside the normal ranges of adults.

The limits are those of the Society for Cardiovascular Magnetic Resonance, for contours that count papillary muscles and
trabeculae as cavity, as ours do.

They were read in the transcription of the article's tables in github.com/aamerubaid-a11y/CMR-reference, and not in the
article itself. A second public transcription agrees on the LV's unindexed limits, and a third on five of each sex's RV
limits. Of the 8 odd-numbered normal ACDC patients, whose sex is not stated and who were seen in development, 2 had a
figure marked with the built-in segmenter, and 3 with the experts' contours. Of the 32 others, 30 and 29 did.
"""

from dataclasses import dataclass
from typing import Literal

from flwr_cardio.data.study import Covariates
from flwr_cardio.imaging.function import FIGURES, CardiacFunction
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.quality.physiology import STROKE_SLACK_ML, is_child

Limits = tuple[float, float]

SOURCE = "Kawel-Boehm et al., Journal of Cardiovascular Magnetic Resonance 2025;27:101853, Tables 3 and 9"
SEXES = {"M": "men", "F": "women"}
# Of men, and then of women.
NORMAL_RANGES: dict[str, tuple[Limits, Limits]] = {
    "lv_ef_percent": ((51, 77), (54, 79)),
    "lv_edv_ml": ((81, 204), (68, 158)),
    "lv_edv_ml_m2": ((49, 102), (46, 90)),
    "lv_esv_ml": ((17, 88), (14, 63)),
    "lv_esv_ml_m2": ((11, 44), (11, 36)),
    "lv_sv_ml": ((53, 128), (45, 103)),
    "lv_sv_ml_m2": ((30, 64), (29, 60)),
    "lv_mass_g": ((60, 150), (47, 101)),
    "lv_mass_g_m2": ((39, 72), (33, 56)),
    "rv_ef_percent": ((44, 72), (47, 75)),
    "rv_edv_ml": ((74, 231), (59, 172)),
    "rv_edv_ml_m2": ((47, 116), (44, 99)),
    "rv_esv_ml": ((26, 104), (17, 75)),
    "rv_esv_ml_m2": ((16, 52), (13, 43)),
    "rv_sv_ml": ((33, 146), (32, 109)),
    "rv_sv_ml_m2": ((21, 76), (25, 64)),
}
SHOWN = [name for name in NORMAL_RANGES if not name.endswith("_m2")]


@dataclass(frozen=True)
class Comparison:
    title: str
    unit: str
    value: float | None
    indexed: float | None
    """Over the body's surface. Where it is known, the ranges are of this."""
    ranges: list[Limits]
    """One for each sex that the patient may have."""
    reliable: bool

    @property
    def place(self) -> float | None:
        """0 at the lowest limit and 1 at the highest. None where a comparison would mislead."""
        if self.value is None or not (self.ranges and self.reliable):
            return None
        lowest, highest = min(low for low, _ in self.ranges), max(high for _, high in self.ranges)
        # Rounded as the page shows it, so that a figure equal to its limit is not called low.
        return (round(self.indexed or self.value) - lowest) / (highest - lowest)

    @property
    def finding(self) -> Literal["low", "high", ""]:
        return "" if self.place is None else "low" if self.place < 0 else "high" if self.place > 1 else ""


def compared_sexes(patient: Covariates) -> list[str]:
    """Both where the sex is unknown. Adults' ranges say nothing of a child."""
    return [] if is_child(patient) else [SEXES[patient.sex]] if patient.sex else list(SEXES.values())


def has_unequal_strokes(function: CardiacFunction) -> bool:
    """A reader's first check of contours. Quality control allows far more, since a valve may leak."""
    sound = not {"lv", "rv"} & set(function.unreliable)
    return sound and abs(function.lv.stroke_ml - function.rv.stroke_ml) > STROKE_SLACK_ML


def compare(heart: OutlinedHeart, patient: Covariates) -> list[Comparison]:
    figures, sexes, comparisons = heart.figures, compared_sexes(patient), []
    for name in SHOWN:
        indexed = figures.get(f"{name}_m2")
        by_sex = dict(zip(SEXES.values(), NORMAL_RANGES[f"{name}_m2" if indexed else name], strict=True))
        part = "myocardium" if name == "lv_mass_g" else name[:2]
        ranges, reliable = [by_sex[sex] for sex in sexes], part not in heart.function.unreliable
        comparisons.append(Comparison(*FIGURES[name], figures[name], indexed, ranges, reliable))
    return comparisons
