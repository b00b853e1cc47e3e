"""Puts the case report together."""

from dataclasses import replace

import numpy as np

from flwr_cardio.data.study import Covariates
from flwr_cardio.data.tables.schema import class_title
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.quality.physiology import NORMAL_WALL_MM
from flwr_cardio.imaging.segments import LEVELS, SEGMENTS
from flwr_cardio.report.case.bullseye import bullseye
from flwr_cardio.report.case.charts import sparklines, typical_charts, volume_chart
from flwr_cardio.report.case.cine import draw_cine
from flwr_cardio.report.case.colours import OPPOSES, SUPPORTS, ColourScale, evidence_scale
from flwr_cardio.report.case.content import CaseReport, Explanations
from flwr_cardio.report.case.findings import SLIGHT_EVIDENCE, factors, main_objection, main_reasons, tell_regions
from flwr_cardio.report.case.loop import pressure_volume
from flwr_cardio.report.case.normal import SOURCE, compare, compared_sexes, has_unequal_strokes
from flwr_cardio.report.overlays import OUTLINES
from flwr_cardio.report.page import render_page

ACDC_DIAGNOSES = {
    "DCM": "Dilated cardiomyopathy",
    "HCM": "Hypertrophic cardiomyopathy",
    "MINF": "Previous myocardial infarction",
    "NOR": "Normal heart",
    "RV": "Abnormal right ventricle",
}
THICKENING = ColourScale(0, 100, ("0 or less", "100 or more"))
THICKNESS = ColourScale(3, 18, ("3 or less", "18 or more"))


def page_mark(origin: str) -> str:
    return f"<!-- A case report of flwr-cardio, which may replace it with another of study {origin[:16]}. -->"


def case_page(report: CaseReport) -> str:
    classes, heart, explanations = list(report.verdict.probabilities), report.heart, report.explanations
    # In a site's own classes, the same letters may mean something else.
    spelt_out = set(classes) <= set(ACDC_DIAGNOSES)
    return render_page(
        "case.html",
        synthetic=False,
        mark=page_mark(report.origin),
        report=report,
        names=ACDC_DIAGNOSES if spelt_out else {name: class_title(report.outcome, name) for name in classes},
        spelt_out=spelt_out,
        levels=LEVELS,
        pens=[pen for pen, _ in OUTLINES],
        colours={"supports": SUPPORTS, "opposes": OPPOSES},
        cine=heart and draw_cine(heart, hide_lettering=report.identifier is None),
        function=heart and _function(heart, report.patient),
        pv=heart and report.cuff and report.cuff.pressure and pressure_volume(heart, report.cuff),
        why=heart and explanations and _why(heart, explanations, report.outcome),
    )


def _function(heart: OutlinedHeart, patient: Covariates) -> dict[str, object]:
    diastole, _, thickening = heart.walls
    return {
        "comparisons": compare(heart, patient),
        "sexes": compared_sexes(patient),
        "source": SOURCE,
        "unequal_strokes": has_unequal_strokes(heart.function),
        "thickest": _thickest_segment(heart),
        "volumes": volume_chart(heart),
        "thickening": bullseye("Wall thickening, %", thickening, THICKENING, "z.0f"),
        "thickness": bullseye("Wall thickness at ED, mm", diastole, THICKNESS, ".1f"),
    }


def _thickest_segment(heart: OutlinedHeart) -> dict[str, object] | None:
    diastole = heart.walls[0]
    if np.isnan(diastole).all() or "myocardium" in heart.function.unreliable:
        return None
    place = int(np.nanargmax(diastole))
    name = SEGMENTS[place].name if heart.anatomy.septum is not None else ""
    return {"name": name, "mm": diastole[place], "thick": diastole[place] > NORMAL_WALL_MM}


def _why(heart: OutlinedHeart, explanations: Explanations, outcome: str) -> dict[str, object]:
    listed = factors(heart, explanations)
    # A level of the RV stands beside a whole ring of the LV, and would otherwise outshine each of its segments.
    rv = explanations.rv / np.bincount([segment.level for segment in SEGMENTS])
    most = float(np.nanmax(np.abs([SLIGHT_EVIDENCE, *explanations.segments, *rv])))
    titled = {class_title(outcome, name): cycle for name, cycle in explanations.typical.items()}
    typical, legend = typical_charts(
        heart, replace(explanations, label=class_title(outcome, explanations.label), typical=titled)
    )
    return {
        "factors": listed,
        "reasons": main_reasons(listed),
        "objection": main_objection(listed),
        "regions": tell_regions(explanations, oriented=heart.anatomy.septum is not None),
        "segments": np.nan_to_num(explanations.segments / most),
        "rv": np.nan_to_num(rv / most),
        "map": bullseye("All regions", explanations.segments, evidence_scale(most), rv=rv),
        "typical": typical,
        "legend": legend,
        "sparklines": sparklines([heart.curves, *(neighbour.curves for neighbour in explanations.similar)]),
    }
