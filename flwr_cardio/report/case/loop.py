"""The case report's pressure-volume loop."""

from flwr_cardio.data.study import Cuff
from flwr_cardio.errors import CardioError
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.physiology.circulation.personalise import Vitals, personalise
from flwr_cardio.report.circulation import estimates_table, loop_chart

INDICES = ("cardiac_output", "lv_stroke_work", "lv_peak_pressure", "lv_edp")
PARAMETERS = ("lv_max_elastance", "systemic_resistance", "systemic_compliance")
UNRELIABLE = "The loop rests on the LV's volumes, which quality control found unreliable."


def pressure_volume(heart: OutlinedHeart, cuff: Cuff) -> dict[str, object]:
    """A heart that cannot be fitted has only a `failure`."""
    lv, beat_ms = heart.function.lv, heart.study.beat_ms
    if lv.ejection_fraction is None:
        return {"failure": "The LV's volumes could not be measured."}
    if not (cuff.heart_rate or beat_ms):
        return {"failure": "Neither the study nor the sheet has a heart rate. Give it as --heart-rate or in a column."}
    try:
        vitals = Vitals.parse(cuff.pressure, cuff.heart_rate or 60_000 / (beat_ms or 0))
    except CardioError as error:
        return {"failure": str(error)}
    try:
        fit = personalise(vitals, (lv.edv_ml, lv.esv_ml))
    except CardioError:
        return {"failure": "No plausible circulation has these volumes at this pressure and heart rate. Check them."}
    shown = {name: fit.indices[name] for name in INDICES} | {name: fit.parameters[name] for name in PARAMETERS}
    return {
        "vitals": vitals,
        "chart": loop_chart("Left ventricle", fit.loops["lv"]),
        "table": estimates_table("", shown),
        "warnings": [*[UNRELIABLE] * ("lv" in heart.function.unreliable), *fit.warnings],
    }
