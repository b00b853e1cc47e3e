"""Which elements describe the image, and so may be copied at all."""

import re

IMAGE_GROUPS = (0x0008, 0x0018, 0x0020, 0x0028, 0x0062, 0x5200)
"""Identification, acquisition, geometry, pixels, segmentation and functional groups."""
# Most sequences of group 0008 describe the study's purpose or the archive, so they too must be named here.
# The last four must be present, and are emptied.
_ALSO_OF_THE_IMAGE = """
ReferencedSeriesSequence ReferencedImageSequence ReferencedInstanceSequence ReferencedSOPSequence
ReferencedImageEvidenceSequence ReferencedRawDataSequence StudiesContainingOtherReferencedInstancesSequence
SourceImageSequence SourceImageEvidenceSequence DerivationImageSequence DerivationCodeSequence
AnatomicRegionSequence AnatomicRegionModifierSequence PurposeOfReferenceCodeSequence PresentationLUTShape
RealWorldValueMappingSequence RealWorldValueFirstValueMapped RealWorldValueLastValueMapped RealWorldValueIntercept
RealWorldValueSlope MeasurementUnitsCodeSequence ContentLabel
AcquisitionContextSequence ContentCreatorName PatientBirthDate PatientSex
"""
# In those groups, but about the patient's size, treatment or other visits.
_OF_THE_PATIENT = re.compile(
    r"BodyPartThickness|WaterEquivalent|ContrastBolus(Volume|TotalDose)|Radionuclide|Radiopharm|Intervention|Therapy"
    r"|PatientPhysiological|NumberOf(Patient|Study)Related|OtherStudyNumbers|BreastImplant|AnatomyThickness"
    r"|MassFactorPatient|PatientSpecification|PotentialRe|RequestedSeries"
    # The rate times the duration is the dose, which is given by body weight.
    r"|ContrastFlow"
)
_NEEDED = """
ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness SpacingBetweenSlices RescaleSlope
RescaleIntercept TriggerTime NominalCardiacTriggerDelayTime TemporalPositionIndex FrameTime FrameTimeVector
NumberOfFrames Rows Columns BitsAllocated BitsStored PixelRepresentation ReferencedFrameNumber ReferencedSegmentNumber
"""
NEEDED = frozenset(_NEEDED.split())
"""A study would be measured wrongly without one of these, so none is ever blanked."""
_NAMED = frozenset(_ALSO_OF_THE_IMAGE.split())


def describes_the_image(tag: int, keyword: str, vr: str) -> bool:
    group = tag >> 16
    by_group = group in IMAGE_GROUPS and (group, vr) != (0x0008, "SQ")
    return keyword in _NAMED or (by_group and not _OF_THE_PATIENT.search(keyword))
