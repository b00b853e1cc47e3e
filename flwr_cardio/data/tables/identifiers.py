"""Which columns identify people outright, and which column tells people apart."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from flwr_cardio.data.tables.dates import any_date, mostly_dates
from flwr_cardio.data.tables.reader import BLANKS


class Suspicion(NamedTuple):
    reason: str
    generalisable: bool = False
    """Whether a range or a set of such values is safe to release, as one of names is not."""


_OWNER = r"(patient|pat|pt|subject|participant|person|study|case|record|visit|encounter|admission|hospital|user|member)"
_NUMBER = r"(id|no|nr|num|number|code|key)"
_PATIENT_NUMBER = (
    r"(patient|pazient|pacient)[a-z]{0,2} ?(nummer|nr|id)|(id|numero|num|codice) (de |du |del )?(patient|pa[cz]iente)"
    r"|nhc|ipp|bsn|cpr|cpf|dni|pesel|personnummer|codice fiscale"
)
# Matched against a heading's words, in lower case and without accents.
HEADINGS = {
    r"(names?|naam|namn|navn)\b|姓名|氏名"
    r"|\b(initials|nom|prenom|nombre|apellidos?|(cog|sobre)?nome|nazwisko|imie|фамилия|имя|фио|kin|spouse)\b"
    r"|^(doctor|physician|gp|consultant|cardiologist|surgeon|operator|contact)$": Suspicion("a name"),
    r"address|\b(addr|street|adresse|strasse|anschrift|direccion|rue)\b": Suspicion("an address"),
    r"e ?mail|phone|\b(mail|tel|telefon|mobile|fax|url|ip)\b": Suspicion("a way to reach someone"),
    rf"\b(id|ids|uid|uuid|guid|pid|mrn|ssn|nhs|iban|identifier|passport|accession|serial|licen[cs]e)\b"
    rf"|\b({_OWNER}|account|insurance|policy|security|chart|card) ?{_NUMBER}\b|social security"
    rf"|\b({_PATIENT_NUMBER}|(fall|aufnahme|versicherten|dossier) ?(nummer|nr|id))\b"
    r"|^(patient|subject|participant|person|path|file ?(name|path)?|folder)$": Suspicion("a record number"),
    r"\b(notes?|comments?|remarks?|free text)\b"
    r"|\b(befund|anamnese|freitext|bemerkung(en)?|kommentar|commentaires?|observaciones)\b": Suspicion("free text"),
    r"\b(zip|zipcode|post ?code|postal|plz|city|town|county|latitude|longitude)\b": Suspicion("a place", True),
    r"\b(dob|dod|yob|dates?|datetime|timestamp|born|birth ?(day|date|year|yr|month|mon?|dt)|fecha|дата)\b|datum\b|日期"
    r"|^(patient )?birth$|\b(geb|geburts(tag|jahr|monat)|geboorte(jaar|maand)|naissance|nacimiento|nascita)\b"
    r"|^(date|year|yr|month|day|week) ?(of)? ?birth\b|\bbirth ?(week|quarter|season)\b": Suspicion("a date", True),
}
# Such as `month of death` or `scan_year`, but not `cigarettes per day` or `age year`.
DATE_PART = re.compile(r"^(year|month|week|day) of\b|^(?!age\b)(?!.*\b(per|a)\b)(.* )?(year|month|jahr|monat|mois)$")
# Numbers under such a heading are no dates, though they may lie where Excel's day numbers do.
AMOUNT = re.compile(
    r"\b(income|salary|wages?|costs?|charges?|price|amount|count|steps|dose|volume|product|rpp|platelets?|plt|wbc"
    r"|\w*bnp|troponin|ferritin|ck|ldh|dimer|calories|kcal|usd|eur|gbp|ml|ul|[mnp]?g|[mnp]?g l|pack years?)"
    r"( per \w+)?$"
)
QUASI_KINDS = frozenset({"age", "sex", "height_cm", "weight_kg"})
# What an acquaintance may know, beside the age, sex, height and weight.
DEMOGRAPHIC = re.compile(
    r"(occupation|profession|job|employer|ethnicity|ethnic group|race|nationality|country( of birth)?|birth ?place"
    r"|place of birth|marital( status)?|religion|language|alter|geschlecht|beruf|sexe|sexo|edad)|age .*"
)
CONTENTS = {
    r"\w@[\w-]+\.\w|https?://": Suspicion("e-mail or web addresses"),
    r"(?<![\d.])(\d{3}[- ]\d{2,3}[- ]\d{4}|\(\d{2,5}\) ?\d{3}|\+\d[\d -]{8,}\d)(?![\d.])": Suspicion(
        "telephone or identity numbers"
    ),
    r"\d+ [a-z ]{1,40} (street|st|road|rd|avenue|ave|lane|drive)\b": Suspicion("addresses"),
    # In capitals, MR and MS are valve lesions.
    r"\b(?-i:(Mrs?|Miss|Dr|Prof|Herr|Frau|Mme|Sra?)\.? [A-Z][^\W\d])": Suspicion("names"),
}
# Best first. A bare `id` may number rows, so it counts only if it repeats.
PERSON_HEADINGS = (
    rf"(patient|pat|pt|subject|participant|person|member) ?({_NUMBER}|identifier)?|pid|{_PATIENT_NUMBER}",
    rf"(mrn|ssn|nhs|medical record|social security|national) ?{_NUMBER}?",
    rf"id|(record|study|case|hospital|chart) ?{_NUMBER}",
    r"(patient )?e ?mail( address)?",
    r"(patient|full)? ?name",
)
NAME_PART = r"(patient )?(first|last|given|family|sur|fore) ?name"
# Of people: a column with more different values than this says who, rather than what.
PERSONAL_SHARE = 0.5
CELLS_SAMPLED = 2000
# Surnames repeat in a large table, but unlike categories they leave many values that stand alone.
MANY_LONE_VALUES = 20
SENTENCE = re.compile(r"(?s)(\S+\s+){6}.*")
# For finding people by content. Ages and weights drift between visits, by up to this share of the column's range.
DRIFT = 0.1
MAX_ROWS_A_PERSON = 50
FEW_CATEGORIES = 5
AGREEING_SHARE = 0.8
BY_CHANCE = 0.001


def suspect(cells: "pd.Series[str]", people: int) -> Suspicion | None:
    heading = _words(str(cells.name))
    by_heading = next((found for pattern, found in HEADINGS.items() if re.search(pattern, heading)), None)
    if by_heading and not by_heading.generalisable:
        return by_heading
    counts = cells.value_counts(sort=False)
    values = [value for value in counts.index.tolist() if value.casefold() not in BLANKS]
    lone = counts.index[counts == 1].tolist()
    # One address among a million cells is enough.
    worded = "\n".join(value for value in values if len(value) > 5 and not value.replace(".", "", 1).isdecimal())
    by_content = (found for pattern, found in CONTENTS.items() if re.search(pattern, worded, re.IGNORECASE))
    if found := next(by_content, None) or by_heading:
        return found
    by_variety = _by_variety(values, lone, min(people, int((cells != "").sum())))
    if by_variety and by_variety.reason == "free text":
        return by_variety
    # A column of two answers, such as death within a year, is no part of a date.
    likely = mostly_dates(_sample(values)) or (len(values) > 2 and DATE_PART.search(heading))
    if any_date(worded) or (likely and not AMOUNT.search(heading)):
        return Suspicion("dates", generalisable=True)
    return by_variety


def is_demographic(heading: str) -> bool:
    return bool(DEMOGRAPHIC.fullmatch(_words(heading)))


def person_columns(table: pd.DataFrame) -> list[str]:
    """Those that together say whose row it is, if their headings tell."""
    for rank, pattern in enumerate(PERSON_HEADINGS):
        for name in table.columns:
            if re.fullmatch(pattern, _words(name)) and (rank < 2 or not table[name][table[name] != ""].is_unique):
                return [name]
    parts = [name for name in table.columns if re.fullmatch(NAME_PART, _words(name))]
    return parts if len(parts) > 1 and table.duplicated(parts).any() else []


def person_by_content(table: pd.DataFrame, quasi: Sequence[str], candidates: Sequence[str]) -> list[str]:
    """The most varied of `candidates` whose repeats come with the same quasi-identifiers, as a patient's visits do."""
    variety = {name: table[name].nunique() for name in candidates}
    for name in sorted(candidates, key=lambda name: -variety[name]):
        if not max(len(table) / MAX_ROWS_A_PERSON, FEW_CATEGORIES) < variety[name] < len(table):
            continue
        codes, values = pd.factorize(table[name])
        # A measurement that was copied to each visit is no identifier, nor is a band of ages.
        if any(re.fullmatch(r"-?\d+[.,]\d+|\W?\d\d?(\W{1,3}| to )\d\d\W?", value) for value in values.tolist()):
            continue
        # Shuffled, since in a table sorted by age any two neighbours agree.
        random = np.random.default_rng(0)
        rows = random.permutation(np.flatnonzero(~values.str.casefold().isin(BLANKS)[codes]))
        rows = rows[np.argsort(codes[rows], kind="stable")]
        repeat = codes[rows[1:]] == codes[rows[:-1]]
        agreeing = _alike(table[list(quasi)], rows[1:][repeat], rows[:-1][repeat])
        if agreeing.sum() > AGREEING_SHARE * len(agreeing):
            strangers = random.integers(len(table), size=(2, CELLS_SAMPLED))
            chance = _alike(table[list(quasi)], *strangers).mean()
            if chance < AGREEING_SHARE**2 and chance ** agreeing.sum() < BY_CHANCE:
                return [name]
    return []


