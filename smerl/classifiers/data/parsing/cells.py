"""What a cell's text means: a number, a moment, or nothing.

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

import numpy as np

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
    """`text` without the differences that people do not mean: letter case, spacing, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def number(cell: str, mark: str) -> float:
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
    return any(math.isfinite(number(cell, mark)) for mark in ".,")


def decimal_mark(cells: Sequence[str]) -> tuple[str | None, str | None]:
    """The decimal mark that `cells` show, if they do, and a cell that reads both ways, such as 1,234."""
    text, votes, doubtful = "\0".join(["", *cells, ""]), Counter[str](), None
    if "." in text or "," in text:
        for match in islice(_MARKED.finditer(text), 1000):
            marks = [mark for mark in ".," if math.isfinite(number(match[1], mark))]
            if len(marks) == 2:
                doubtful = doubtful or match[1]
            else:
                votes.update(marks)
            if votes.total() == 25:
                break
    return max(votes, key=votes.__getitem__, default=None), doubtful


def plain_numbers(cells: list[str], mark: str) -> np.ndarray | None:
    """The quick way, for a column with nothing but bare numbers and gaps."""
    text = "\0".join(cells)
    if "_" in text or (mark == "," and "." in text):  # `float` would take 2020_01, and 1.234 for a fraction
        return None
    if mark == ",":
        cells = text.replace(",", ".").split("\0")
    for attempt in (cells, map(_AS_NAN.get, cells, cells)):
        with suppress(ValueError):
            return np.fromiter(map(float, attempt), np.float64, len(cells))
    return None


_NAMED_MONTHS = [form.replace("M", month) for month in ("%b", "%B") for form in ("%d M Y", "M %d Y", "%Y M %d", "M %Y")]
_DAYS = {
    order: [form.replace(" Y", year) for year in (" %Y", " %y") for form in ("%Y %m %d", *numeric, *_NAMED_MONTHS)]
    for order, numeric in {"day": ["%d %m Y"], "month": ["%m %d Y"]}.items()
}
_CLOCK = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?(?:([AP])\.?M\.?)? ?(?:UTC|GMT)?(Z|[+-][\d:]+)?")
_DAY_AND_CLOCK = re.compile(r"(.*?)(?:(?:^|T|,? +)(\d\d?:\d\d.*))?")
_DAY = re.compile(r"(?:[a-z]{3,9}\W+)?\d{1,4}(?:\W+(?:\d\d?|[a-z]{3,9}))?(?:\W+\d{1,4})?")
_ORNAMENT = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+|(?<=\d)(?:st|nd|rd|th)\b|(?<=sep)t\b")


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def formatted(text: str, *forms: str) -> float:
    """Seconds since 1970 by the first of the `strptime` forms that fits."""
    for form in forms:
        with suppress(ValueError):
            return _seconds(datetime.strptime(text, form))
    return STRAY


@lru_cache(1 << 16)
def _day(text: str, order: str) -> float:
    text = _ORNAMENT.sub("", text.lower())
    if re.fullmatch(r"\d{4}-\d\d", text):
        return formatted(text, "%Y-%m")
    if not _DAY.fullmatch(text) or re.fullmatch(r"\d+\W*\d*|(\d\.\d+|\d+\.\d)\.\d\d", text):  # 1.5, or a version
        return STRAY
    return formatted(re.sub(r"\W+", " ", text), *_DAYS[order])


def _clock(text: str) -> float:
    with suppress(ValueError):
        if match := _CLOCK.fullmatch(text):
            hour = int(match[1]) % 12 + 12 * (match[3] == "P") if match[3] else int(match[1])
            return _seconds(datetime.fromisoformat(f"1970-01-01T{hour:02}{match[2]}{match[4] or ''}"))
    return STRAY


def moment(cell: str, order: str) -> float:
    """Seconds since 1970 in UTC. `order` says whether "day" or "month" comes first in 01/02/2024."""
    cell = fold(cell).upper()
    if cell.lower() in NO_VALUE:
        return math.nan
    if cell[4:5] == "-":
        with suppress(ValueError):
            return _seconds(datetime.fromisoformat(cell))
    if len(cell) > 60 or not (match := _DAY_AND_CLOCK.fullmatch(cell)):
        return STRAY
    return (_day(match[1], order) if match[1] else 0.0) + (_clock(match[2]) if match[2] else 0.0)
