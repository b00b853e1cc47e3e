"""The explanations in a cardiologist's terms and units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flwr_cardio.imaging.cycle import end_diastole, end_systole, resample_cycle
from flwr_cardio.imaging.features import FEATURES, TYPICAL_BODY_SURFACE_M2
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.measures import MEASURES, WALLS, Floats
from flwr_cardio.imaging.segments import SEGMENTS
from flwr_cardio.report.case.colours import evidence_scale
from flwr_cardio.report.case.content import Explanations
from flwr_cardio.report.page import MISSING

MEASURES_LISTED = 6
MEASURES_TOLD = SEGMENTS_TOLD = 3
# Evidence in more segments than one coronary artery supplies is no longer regional.
SEGMENTS_OF_A_TERRITORY = 6
QUARTERS = ("around end-diastole", "during ejection", "around end-systole", "during filling")
# Of a measure's evidence, for one quarter of the beat to be named.
MAIN_QUARTER_SHARE = 0.4
# In log-odds. A measure or a ventricle with less is not shown, since that would lend weight to noise.
SLIGHT_EVIDENCE = 0.25
# Of all the evidence. A measure with less is not shown either.
SLIGHT_SHARE = 0.08
# The features' names are for programmers. Those of the patient come without values, which could identify someone.
PATIENT_FEATURES = {"age": "Age", "male": "Sex", "body mass index": "Body mass index"}
RATIOS = {
    "RV over LV volume": ("RV volume index", "LV volume index"),
    "mass over LV volume": ("myocardial mass index", "LV volume index"),
}


class Reading(NamedTuple):
    name: str
    unit: str
    values: Floats
    """By phase."""
    digits: int = 0
    change: bool = False
    """Whether it is a change from end-diastole, and so says nothing there."""

    def at(self, *, systole: bool) -> float:
        return round(float(self.values[len(self.values) // 2 if systole else 0]), self.digits)

    def text(self, *, systole: bool) -> str:
        value = self.at(systole=systole)
        return f"{value:z.{self.digits}f}" if np.isfinite(value) else MISSING

    @property
    def summary(self) -> str:
        return " / ".join(self.text(systole=systole) for systole in (False, True)[self.change :])


def cycle_of(curves: Floats, phases: int) -> Floats:
    """(frame, measure) to (phase, measure), on the model's clock."""
    volumes = curves[:, MEASURES.index("lv_volume_ml")]
    return resample_cycle(curves, end_diastole(volumes), end_systole(volumes), phases)


def readings(cycle: Floats, body_surface_m2: float | None = None) -> dict[str, Reading]:
    """What each of the heart's `FEATURES` stands for, from (phase, measure)."""
    body, of = body_surface_m2 or TYPICAL_BODY_SURFACE_M2, dict(zip(MEASURES, cycle.T, strict=True))
    lv, rv, mass, walls = of["lv_volume_ml"], of["rv_volume_ml"], of["myocardial_mass_g"], cycle[:, WALLS]
    gain, diameter = walls - walls[0], of["lv_diameter_mm"] * np.sqrt(TYPICAL_BODY_SURFACE_M2 / body)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "LV volume index": Reading("LV volume", "ml/m²", lv / body),
            "RV volume index": Reading("RV volume", "ml/m²", rv / body),
            "myocardial mass index": Reading("LV mass", "g/m²", mass / body),
            "LV volume over end-diastolic": Reading("LV ejection fraction", "%", 100 - 100 * lv / lv[0], 0, True),
            "RV volume over end-diastolic": Reading("RV ejection fraction", "%", 100 - 100 * rv / rv.max(), 0, True),
            "RV over LV volume": Reading("RV-to-LV volume ratio", "", rv / lv, 2),
            "mass over LV volume": Reading("LV mass-to-volume ratio", "g/ml", mass / lv, 2),
            "LV diameter": Reading("LV diameter (scaled to body size)", "mm", diameter),
            "mean wall": Reading("Mean wall thickness", "mm", walls.mean(axis=1), 1),
            "thickest wall": Reading("Mean thickness of the thickest wall", "mm", walls.max(axis=1), 1),
            "spread of wall between slices": Reading(
                "Base-to-apex variation of thickness", "mm", of["slice_spread_mm"], 1
            ),
            "least wall thickening": Reading("Thickening of the weakest wall", "mm", gain.min(axis=1), 1, True),
            "mean wall thickening": Reading("Mean wall thickening", "mm", gain.mean(axis=1), 1, True),
            "greatest wall thickening": Reading("Thickening of the strongest wall", "mm", gain.max(axis=1), 1, True),
            "spread of wall thickening": Reading("Variation of thickening between walls", "mm", gain.std(1), 1, True),
        }


@dataclass(frozen=True)
class Influence:
    """One measure's part in the answer."""

    name: str
    share: float
    """Of all the evidence for and against, from -1 to 1."""
    unit: str = ""
    own: str = ""
    average: str = ""
    phases: Sequence[str] = ()
    """A colour for each."""
    when: str = ""
    sentence: str = ""


