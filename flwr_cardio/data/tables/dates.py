"""Whether a column holds dates or parts of dates, however they are spelt."""

import re
from collections.abc import Sequence

import pandas as pd

YEARS = (1890, 2060)
# Days since 1900, as Excel counts, from 1910 to 2060. They include those since 1960 or 1970 for recent dates.
SERIAL_DAYS = (3654, 58_440)
# Counts of cells or steps can lie wholly in the lower end of that range, but dates that early are few.
LEAST_MEDIAN_DAY = 10_000
# Seconds and milliseconds since 1960 or 1970, and seconds since 1582, as SPSS counts.
TIMESTAMPS = ((6e8, 3.2e9), (6e11, 2.9e12), (1e10, 1.51e10))

_YEAR, _MONTH, _DAY = r"(19|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_MONTH_NAME = (
    r"(jan(uary?|vier|v|uari)?|feb(ruary?|rero|ruari|braio)?|f[eé]v(rier|r|ereiro)?|m[aä]r(ch|z|s|zo|ço)?|mrt|maart"
    r"|a[pvb]r(ile?)?|ma[iy]o?|mei|maggio|ju[nl](e|y|io?|ho)?|juin|juil(let)?|giugno|luglio|aug(ust(us)?)?|ago(sto)?"
    r"|ao[uû]t|ene(ro)?|gennaio|sept?|(sept|sett?|nov|d[eéi][cz])i?emb(er|r[eo])|o[ckut]t(ober|[ou]br[eo])?|nov"
    r"|d[eéi][cz])"
)
_GAP = r"(st|nd|rd|th|er)?[-/., ]{0,2}((of|de) )?"
# These are dates wherever in a cell they stand.
_CERTAIN = re.compile(
    rf"(?<![\d.])({_YEAR} ?[-/.年년] ?[01]?\d ?[-/.月월] ?[0-3]?\d|[0-3]?\d([-/.]) ?[0-3]?\d[-/.] ?({_YEAR}|\d\d)"
    rf"|{_YEAR}-?W\d\d|{_YEAR}[- ]?Q[1-4]|Q[1-4][-/ ]?{_YEAR}|{_YEAR} ?[年년]|(?<![^\W\d]){_YEAR}{_GAP}{_MONTH_NAME}\b"
    rf"|[0-3]?\d{_GAP}{_MONTH_NAME}{_GAP}({_YEAR}|\d\d)|\b{_MONTH_NAME}{_GAP}([0-3]?\d{_GAP})?{_YEAR})(?!\.?\d)",
    re.IGNORECASE,
)
# These are dates if most of a column's values are such.
_LIKELY = re.compile(
    rf"{_YEAR}[-/ ][01]?\d|[01]?\d[-/. ]{_YEAR}|{_MONTH}[-/]\d\d|\d\d-{_MONTH}|{_YEAR}[-/]({_YEAR}|\d\d)"
    rf"|{_YEAR}([_:\\]\d\d?){{1,2}}([ T_].*)?|(\d\d?[_:\\]){{1,2}}{_YEAR}|{_YEAR}-?M{_MONTH}|{_YEAR}'?s"
    rf"|(FY|spring|summer|autumn|fall|winter) ?{_YEAR}"
    rf"|([0-3]?\d{_GAP})?{_MONTH_NAME}({_GAP}\'?\d\d?(st|nd|rd|th)?)?\.?|[0-3]?\d\.[01]?\d\.|{_DAY}/{_MONTH}"
    rf"|{_YEAR} \d\d? \d\d?|\d\d? \d\d? {_YEAR}|{_YEAR}{_MONTH}({_DAY}([ T_]?[\d:.]{{4,}}Z?)?)?"
    rf"|\d\d{_MONTH}{_DAY}|({_DAY}{_MONTH}|{_MONTH}{_DAY})(19|20)?\d\d",
    re.IGNORECASE,
)
# With one point it is more often a measurement, so only days from about 1998 to 2036 are taken so.
_GROUPED = re.compile(r"\d{1,3}([,\s'\u2019]\d{3})+|\d{1,3}(\.\d{3}){2,}|(3[6-9]|4\d)\.\d{3}")


def any_date(text: str) -> bool:
    """Whether it holds a date, even among other words."""
    return bool(_CERTAIN.search(text))


def mostly_dates(values: Sequence[str]) -> bool:
    """`values` are distinct, so that a code for "never", such as 0, counts once."""
    texts = list(map(_digits, values))
    # A spreadsheet drops the first zero of 04052023.
    padded = (text.zfill(len(text) + len(text) % 2) if text.isdecimal() else text for text in texts)
    most = len(values) / 2
    if sum(bool(_LIKELY.fullmatch(text)) for text in padded) > most:
        return True
    numbers = pd.to_numeric(pd.Series([text.replace(",", ".") for text in texts], dtype=object), errors="coerce")

    def count(low: float, high: float) -> int:
        return int(numbers.between(low, high).sum())

    if any(count(*span) > most for span in (YEARS, *TIMESTAMPS)):
        return True
    # Money is often rounded, and days never are.
    if (numbers % 50 == 0).sum() > most:
        return False
    outside = len(values) - count(*SERIAL_DAYS)
    return outside < most and outside <= 2 + len(values) / 20 and bool(numbers.median() > LEAST_MEDIAN_DAY)


def _digits(value: str) -> str:
    """A whole number without the thousands separators or the `.0` that a spreadsheet may have given it."""
    whole = re.sub(r"(?<=\d{3})[.,]00?$", "", value)
    return re.sub(r"\D", "", whole) if _GROUPED.fullmatch(whole) else whole
