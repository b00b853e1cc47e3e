"""A new header, built from an allow-list.

Only what describes the image is considered: nothing of the patient, the visit, the request or a trial. An element that
the standard's Table E.1-1 lists is treated as the basic profile says. One that it does not list is kept only if it is
public and holds numbers, known words, a standard code or a sequence, to whose items all this applies again. UIDs are
remapped wherever they are. Nothing else is copied, at any depth.
"""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from dicomanonymizer.dicom_anonymization_databases import dicomfields_2026c as table
from pydicom.datadict import get_entry, keyword_dict
from pydicom.uid import UID
from pydicom.valuerep import format_number_as_ds

from flwr_cardio import __version__
from flwr_cardio.anonymisation.dicom.person import OLDEST_AGE, Person, TimeShift
from flwr_cardio.anonymisation.dicom.scope import NEEDED, describes_the_image
from flwr_cardio.anonymisation.dicom.vocabulary import known_words, sequence_name
from flwr_cardio.anonymisation.secret import Secret
from flwr_cardio.data.readers.dicom.elements import Elements
from flwr_cardio.data.readers.dicom.header import DEIDENTIFIER, plain_description, read_exam, temporal_position
from flwr_cardio.data.readers.dicom.segmentation import structure_named
from flwr_cardio.data.study import Structure
from flwr_cardio.errors import DataError

Value = bytes | str | list["Header"]
Header = dict[int, Value]

DUMMY = "REMOVED"
NUMBER_BYTES = {"US": 2, "SS": 2, "UL": 4, "SL": 4, "FL": 4, "AT": 4, "FD": 8, "UV": 8, "SV": 8}
WORDED = ("Manufacturer", "ManufacturerModelName", "ImagedNucleus", "RescaleType", "StackID")
MOMENTS = ("AcquisitionDateTime", "FrameAcquisitionDateTime", "FrameReferenceDateTime")
# Some images must have these, so they get a dummy.
REQUIRED = ("SoftwareVersions", "PulseSequenceName", "SegmentAlgorithmName", "ReceiveCoilName", "TransmitCoilName")
CODE_SCHEMES = {"DCM": r"\d{6}", "SCT": r"\d{6,18}", "SRT": r"[A-Z]{1,2}\d?-[0-9A-F]{5}"}
STRUCTURES = {
    Structure.BACKGROUND: "Background",
    Structure.RV: "Right ventricle",
    Structure.MYOCARDIUM: "Myocardium",
    Structure.LV: "Left ventricle",
}
# PS3.16, CID 7050.
BASIC = "113100", "Basic Application Confidentiality Profile"
DESCRIPTORS = "113105", "Clean Descriptors Option"
MODIFIED_DATES = "113107", "Retain Longitudinal Temporal Information Modified Dates Option"
CHARACTERISTICS = "113108", "Retain Patient Characteristics Option"

_DECIMALS = re.compile(rb"( *([+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?[ \0]*+(\\|$))*+")
_entry = cache(get_entry)


@dataclass(frozen=True, kw_only=True)
class Options:
    shift_dates: bool = True
    """The standard's option of modified dates. If False, dates are removed."""
    keep_characteristics: bool = False
    """The standard's option of patient characteristics: age, sex, height and weight."""


def by_keyword(values: Mapping[str, Value]) -> Header:
    return {keyword_dict[keyword]: value for keyword, value in values.items()}


def standard_name(uid: str) -> str:
    """Empty unless the standard itself defines this UID."""
    known = UID(uid, validation_mode=0)
    return known.name if known.type else ""


class ConfidentialityProfile:
    """For one file."""

    def __init__(self, elements: Elements, person: Person, secret: Secret, options: Options) -> None:
        self._elements, self._person, self._secret, self._options = elements, person, secret, options
        self._clock = TimeShift(elements, person.days_back if options.shift_dates else None)

    def header(self) -> Header:
        elements, person, options = self._elements, self._person, self._options
        methods = [BASIC, DESCRIPTORS]
        methods += [MODIFIED_DATES] * options.shift_dates + [CHARACTERISTICS] * options.keep_characteristics
        own: dict[str, Value] = {
            **{key: text for key, text in self._clock.events().items() if text},
            "PatientID": person.id,
            "PatientName": person.name,
            "StudyID": person.visit,
            "PatientIdentityRemoved": "YES",
            "DeidentificationMethod": f"{DEIDENTIFIER} {__version__}\\PS3.15 2026c Table E.1-1, by allow-list",
            "DeidentificationMethodCodeSequence": [_code(value, "DCM", meaning) for value, meaning in methods],
            "LongitudinalTemporalInformationModified": "MODIFIED" if options.shift_dates else "REMOVED",
        }
        if description := plain_description(elements):
            own["SeriesDescription"] = description
        if elements.number("TemporalPositionIdentifier") is None and (phase := temporal_position(elements)) is not None:
            own["TemporalPositionIdentifier"] = f"{phase:.0f}"
        if options.keep_characteristics:
            own |= self._characteristics()
        return self._clean(elements) | by_keyword(own)

    def _clean(self, elements: Elements) -> Header:
        header: Header = {}
        for tag, value in elements.values.items():
            if (action := _actions().get(tag)) and (new := self._apply(action, tag, value, elements)) is not None:
                header[tag] = new
        return header

    def _apply(self, action: str, tag: int, value: bytes, elements: Elements) -> Value | None:
        vr, multiplicity, _, _, keyword = _entry(tag)
        match action:
            case "empty":
                return b""
            case "dummy":
                return DUMMY
            case "binary":
                size = NUMBER_BYTES[vr[:2]]
                whole = len(value) == size * int(multiplicity) if multiplicity.isdecimal() else len(value) % size == 0
                return value if whole or not value else _blank(keyword)
            case "decimal":
                return value if _DECIMALS.fullmatch(value) else _respelt(elements, keyword, vr)
            case "items":
                return [self._clean(item) for item in elements.items(tag)]
        text = value.strip(b" \0").decode("latin-1")
        match action:
            case "uid":
                return "\\".join(u if not u or standard_name(u) else self._secret.uid(u) for u in text.split("\\"))
            case "terms":
                return known_words(text, lambda _: "X")
            case "words":
                return known_words(text, self._stand_in)[: 16 if vr == "SH" else 64]
            case "sequence name":
                return sequence_name(text, self._stand_in)
            case "moment":
                return self._clock.date_time(text)
            case "structure":
                structure = structure_named(text)
                return DUMMY if structure is None else STRUCTURES[structure]
            case _:
                pattern = CODE_SCHEMES.get(elements.text("CodingSchemeDesignator"))
                standard = pattern and re.fullmatch(pattern, elements.text("CodeValue"))
                return text if standard else "99REMOVED" if keyword == "CodingSchemeDesignator" else DUMMY

    def _stand_in(self, word: str) -> str:
        """Different scanners and sequences stay different."""
        return f"X{self._secret.token(word)[:5]}"

    def _characteristics(self) -> dict[str, Value]:
        known, values = read_exam(self._elements).covariates, {}
        if known.age is not None:
            values["PatientAge"] = f"{OLDEST_AGE:03}Y" if known.age > OLDEST_AGE else self._elements.text("PatientAge")
        if known.height_cm:
            values["PatientSize"] = f"{known.height_cm / 100:g}"
        if known.weight_kg:
            values["PatientWeight"] = f"{known.weight_kg:g}"
        return {"PatientSex": known.sex or "", **values}


