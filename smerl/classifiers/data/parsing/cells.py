"""Parsing the text of a cell as a number, a date or a missing value.

Parsed columns are float64, with NaN for a missing value and `STRAY` for a cell that is something else.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from dateutil import parser

STRAY = math.inf
BLANK = frozenset({"", "?"})
ABSENT = BLANK | {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n"}
NO_VALUE = ABSENT | {"none", "-", "--", "–", "—", "."}  # among categories these may well be values

_AS_NAN = {spelling: "nan" for word in NO_VALUE for spelling in (word, word.upper(), word.title(), f" {word}")}
_PLAIN = str.maketrans("−\xa0\u202f\u2009’", "-   '", "$€£¥₹")


def _number_pattern(mark: str, other: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    return rf"[+-]? ?(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"


_NUMBER = {".": re.compile(_number_pattern(".", ",")), ",": re.compile(_number_pattern(",", "."))}
_MARKED = re.compile(r"\0([^\0\w.,]{0,4}(?:\d[\d '’\xa0\u202f]{0,24})?[.,]\d[^\0]{0,40})(?=\0)")


def fold(text: str) -> str:
    """Remove the differences that people do not mean: letter case, spacing, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def parse_number(cell: str, mark: str) -> float:
    text = cell.translate(_PLAIN).strip()
    if cell.strip().lower() in NO_VALUE:
        return math.nan
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    digits = text.removesuffix("%").rstrip()
    if not _NUMBER[mark].fullmatch(digits):
        return STRAY
    value = float(re.sub(rf"[^\deE+\-{mark}]", "", digits).replace(",", "."))
    return STRAY if math.isinf(value) else value / (100 if text.endswith("%") else 1)


def is_number(cell: str) -> bool:
    return any(math.isfinite(parse_number(cell, mark)) for mark in ".,")


def decimal_mark(cells: Sequence[str]) -> tuple[str | None, str | None]:
    """Return the decimal mark that `cells` show and a cell that reads both ways, such as 1,234. Either may be None."""
    text = "\0".join(["", *cells, ""])
    votes = Counter[str]()
    ambiguous = None
    if "." in text or "," in text:
        for match in islice(_MARKED.finditer(text), 1000):
            marks = [mark for mark in ".," if math.isfinite(parse_number(match[1], mark))]
            if len(marks) == 2:
                ambiguous = ambiguous or match[1]
            else:
                votes.update(marks)
            if votes.total() == 25:
                break
    return max(votes, key=votes.__getitem__, default=None), ambiguous


def plain_numbers(cells: list[str], mark: str) -> np.ndarray | None:
    """Parse a column quickly if it holds only bare numbers and gaps, or else return None."""
    text = "\0".join(cells)
    if "_" in text or (mark == "," and "." in text):  # `float` would take 2020_01, and 1.234 for a fraction
        return None
    if mark == ",":
        cells = text.replace(",", ".").split("\0")
    for attempt in (cells, map(_AS_NAN.get, cells, cells)):
        with suppress(ValueError):
            return np.fromiter(map(float, attempt), np.float64, len(cells))
    return None


_MONTH = "|".join(name.lower() for names in parser.parserinfo.MONTHS for name in names)
_DAY = re.compile(
    rf"({_MONTH})\W+\d{{4}}|\d{{4}}\W+(\d\d?|{_MONTH})\W+\d\d?"
    rf"|(\d\d?\W+(\d\d?|{_MONTH})|({_MONTH})\W+\d\d?)\W+(\d\d|\d{{4}})"
)
_VERSION = re.compile(r"(\d\.\d+|\d+\.\d)\.\d\d")
_CLOCK = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?(?:([AP])\.?M\.?)? ?(?:UTC|GMT)?(Z|[+-][\d:]+)?")
_DAY_AND_CLOCK = re.compile(r"(.*?)(?:(?:^|T|,? +)(\d\d?:\d\d.*))?")
_WEEKDAY_OR_ORDINAL = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+|(?<=\d)(?:st|nd|rd|th)\b")


