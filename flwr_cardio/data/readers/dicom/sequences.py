"""Telling an anatomical cine from the other sequences of a cardiac examination."""

import re
from functools import lru_cache

from flwr_cardio.data.readers.dicom.elements import Elements
from flwr_cardio.data.readers.views import named_view

_LOCALISER = re.compile(r"locali[sz]er|scout|survey", re.IGNORECASE)
# In a series' description.
_NOT_ANATOMY = re.compile(r"(?<![a-z])(q?flow|venc|tag(ged|ging)?|c?spamm)(?![a-z])", re.IGNORECASE)
_NOT_CINE = re.compile(r"perf|molli|psir|(?<![a-z])(lge|t[12].?map)", re.IGNORECASE)
# Among the values of Image Type, Frame Type, Complex Image Component and Acquisition Contrast (PS3.3 C.8.13.1.1.1,
# C.8.13.3.1 and C.8.16.1). A bare T1 or T2 is only a weighting, which a cine has too.
_NOT_ANATOMY_TERM = re.compile(r"P|PHASE|VELOCITY.*|FLOW_ENCODED|R|REAL|I|IMAGINARY|.*TAGGING|.*[ _]MAP|T[12]MAP")
_NOT_CINE_TERM = re.compile(r"PERFUSION|DIFFUSION.*|STIR|FLUID_ATTENUATED|TOF|ANGIO_TIME|TEMPERATURE")
# A cine may state these too, so its description overrules them.
_RARELY_CINE_TERM = re.compile(r"T2_STAR|MULTIECHO")
_PREPARATIONS = ("InversionRecovery", "SaturationRecovery", "T2Preparation")


def other_sequence(elements: Elements, description: str) -> str:
    """Why the image belongs to no anatomical cine, if its header tells."""
    terms = [elements.text("FrameType") or elements.text("ImageType")]
    terms += [elements.text("ComplexImageComponent"), elements.text("AcquisitionContrast")]
    # These flags are an enhanced file's (PS3.3 C.8.13.4 and C.8.13.5).
    encoded = elements.text("PhaseContrast") == "YES" or elements.text("Tagging") not in ("", "NONE")
    prepared = "YES" in map(elements.text, _PREPARATIONS) or "IR" in elements.text("ScanningSequence")
    delayed = (elements.number("InversionTime", "InversionTimes") or 0) > 0
    return _judge("\\".join(terms), description, encoded, prepared, delayed)


def described_as_other(description: str) -> bool:
    return bool(_judge("", description, encoded=False, prepared=False, delayed=False))


def plain_words(description: str) -> str:
    """All that the readers take from a series' description, in fixed words that they read the same way."""
    kinds = {"localizer": _LOCALISER, "flow or tagging": _NOT_ANATOMY, "perfusion, LGE or map": _NOT_CINE}
    words = ["cine" * ("cine" in description.casefold()), named_view(description)]
    words += [kind for kind, pattern in kinds.items() if pattern.search(description)]
    return " ".join(filter(None, words))[:64]


@lru_cache(maxsize=256)
def _judge(kind: str, description: str, encoded: bool, prepared: bool, delayed: bool) -> str:
    """A prepared sequence is no cine whatever its name: GE calls the scout for an inversion time `Cine IR`."""
    terms = [term.strip() for term in kind.split("\\")]
    cine = "cine" in description.casefold()
    if _LOCALISER.search(kind) or (_LOCALISER.search(description) and not cine):
        return "It is a localiser."
    if encoded or any(map(_NOT_ANATOMY_TERM.fullmatch, terms)) or _NOT_ANATOMY.search(description):
        return "It is another sequence: flow, tagging, a phase image or a map."
    doubtful = delayed or _NOT_CINE.search(description) or any(map(_RARELY_CINE_TERM.fullmatch, terms))
    if prepared or any(map(_NOT_CINE_TERM.fullmatch, terms)) or (doubtful and not cine):
        return "It is another sequence: perfusion, late enhancement or mapping."
    return ""