def factors(heart: OutlinedHeart, explanations: Explanations) -> list[Influence]:
    """The measures that carry real weight, in order, and then the rest together. Empty if none does."""
    attribution = explanations.attribution
    totals = attribution.sum(axis=0)
    shares = totals / (abs(totals).sum() or 1)
    own = readings(cycle_of(heart.curves, len(attribution)), heart.body_surface_m2)
    average = readings(explanations.average)
    order = np.argsort(-abs(totals), kind="stable")
    count = min(MEASURES_LISTED, np.count_nonzero((abs(totals) >= SLIGHT_EVIDENCE) & (abs(shares) >= SLIGHT_SHARE)))
    if not count:
        return []
    scale = evidence_scale(float(np.quantile(abs(attribution[:, order[:count]]), 0.95)) or 1)
    listed = []
    for index in order[:count]:
        feature, share, by_phase = explanations.inputs[index], float(shares[index]), attribution[:, index]
        if name := PATIENT_FEATURES.get(feature) or (feature if index >= len(FEATURES) else None):
            listed.append(Influence(name, share, sentence=f"The patient's {name.lower()} counts too."))
            continue
        mine, usual, weights = own[feature], average[feature], by_phase * np.sign(share)
        colours = [scale.colour(value) for value in by_phase]
        sentence = _compare(feature, own, average, weights)
        when = "" if heart.study.is_pair else _when(weights)
        listed.append(Influence(mine.name, share, mine.unit, mine.summary, usual.summary, colours, when, sentence))
    return [*listed, Influence("All other measures", float(shares[order[count:]].sum()))]


def main_reasons(listed: Sequence[Influence]) -> list[str]:
    return [factor.sentence for factor in listed if factor.share > 0 and factor.sentence][:MEASURES_TOLD]


def main_objection(listed: Sequence[Influence]) -> str:
    return next((factor.sentence for factor in listed if factor.share < 0 and factor.sentence), "")


def tell_regions(explanations: Explanations, *, oriented: bool) -> str:
    """Walls are named only if the heart is `oriented`. Empty if no region speaks clearly for the answer."""
    segments = np.nan_to_num(explanations.segments)
    strong = [place for place in np.argsort(-segments) if segments[place] >= segments.max() / 2]
    leading, lv = strong[:SEGMENTS_TOLD], "the left ventricle"
    if len(strong) > SEGMENTS_OF_A_TERRITORY:
        lv += " as a whole"
    elif oriented:
        names = [SEGMENTS[place].name for place in leading]
        lv += f" (above all its {_listing(names)} segment{'s' * (len(names) > 1)})"
    # Ventricle is weighed against ventricle, unless the LV's other segments only detract from the leading ones.
    evidence = {lv: max(segments.sum(), segments[leading].sum()), "the right ventricle": np.nansum(explanations.rv)}
    first, second = sorted(evidence, key=evidence.__getitem__, reverse=True)
    if evidence[first] < SLIGHT_EVIDENCE:
        return ""
    also = f", and then on {second}" if evidence[second] >= evidence[first] / 2 else ""
    return f"The suggestion rests most on {first}{also}."


def _compare(feature: str, patient: Mapping[str, Reading], others: Mapping[str, Reading], weights: Floats) -> str:
    """At whichever of end-diastole and end-systole lies nearer to the evidence."""
    own, average = patient[feature], others[feature]
    systole = own.change or bool(weights @ np.cos(2 * np.pi * np.arange(len(weights)) / len(weights)) < 0)
    mine, usual = own.at(systole=systole), average.at(systole=systole)
    moment = "" if own.change else " at end-systole" if systole else " at end-diastole"
    if mine == usual or not np.isfinite(mine):
        return f"{own.name} differs from the average {_when(weights)}."
    unit = own.unit if own.unit in ("", "%") else f"\N{NO-BREAK SPACE}{own.unit}"
    values = f"{own.text(systole=systole)}{unit} against {average.text(systole=systole)}{unit}"
    # A low RV-to-LV ratio would read as a fault of the RV, where it often stands for a large LV.
    if changes := {
        patient[part].name: np.log1p(patient[part].at(systole=systole)) - np.log1p(others[part].at(systole=systole))
        for part in RATIOS.get(feature, ())
    }:
        cause = max(changes, key=lambda name: abs(changes[name]))
        values += f", mainly because {cause} is {'higher' if changes[cause] > 0 else 'lower'}"
    return f"{own.name} is {'higher' if mine > usual else 'lower'}{moment}: {values}."


def _when(weights: Floats) -> str:
    quarter = np.floor(np.arange(len(weights)) * len(QUARTERS) / len(weights) + 0.5).astype(int) % len(QUARTERS)
    sums = np.bincount(quarter, weights.clip(min=0))
    return QUARTERS[sums.argmax()] if sums.max() > MAIN_QUARTER_SHARE * sums.sum() else "over much of the beat"


def _listing(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
