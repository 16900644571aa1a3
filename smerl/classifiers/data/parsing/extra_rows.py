"""Rows of a spreadsheet that are not data: units under the header, and totals or averages of other rows."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from smerl.classifiers.data.parsing.cells import NO_VALUE, fold, is_date, is_number
from smerl.classifiers.data.table import Table

_TOTALS = r"(?:sub-?)?tota(?:ls?|le|al)|sum|somme|suma|(?:zwischen)?summe|gesamt\w*|ergebnis|итого|всего|合计|总计|合計"
_AVERAGES = r"average|avg|mean|mittelwert|moyenne|promedio"
_SUMMARY = re.compile(rf"(?i)(?:.{{1,40}} )?(?:({_TOTALS})|{_AVERAGES})(?: .{{1,20}}|[:.])?")
MOST_COLUMNS = 8
"""The most cells of a row that are compared with their columns."""
MOST_SUSPECTS = 1000


def extra_rows(table: Table, suspects: Mapping[int, list[str]]) -> dict[int, str]:
    """Return what each row that is not data holds instead.

    Args:
        table: All the rows of one file.
        suspects: By row number, the cells of the first row, the last, and those that have a `summary_word`.
    """
    if not suspects or len(table) < 2 or len(table.names) < 2:
        return {}
    extra = {0: "units"} if _holds_units(table, suspects[0]) else {}
    words = {row: word for row, cells in suspects.items() if (word := summary_word(cells))}
    counts, last = Counter(fold(word[0]) for word in words.values()), len(table) - 1
    is_ordinary = np.ones(len(table), bool)
    is_ordinary[[*extra, *words]] = False
    end = int(np.flatnonzero(is_ordinary).max(initial=-1))
    start = 0
    for row, word in words.items():
        is_footer = row > end and counts[fold(word[0])] == 1
        if word[1]:
            sums = _share_of_summaries(table, row, suspects[row], is_ordinary, start)
            if is_footer and not sums:  # Excel's total row may count or average, and leaves the other cells empty
                sums = _share_of_summaries(table, row, suspects[row], is_ordinary) or _is_bare(table, suspects[row])
            elif not is_footer and sums < 0.5:
                sums = row == 0 and _share_of_summaries(table, row, suspects[row], is_ordinary) >= 0.5
            extra |= {row: "totals"} if sums else {}
            start = row + 1
        elif is_footer and _share_of_summaries(table, row, suspects[row], is_ordinary, average=True) > 0.5:
            extra[row] = "averages"
    if last not in words and last >= 10:
        is_ordinary[last] = False
        if _share_of_summaries(table, last, suspects[last], is_ordinary) > 0.5:
            extra[last] = "totals"
    return extra


def summary_word(cells: list[str]) -> re.Match[str] | None:
    """Match a row whose first filled cell calls it a total, which is the first group, or an average."""
    return _SUMMARY.fullmatch(next(filter(None, map(str.strip, cells)), ""))


def _is_numeric(table: Table, name: str) -> bool:
    values = table.numbers_or_inf(name)
    return bool(np.isfinite(values).sum() >= max(1, np.isinf(values).sum()))


def _is_bare(table: Table, cells: list[str]) -> bool:
    """Whether a row's only text is the word for a total, and that stands among numbers or beside empty cells."""
    texts = [
        (name, cell) for name, cell in zip(table.names, cells, strict=True) if cell.strip() and not is_number(cell)
    ]
    if len(texts) != 1 or not re.fullmatch(rf"(grand )?({_TOTALS}):?", fold(texts[0][1])):
        return False
    return _is_numeric(table, texts[0][0]) or 2 * sum(not cell.strip() for cell in cells) >= len(cells)


def _holds_units(table: Table, cells: list[str]) -> bool:
    """Whether the first row has words over columns of numbers, and no value anywhere."""
    filled = {name: cell.strip() for name, cell in zip(table.names, cells, strict=True) if fold(cell) not in NO_VALUE}
    if any(is_number(cell) or is_date(cell) for cell in filled.values()):
        return False
    units = [
        cell for name, cell in filled.items() if _is_numeric(table, name) and np.isinf(table.numbers_or_inf(name)[0])
    ]
    are_bracketed = all(cell[0] + cell[-1] in ("()", "[]") for cell in filled.values())
    return bool(units) and (len(set(units)) > 1 or len(units) == len(filled) or are_bracketed)


def _share_of_summaries(
    table: Table, row: int, cells: list[str], is_ordinary: np.ndarray, start: int | None = None, average: bool = False
) -> float:
    """The share of a row's numbers that are the sum or `average` of the ordinary rows, or of those since `start`."""
    rows = np.flatnonzero(is_ordinary) if start is None else start + np.flatnonzero(is_ordinary[start:row])
    matches = []
    for name in [name for name, cell in zip(table.names, cells, strict=True) if is_number(cell)][:MOST_COLUMNS]:
        values = table.numbers_or_inf(name)
        value, parts = values[row], values[rows][np.isfinite(values[rows])]
        if value and len(parts) >= (2 if start is None else 1):
            expected = parts.mean() if average else parts.sum()
            is_beyond = average or start is not None or abs(value) > np.abs(parts).max()
            matches.append(is_beyond and abs(value - expected) <= (0.01 if average else 0.001) * abs(expected))
        elif value:
            matches.append(False)
    return float(np.mean(matches or [0]))
