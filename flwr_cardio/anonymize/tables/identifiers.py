"""Which columns identify people outright, and which column tells people apart."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

from flwr_cardio.anonymize.tables.values import DATE
from flwr_cardio.data.table import BLANKS


class Suspicion(NamedTuple):
    reason: str
    generalisable: bool = False
    """Whether a range or a set of such values is safe to release, as one of names is not."""


_OWNER = r"(patient|pat|pt|subject|participant|person|study|case|record|visit|encounter|admission|hospital|user|member)"
_NUMBER = r"(id|no|nr|num|number|code|key)"
# Matched against a heading's words, in lower case and without accents.
HEADINGS = {
    r"\b(sur|first|last|full|given|family|middle|maiden|nick|fore|vor|nach|user|[fl]|patient|pat)?names?\b"
    r"|\b(initials|nom|prenom|nombre|apellidos?|cognome|naam|kin|spouse)\b"
    r"|^(doctor|physician|gp|consultant|cardiologist|surgeon|operator|contact)$": Suspicion("a name"),
    r"address|\b(addr|street|adresse|strasse|anschrift|direccion|rue)\b": Suspicion("an address"),
    r"e ?mail|phone|\b(mail|tel|telefon|mobile|fax|url|ip)\b": Suspicion("a way to reach someone"),
    rf"\b(id|ids|uid|uuid|guid|pid|mrn|ssn|nhs|iban|identifier|passport|accession|serial|licen[cs]e)\b"
    rf"|\b({_OWNER}|account|insurance|policy|security|chart|card) ?{_NUMBER}\b|social security"
    r"|^(patient|subject|participant|person|path|file ?(name|path)?|folder)$": Suspicion("a record number"),
    r"\b(notes?|comments?|remarks?|free text)\b": Suspicion("free text"),
    r"\b(zip|zipcode|post ?code|postal|plz|city|town|county|latitude|longitude)\b": Suspicion("a place", True),
    r"\b(dob|dod|date|birthday|birthdate|born|geburtsdatum)\b": Suspicion("a date", True),
}
CONTENTS = {
    r"\w@[\w-]+\.\w|https?://": Suspicion("e-mail or web addresses"),
    r"(?<![\d.])(\d{3}[- ]\d{2,3}[- ]\d{4}|\(\d{2,5}\) ?\d{3}|\+\d[\d -]{8,}\d)(?![\d.])": Suspicion(
        "telephone or identity numbers"
    ),
    r"\d+ [a-z ]{1,40} (street|st|road|rd|avenue|ave|lane|drive)\b": Suspicion("addresses"),
}
# Best first. A bare `id` may number rows, so it counts only if it repeats.
PERSON_HEADINGS = (
    rf"(patient|pat|pt|subject|participant|person|member) ?({_NUMBER}|identifier)?|pid",
    rf"(mrn|ssn|nhs|medical record|social security|national) ?{_NUMBER}?",
    rf"id|(record|study|case|hospital|chart) ?{_NUMBER}",
    r"(patient )?e ?mail( address)?",
    r"(patient|full)? ?name",
)
NAME_PART = r"(patient )?(first|last|given|family|sur|fore) ?name"
# Of people: a column with more different values than this says who, rather than what.
PERSONAL_SHARE = 0.5
CELLS_SAMPLED = 2000


def suspect(cells: "pd.Series[str]", people: int) -> Suspicion | None:
    heading = _words(str(cells.name))
    by_heading = next((found for pattern, found in HEADINGS.items() if re.search(pattern, heading)), None)
    if by_heading and not by_heading.generalisable:
        return by_heading
    values = [value for value in cells.unique().tolist() if value.casefold() not in BLANKS]
    # One address among a million cells is enough.
    worded = "\n".join(value for value in values if len(value) > 5 and not value.replace(".", "").isdecimal())
    by_content = (found for pattern, found in CONTENTS.items() if re.search(pattern, worded, re.IGNORECASE))
    return next(by_content, None) or by_heading or _by_variety(values, min(people, int((cells != "").sum())))


def person_columns(table: pd.DataFrame) -> list[str]:
    """Those that together say whose row it is, if their headings tell."""
    for rank, pattern in enumerate(PERSON_HEADINGS):
        for name in table.columns:
            if re.fullmatch(pattern, _words(name)) and (rank < 2 or not table[name][table[name] != ""].is_unique):
                return [name]
    parts = [name for name in table.columns if re.fullmatch(NAME_PART, _words(name))]
    return parts if len(parts) > 1 and table.duplicated(parts).any() else []


def _by_variety(values: list[str], people: int) -> Suspicion | None:
    sample = values[:: len(values) // CELLS_SAMPLED + 1]

    def mostly(pattern: str | re.Pattern[str]) -> bool:
        return bool(sample) and bool(np.mean([bool(re.fullmatch(pattern, value)) for value in sample]) > 0.5)

    if mostly(DATE):
        return Suspicion("dates", generalisable=True)
    if mostly(r"(?s)(\S+\s+){6}.*"):
        return Suspicion("free text")
    if len(values) <= max(PERSONAL_SHARE * people, 3):
        return None
    if mostly(r"\d{5,}") and (len(values) > 0.9 * people or len(set(map(len, sample))) == 1):
        return Suspicion("a number that few people share", generalisable=True)
    if mostly(r"(?s).*([^\W\d_]{2}|^[^\W\d_]\W?\d{3}).*") and not mostly(r"[<>]?[\d.,]+ ?[a-zA-Z/%]{1,6}"):
        return Suspicion("text that few people share", generalisable=not mostly(r"\D+[ ,^]\D+"))
    return None


def _words(heading: str) -> str:
    plain = unicodedata.normalize("NFKD", heading).encode("ascii", "ignore").decode()
    return " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).lower()))