def _alike(table: pd.DataFrame, rows: NDArray[np.intp], others: NDArray[np.intp]) -> NDArray[np.bool_]:
    alike = np.ones(len(rows), bool)
    for name in table:
        codes, values = pd.factorize(table[name])
        numbers = pd.to_numeric(pd.Series(values.tolist()), errors="coerce")
        places = (numbers / (numbers.max() - numbers.min())).to_numpy()[codes]
        alike &= (codes[rows] == codes[others]) | np.isclose(places[rows], places[others], rtol=0, atol=DRIFT)
    return alike


def _by_variety(values: list[str], lone: list[str], people: int) -> Suspicion | None:
    """`lone` are the values that only one row has."""
    sample = _sample(values)

    def mostly(pattern: str | re.Pattern[str]) -> bool:
        return bool(sample) and bool(np.mean([bool(re.fullmatch(pattern, value)) for value in sample]) > 0.5)

    if mostly(SENTENCE) or any(map(SENTENCE.fullmatch, lone)):
        return Suspicion("free text")
    if len(values) <= max(PERSONAL_SHARE * people, 3) and len(lone) <= max(len(values) / 3, MANY_LONE_VALUES):
        return None
    if mostly(r"(?=(\D*\d){7})\(?\d+([ /()-]+\d+)+|\d+(\.\d+){2,}-?\d*"):
        return Suspicion("telephone or identity numbers")
    if len(values) >= people and _serial(values):
        return Suspicion("a serial number", generalisable=True)
    one_length = len(set(map(len, sample))) == 1 and len(values) > PERSONAL_SHARE * people
    if mostly(r"\d{5,}") and (len(values) > 0.9 * people or one_length):
        return Suspicion("a number that few people share", generalisable=True)
    if mostly(r"(?s).*([^\W\d_]{2}|^[^\W\d_]\W?\d{3}).*") and not mostly(r"[<>]?[\d.,]+ ?[a-zA-Z/%]{1,6}"):
        return Suspicion("text that few people share", generalisable=not mostly(r"\D+[ ,^]\D+"))
    return None


def _sample(values: list[str]) -> list[str]:
    return values[:: len(values) // CELLS_SAMPLED + 1]


def _serial(values: list[str]) -> bool:
    """Whether distinct whole numbers, perhaps after a letter, lie so close that measurements would have had ties."""
    numbers = [int(match[1]) for value in values if (match := re.fullmatch(r"[^\W\d]?-?(\d{1,18})", value))]
    # Measurements have about n^2 / (2 range) ties, and where that is five they have none less than once in a hundred.
    return len(numbers) == len(values) and len(set(numbers)) ** 2 > 10 * (max(numbers) - min(numbers) + 1)


def _words(heading: str) -> str:
    plain = "".join(c for c in unicodedata.normalize("NFKD", heading) if not unicodedata.combining(c))
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).lower()))
