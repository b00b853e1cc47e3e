"""A marker in every place where DICOM de-identifiers are known to leave one."""

import struct

from pydicom import Dataset, uid
from pydicom.datadict import dictionary_VR

TEXTS = (
    *("PatientName", "PatientID", "OtherPatientNames", "PatientAddress", "PatientComments", "AccessionNumber"),
    *("InstitutionName", "ReferringPhysicianName", "StudyDescription", "SeriesDescription", "ProtocolName"),
    *("ImageComments", "PerformedProcedureStepID", "StudyID", "TextValue", "LUTExplanation", "SoftwareVersions"),
    *("Manufacturer", "ManufacturerModelName", "SequenceName", "ReceiveCoilName", "BodyPartExamined", "ScanOptions"),
)
UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "SOPInstanceUID", "CreatorVersionUID")
DATE = "20170613"


def plant(dataset: Dataset) -> dict[str, bytes]:
    """Returns each place's own marker."""
    markers: dict[str, bytes] = {}

    def mark(place: str, form: str = "MARKER{:02}Z") -> str:
        markers[place] = form.format(len(markers)).encode()
        return markers[place].decode()

    def item(**values: object) -> Dataset:
        made = Dataset()
        for keyword, value in values.items():
            made.add_new(keyword, dictionary_VR(keyword), value)
        return made

    dataset.update({keyword: mark(keyword) for keyword in TEXTS})
    dataset.update({keyword: mark(keyword, "1.2.3.777666{:02}5") for keyword in UIDS})
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "M", mark("ImageType")]
    deep = item(PatientName=mark("four deep"), StudyDate=mark("date four deep", DATE))
    for keyword in ("PurposeOfReferenceCodeSequence", "SourceImageSequence", "DerivationImageSequence"):
        deep = item(**{keyword: [deep]})
    dataset.SharedFunctionalGroupsSequence = [deep]
    dataset.AnatomicRegionSequence = [
        item(
            OperatorsName=mark("unlisted sequence"),
            CodeValue=mark("code"),
            CodingSchemeDesignator="DCM",
            CodeMeaning=mark("code meaning"),
        )
    ]
    dataset.ReferencedImageSequence = [item(ReferencedSOPInstanceUID=mark("referenced UID", "1.2.3.777666{:02}5"))]
    dataset.IconImageSequence = [item(ImageComments=mark("icon"))]
    block = dataset.private_block(0x0029, mark("private creator"), create=True)
    block.add_new(0x01, "LO", mark("private text"))
    block.add_new(0x02, "SQ", [item(PatientName=mark("private sequence"), StudyDate=DATE)])
    dataset.add_new(0x00189998, "UN", mark("unknown public element").encode() + b" ")
    dataset.add_new(0x50003000, "OB", mark("curve").encode() + b" ")
    dataset.add_new(0x60000022, "LO", mark("overlay description"))
    dataset.add_new(0x60003000, "OW", mark("overlay data").encode() + b" ")
    dataset.add_new(0x60024000, "LT", mark("overlay comments"))
    dataset.PixelData += struct.pack("10s", mark("after the last pixel").encode())
    dataset.add_new(0xFFFCFFFC, "OB", mark("trailing padding").encode() + b" ")
    dataset.preamble = mark("preamble").encode().ljust(128)
    meta = dataset.file_meta
    meta.SourceApplicationEntityTitle, meta.ImplementationVersionName = mark("AE title"), mark("implementation")
    meta.PrivateInformationCreatorUID = uid.generate_uid()
    meta.PrivateInformation = mark("meta information").encode() + b" "
    mark("file name")
    mark("folder name")
    return markers