def _respelt(elements: Elements, keyword: str, vr: str) -> str:
    """Numbers that break the standard, as with a decimal comma, as the readers understand them."""
    numbers = elements.numbers(keyword)
    if not numbers:
        return _blank(keyword)
    return "\\".join(f"{number:.0f}" if vr == "IS" else format_number_as_ds(number) for number in numbers)


def _blank(keyword: str) -> str:
    if keyword in NEEDED:
        raise DataError(f"Its {keyword} cannot be read as numbers, and a study needs it. Export it again.")
    return ""


def encode(header: Header, order: str, *, explicit: bool, signed: bool = False) -> bytes:
    """PS3.5, section 7, with defined lengths."""
    parts = []
    for tag, value in sorted(header.items()):
        vr = _entry(tag)[0]
        vr = "SS" if signed and "SS" in vr else vr[:2]
        if isinstance(value, list):
            items = (encode(item, order, explicit=explicit, signed=signed) for item in value)
            value = b"".join(struct.pack(f"{order}HHI", 0xFFFE, 0xE000, len(item)) + item for item in items)
        elif isinstance(value, str):
            value = value.encode("ascii")
        value += (b"\0" if vr == "UI" else b" ") * (len(value) % 2)
        parts += [element_head(tag, vr if explicit else "", len(value), order), value]
    return b"".join(parts)


def element_head(tag: int, vr: str, length: int, order: str) -> bytes:
    """With no `vr`, in implicit encoding."""
    layout = "0sI" if not vr else "4sI" if vr in ("SQ", "OB", "OW", "UV", "SV", "UC", "UT", "UR") else "2sH"
    return struct.pack(f"{order}HH{layout}", tag >> 16, tag & 0xFFFF, vr.encode(), length)


def _code(value: str, scheme: str, meaning: str) -> Header:
    return by_keyword({"CodeValue": value, "CodingSchemeDesignator": scheme, "CodeMeaning": meaning})


@cache
def _actions() -> dict[int, str]:
    """What is done with each element that is not simply removed. Private, overlay and curve groups have no entry."""

    def tags(*lists: list[tuple[int, ...]]) -> set[int]:
        return {entry[0] << 16 | entry[1] for entries in lists for entry in entries if len(entry) == 2}

    removed = tags(table.X_TAGS, table.X_D_TAGS)
    emptied = tags(table.Z_TAGS, table.Z_D_TAGS, table.X_Z_TAGS)
    replaced = tags(table.D_TAGS, table.X_Z_D_TAGS)
    by_vr = {"SQ": "items", "UI": "uid", "CS": "terms", "DS": "decimal", "IS": "decimal"}
    by_vr |= dict.fromkeys([*NUMBER_BYTES, "US or SS"], "binary")
    actions = {}
    for keyword, tag in keyword_dict.items():
        vr = _entry(tag)[0]
        if not describes_the_image(tag, keyword, vr) or tag in removed or not tag & 0xFFFF:
            continue
        if tag in emptied or tag in replaced:
            actions[tag] = "dummy" if tag in replaced and vr in ("LO", "SH", "PN", "CS", "ST", "LT") else "empty"
        elif vr in by_vr:
            actions[tag] = by_vr[vr]
    for action, keywords in {
        "words": WORDED,
        "moment": MOMENTS,
        "dummy": REQUIRED,
        "sequence name": ["SequenceName"],
        "structure": ["SegmentLabel", "CodeMeaning"],
        "code": ["CodeValue", "CodingSchemeDesignator"],
    }.items():
        actions |= {keyword_dict[keyword]: action for keyword in keywords}
    # All that is left is ASCII, and a lookup table is useless without its bytes.
    for keyword in ("SpecificCharacterSet", "VOILUTSequence"):
        del actions[keyword_dict[keyword]]
    return actions
