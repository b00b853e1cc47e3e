"""One file in, one file out; or the reason for holding it back."""

import io
import math
import re

from pydicom import uid
from pydicom.encaps import encapsulate, generate_fragments, generate_frames

from flwr_cardio.anonymisation.dicom.lettering import has_lettering
from flwr_cardio.anonymisation.dicom.person import Person
from flwr_cardio.anonymisation.dicom.profile import (
    ConfidentialityProfile,
    Options,
    Value,
    by_keyword,
    element_head,
    encode,
    standard_name,
)
from flwr_cardio.anonymisation.secret import Secret
from flwr_cardio.data.readers.dicom.elements import PIXEL_DATA, UNDEFINED_LENGTH, Elements, parse, reading
from flwr_cardio.data.readers.dicom.header import (
    MR_CLASSES,
    SEGMENTATION_CLASSES,
    Encoding,
    plain_description,
    read_encoding,
)
from flwr_cardio.data.readers.dicom.pixels import DECODERS, stored_frames
from flwr_cardio.data.tree import File
from flwr_cardio.errors import DataError

IMAGE_CLASSES = (*MR_CLASSES, uid.CTImageStorage, uid.EnhancedCTImageStorage)
IMPLEMENTATION_UID = "2.25.176643236556673153638384010652547603075"
END_OF_SEQUENCE = b"\xfe\xff\xdd\xe0\0\0\0\0"
# Second bytes of markers: comments and application data, and where the image itself begins.
JPEG_NOTES, JPEG_SCAN = {0xFE, *range(0xE0, 0xF0)}, 0xDA
JPEG_2000_NOTES, JPEG_2000_TILE = {0x64}, 0x90
SOP_INSTANCE_UID = 0x00080018
_HEAD_PART = re.compile(r"HEAD|BRAIN|SKULL|FACE|ORBIT|SINUS|JAW|KOPF")
_HEAD_SERIES = re.compile(r"brain|mp.?rage|flair", re.IGNORECASE)


class NoImageError(DataError):
    """The file is of a kind that is never released, and that no study needs."""


def rewrite(file: File, person: Person, secret: Secret, options: Options) -> bytes:
    """Raises a `DataError` for a file that cannot be shown to be clean."""
    content = file.read()
    with reading(file, with_pydicom=True):
        elements, syntax, _, data = parse(content)
        kind = elements.text("SOPClassUID") or elements.text("MediaStorageSOPClassUID")
        _check_header(elements, kind)
        encoding, shape = read_encoding(elements, syntax)
        if kind not in SEGMENTATION_CLASSES:
            _check_pixels(data, encoding, shape, inverted=elements.text("PhotometricInterpretation") == "MONOCHROME1")

        if syntax == uid.DeflatedExplicitVRLittleEndian:
            syntax = uid.ExplicitVRLittleEndian
        explicit, order = syntax != uid.ImplicitVRLittleEndian, elements.order
        if syntax in uid.UncompressedTransferSyntaxes:
            size = math.ceil(encoding.images * shape[0] * shape[1] * encoding.bits_allocated / 8)
            pixels = bytes(data[:size]) + bytes(size % 2)
            vr, length = "OW" if encoding.bits_allocated > 8 else "OB", len(pixels)
        else:
            pixels, vr, length = _without_notes(bytes(data), encoding) + END_OF_SEQUENCE, "OB", UNDEFINED_LENGTH
        header = ConfidentialityProfile(elements, person, secret, options).header() | by_keyword({"SOPClassUID": kind})
        meta: dict[str, Value] = {
            "FileMetaInformationVersion": b"\0\1",
            "MediaStorageSOPClassUID": kind,
            "MediaStorageSOPInstanceUID": header.get(SOP_INSTANCE_UID, ""),
            "TransferSyntaxUID": syntax,
            "ImplementationClassUID": IMPLEMENTATION_UID,
        }
        group = encode(by_keyword(meta), "<", explicit=True)
        return b"".join(
            [
                bytes(128) + b"DICM",
                encode(
                    by_keyword({"FileMetaInformationGroupLength": len(group).to_bytes(4, "little")}), "<", explicit=True
                ),
                group,
                encode(header, order, explicit=explicit, signed=bool(encoding.signed)),
                element_head(PIXEL_DATA, vr if explicit else "", length, order),
                pixels,
            ]
        )


