"""A heart's measurements as a DICOM structured report, after template TID 1500."""

from collections.abc import Iterator, Sequence

import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import UID

from flwr_cardio import __version__
from flwr_cardio.data.readers.dicom.derived import uid_of
from flwr_cardio.data.study import Structure
from flwr_cardio.imaging.function import FIGURES
from flwr_cardio.imaging.heart import OutlinedHeart
from flwr_cardio.imaging.quality.problems import Part, Problem
from flwr_cardio.imaging.segments import SEGMENTS
from flwr_cardio.pacs.images import EQUIPMENT, NOTICE, PRODUCT, REPORT_SERIES, SourceImages, tracking_uid
from flwr_cardio.pacs.segmentation import PARTS

GROUPS: dict[Part, tuple[Structure, dict[str, Code]]] = {
    "lv": (
        Structure.LV,
        {
            "lv_edv_ml": codes.LN.LeftVentricularEDVolume,
            "lv_esv_ml": codes.LN.LeftVentricularESVolume,
            "lv_sv_ml": codes.SCT.StrokeVolume,
            "lv_ef_percent": codes.LN.LeftVentricularEjectionFractionByMR,
            "lv_output_l_min": codes.SCT.CardiacOutput,
        },
    ),
    "rv": (
        Structure.RV,
        {
            "rv_edv_ml": codes.LN.RightVentricularEDVolume,
            "rv_esv_ml": codes.LN.RightVentricularESVolume,
            "rv_sv_ml": codes.SCT.RVStrokeVolume,
            "rv_ef_percent": codes.LN.RightVentricularEjectionFractionByMR,
            "rv_output_l_min": codes.SCT.RVCardiacOutput,
        },
    ),
    "myocardium": (Structure.MYOCARDIUM, {"lv_mass_g": codes.LN.LeftVentricleMass}),
}
BODY_SURFACE = Code("8277-6", "LN", "Body Surface Area")
PHASES = (codes.SCT.EndDiastole, codes.SCT.EndSystole)

Value = tuple[Code, float, str, Sequence[tuple[Code, Code]]]
"""Its name, number, unit and modifiers."""


def report_series(origin: str) -> str:
    """Every report of one study joins this series."""
    return uid_of(origin, "reports")


def report_of(
    heart: OutlinedHeart, frames: Sequence[int], problems: Sequence[Problem], notes: Sequence[str], images: SourceImages
) -> Dataset:
    """`frames` are the study's own numbers for the heart's. The `notes` concern every figure."""
    device = sr.DeviceObserverIdentifyingAttributes(uid=uid_of(__version__), name=PRODUCT)
    groups = []
    for part in GROUPS:
        doubts = [f"Unreliable. {problem.reason}" for problem in problems if part in problem.spoils]
        groups.append(_group(part, heart, frames, [f"{NOTICE}.", *doubts, *notes], images))
    content = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=codes.SCT.CardiacMRI,
        imaging_measurements=groups,
    )
    files = {reference.instance: reference for reference in images.references.values()}
    evidence = [
        images.stand_in(
            StudyInstanceUID=own.study,
            SeriesInstanceUID=own.series,
            SOPClassUID=own.sop_class,
            SOPInstanceUID=own.instance,
        )
        for own in files.values()
    ]
    # The first names the report's own study.
    evidence.sort(key=lambda image: image.StudyInstanceUID != images.header.StudyInstanceUID)
    made = sr.EnhancedSR(
        evidence=evidence,
        content=content[0],
        series_instance_uid=report_series(images.origin),
        series_number=REPORT_SERIES,
        sop_instance_uid=uid_of(images.origin, __version__, heart.figures, heart.walls.tolist(), problems, notes),
        instance_number=1,
        series_description="Heart measurements (research)",
        is_complete=True,
        **EQUIPMENT,
    )
    images.identify(made)
    return made


def _group(
    part: Part, heart: OutlinedHeart, frames: Sequence[int], comments: Sequence[str], images: SourceImages
) -> sr.MeasurementsAndQualitativeEvaluations:
    structure, names = GROUPS[part]
    name, site, _ = PARTS[structure]
    ventricle = heart.function.rv if part == "rv" else heart.function.lv
    extremes = frames[ventricle.end_diastole], frames[ventricle.end_systole]
    sources = [own for (frame, _), own in sorted(images.references.items()) if frame in extremes]
    # Some scanners write UIDs that break the standard, and for one such reference DCMTK refuses the whole report.
    sources = [own for own in sources if UID(own.instance).is_valid]
    # A reporting system that imports the numbers may not show the comments.
    qualifier = codes.DCM.ValueIndeterminate if part in heart.function.unreliable else None
    values = [*_figures(heart, names), *(_walls(heart) if part == "myocardium" else ())]
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(uid=tracking_uid(images.origin, name), identifier=name),
        finding_sites=[sr.FindingSite(site)],
        measurements=[_measurement(own, qualifier) for own in values],
        source_images=[
            sr.SourceImageForMeasurementGroup(own.sop_class, own.instance, [own.frame] if own.frame else None)
            for own in sources
        ],
    )
    for comment in comments:
        # The report keeps the images' character set, which may be plain ASCII.
        text = comment.encode("ascii", "replace").decode()
        group[0].ContentSequence.append(sr.TextContentItem(codes.DCM.Comment, text, "CONTAINS"))
    return group


def _figures(heart: OutlinedHeart, names: dict[str, Code]) -> Iterator[Value]:
    figures = heart.figures
    for name, code in names.items():
        if (value := figures[name]) is not None:
            yield code, value, FIGURES[name].unit, []
        if (indexed := figures.get(f"{name}_m2")) is not None:
            yield code, indexed, FIGURES[f"{name}_m2"].unit, [(codes.DCM.Index, BODY_SURFACE)]


def _walls(heart: OutlinedHeart) -> Iterator[Value]:
    for segment, thicknesses in zip(SEGMENTS, heart.named_walls[: len(PHASES)].T, strict=True):
        site = getattr(codes.SCT, f"LeftVentricle{segment.name.title().replace(' ', '')}Segment")
        for phase, mm in zip(PHASES, thicknesses.tolist(), strict=True):
            if np.isfinite(mm):
                where, when = (codes.SCT.FindingSite, site), (codes.SCT.CardiacCyclePhase, phase)
                yield codes.DCM.WallThickness, mm, "mm", [where, when]


def _measurement(value: Value, qualifier: Code | None) -> sr.Measurement:
    name, number, unit, modifiers = value
    ucum = unit.replace("²", "2")
    measurement = sr.Measurement(name, round(number, 2), Code(ucum, "UCUM", ucum), qualifier)
    if modifiers:
        items = [sr.CodeContentItem(concept, code, "HAS CONCEPT MOD") for concept, code in modifiers]
        measurement[0].ContentSequence = sr.ContentSequence(items)
    return measurement