class _FixedCentury(parser.parserinfo):
    """Two-digit years run from 1969 to 2068. dateutil's own window moves with the current year."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if century_specified else 1969 + (year - 69) % 100


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def parse_with_format(text: str, date_format: str) -> float:
    try:
        return _seconds(datetime.strptime(text, date_format))
    except ValueError:
        return STRAY


@lru_cache(1 << 16)
def _day(text: str, order: str) -> float:
    """Parse a calendar date with dateutil, which alone would take "May" or "1.5" for one, and swap fields that misfit.

    So the text must have the shape of a date, and its first number must end up in the field that `order` implies.
    """
    text = re.sub(r"^\d{4}-\d\d$", r"\g<0>-01", _WEEKDAY_OR_ORDINAL.sub("", text.lower()))  # a month is its first day
    if not _DAY.fullmatch(text) or _VERSION.fullmatch(text):
        return STRAY
    first_number = re.findall(r"\d+", text)[0]
    first_field = "year" if len(first_number) == 4 else "day" if re.search("[a-z]", text) else order
    try:
        date = parser.parse(re.sub(r"\W+", "-", text), _FixedCentury(first_field == "day"), default=datetime.min)
    except ValueError:
        return STRAY
    return _seconds(date) if getattr(date, first_field) == int(first_number) else STRAY


def _clock(text: str) -> float:
    """Parse a time of day. dateutil would reverse the sign of GMT+2, and is too slow for a new time on every row."""
    with suppress(ValueError):
        if match := _CLOCK.fullmatch(text):
            hour = int(match[1]) % 12 + 12 * (match[3] == "P") if match[3] else int(match[1])
            return _seconds(datetime.fromisoformat(f"1970-01-01T{hour:02}{match[2]}{match[4] or ''}"))
    return STRAY


def parse_date(cell: str, order: str) -> float:
    """Return seconds since 1970 in UTC. `order` says whether "day" or "month" comes first in 01/02/2024."""
    cell = fold(cell).upper()
    if cell.lower() in NO_VALUE:
        return math.nan
    if cell[4:5] == "-":
        with suppress(ValueError):
            return _seconds(datetime.fromisoformat(cell))
    if len(cell) > 60 or not (match := _DAY_AND_CLOCK.fullmatch(cell)):
        return STRAY
    return (_day(match[1], order) if match[1] else 0.0) + (_clock(match[2]) if match[2] else 0.0)


def parse_serial_date(cell: str) -> float:
    """Return the seconds of a date that Excel has written as days since 1899. Five digits span 1927 to 2173."""
    if not re.fullmatch(r"[1-9]\d{4}([.,]\d+)?", cell) or _CODE_FOR_MISSING.fullmatch(cell):
        return STRAY
    return float(round((float(cell.replace(",", ".")) - 25_569) * 86_400))


def is_date(cell: str) -> bool:
    return any(math.isfinite(parse_date(cell, order)) for order in ("day", "month"))


_CODE_FOR_MISSING = re.compile(r"-?9+")


class Magnitudes(NamedTuple):
    """The powers of ten between which a column's nonzero training values lay, and whether all were whole."""

    least: float
    greatest: float
    whole: bool

    @classmethod
    def of(cls, values: np.ndarray) -> "Magnitudes":
        sizes = np.abs(values[np.isfinite(values) & (values != 0)]).clip(1e-300, 1e300)
        if not len(sizes):
            return cls(0.0, 0.0, True)
        least, greatest = math.floor(math.log10(sizes.min())), math.ceil(math.log10(sizes.max()))
        return cls(10.0**least, 10.0**greatest, bool((sizes == sizes.round()).all()))


def settled_mark(cells: Sequence[str], usual: str | None, training: Magnitudes | None) -> str | None:
    """Choose the decimal mark of a column in which every mark reads both ways, or return None if nothing decides.

    `usual` is the mark that files of this kind have, if they agree on one.
    """
    readings = {cell: (abs(parse_number(cell, ".")), abs(parse_number(cell, ","))) for cell in set(cells)}
    ambiguous = {cell: pair for cell, pair in readings.items() if math.isfinite(sum(pair)) and pair[0] != pair[1]}
    if not ambiguous:
        return usual or "."
    by_mark = dict(zip(".,", np.array(list(ambiguous.values())).T, strict=True))
    if training:
        # The two readings are a thousand times apart, so there is room for a column to have moved.
        in_range = [m for m, x in by_mark.items() if training.least / 3 <= np.median(x) <= 3 * training.greatest]
        is_whole = {mark: np.allclose(x, x.round(), rtol=0, atol=1e-6) for mark, x in by_mark.items()}
        fitting = [mark for mark in in_range if is_whole[mark] or not training.whole]
        if usual in fitting:
            return usual
        if len(fitting) == 1:  # against the usual mark, only if both size and wholeness speak for it
            return fitting[0] if usual is None or (training.whole and in_range == fitting) else None
    if usual == "." and all("." in cell for cell in ambiguous):
        # A column of three decimals has them in nearly every cell. One of thousands has none in 987.
        numbers = (pair for cell, pair in readings.items() if not _CODE_FOR_MISSING.fullmatch(cell.strip()))
        unmarked = [with_point for with_point, with_comma in numbers if with_point == with_comma < math.inf]
        if max(unmarked, default=0) > 30 * by_mark["."].min():
            return None
    return usual