def _check_header(elements: Elements, kind: str) -> None:
    if kind == uid.MediaStorageDirectoryStorage:
        raise NoImageError("It is the export's index, which names the patients. The images need none.")
    if kind not in (*IMAGE_CLASSES, *SEGMENTATION_CLASSES):
        name = standard_name(kind) or "of an unknown kind"
        raise NoImageError(
            f"It may hold a document or burned-in text, being no MR or CT image or segmentation ({name})."
        )
    if "YES" in (elements.text(key).upper() for key in ("BurnedInAnnotation", "RecognizableVisualFeatures")):
        raise DataError("Its header says that the pixels show text or a recognisable person.")
    grey = elements.text("PhotometricInterpretation") in ("MONOCHROME1", "MONOCHROME2", "")
    captured = elements.text("ConversionType") or re.search("SCREEN|REPORT|PROTOCOL|DOSE", elements.text("ImageType"))
    if captured or not grey or (elements.number("SamplesPerPixel") or 1) > 1:
        raise NoImageError("It is a screen capture or a colour picture, which is likely to show text.")
    if _is_of_the_head(elements):
        raise NoImageError("It is a scan of the head, from which a face can be drawn. Convert it, and use `deface`.")


def _is_of_the_head(elements: Elements) -> bool:
    """A cine is not, though it may inherit the body part of the protocol from which it was copied."""
    gated = elements.number("TriggerTime", "FrameTime", "CardiacRRIntervalSpecified") is not None
    if gated or "cine" in plain_description(elements):
        return False
    return bool(
        _HEAD_PART.search(elements.text("BodyPartExamined").upper())
        or _HEAD_SERIES.search(elements.text("SeriesDescription"))
    )


def _check_pixels(data: memoryview, encoding: Encoding, shape: tuple[int, int], *, inverted: bool) -> None:
    spare = max(encoding.bits_allocated - encoding.bits_stored, 0)
    for frame in stored_frames(data, encoding, shape, range(encoding.images)):
        # A negative number may or may not be extended into the spare bits.
        if spare and ((frame >> encoding.bits_stored != 0) & ((frame << spare) >> spare != frame)).any():
            raise DataError("The unused bits of its pixels are not empty, and may hide an overlay.")
        if has_lettering(~frame if inverted else frame):
            raise DataError("Its pixels seem to show text.")


def _without_notes(data: bytes, encoding: Encoding) -> bytes:
    """Encapsulated pixel data up to its end, without the comments that JPEG streams can carry."""
    if encoding.syntax not in (*DECODERS, uid.RLELossless):
        raise DataError(f"It has the transfer syntax {encoding.syntax}, which is not read. Export it plain.")
    frames = list(generate_frames(data, number_of_frames=encoding.images))
    clean = [_image_alone(frame) if encoding.syntax in DECODERS else frame for frame in frames[: encoding.images]]
    if clean != frames:
        return encapsulate(clean)
    return data[: sum(8 + len(item) for item in generate_fragments(io.BytesIO(data)))]


def _image_alone(stream: bytes) -> bytes:
    is_jpeg = stream.startswith(b"\xff\xd8")
    notes, last = (JPEG_NOTES, JPEG_SCAN) if is_jpeg else (JPEG_2000_NOTES, JPEG_2000_TILE)
    at = 2 if is_jpeg else stream.index(b"\xff\x4f\xff\x51") + 2
    parts = [stream[at - 2 : at]]
    while stream[at + 1] != last:
        end = at + (1 if stream[at + 1] == 0xFF else 2 + int.from_bytes(stream[at + 2 : at + 4]))
        if stream[at + 1] not in notes:
            parts.append(stream[at:end])
        at = end
    return b"".join([*parts, stream[at:]])
