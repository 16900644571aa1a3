"""The cells of one file, parsed a column at a time and only when asked for."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from smerl.classifiers.data.parsing import cells
from smerl.classifiers.data.parsing.cells import STRAY, Magnitudes, fold, settled_mark
from smerl.classifiers.data.parsing.read_options import ReadOptions
from smerl.errors import InputError, unknown

MAX_COLUMNS = 20_000

Column = np.ndarray | Callable[[], list[str]]
"""A column is an array of numbers that never were text, or a function that fetches its text."""


def distinct_names(origin: str, names: Sequence[str]) -> tuple[list[str], dict[str, list[str]], list[str]]:
    """Rename a second `age` to `age.1`, as pandas does. Return all names, the new ones by the old, and notes."""
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{origin} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    taken = set(map(fold, names))
    suffixes: dict[str, int] = {}
    distinct = []
    repeats: dict[str, list[str]] = {}
    for name in names:
        key, new = fold(name), name
        if key in suffixes:
            while fold(new) in taken:
                suffixes[key] += 1
                new = f"{name}.{suffixes[key]}"
            taken.add(fold(new))
            repeats.setdefault(key, []).append(new)
        suffixes.setdefault(key, 0)
        distinct.append(new)
    renamed = [repr(new) for group in repeats.values() for new in group]
    notes = [f"{origin} repeats column names. The later columns are called {', '.join(renamed[:10])}."]
    return distinct, repeats, notes if repeats else []


@dataclass(kw_only=True, eq=False)
class Sheet:
    origin: str
    columns: dict[str, Column]
    rows: int
    options: ReadOptions = field(default_factory=ReadOptions)
    lines: np.ndarray | None = None
    """The line on which each row begins."""
    separator: str | None = None
    sample: Sequence[str] = ()
    """Cells of all columns, whose decimal mark settles a column that shows none."""
    originals: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Values of each column in its own type, if the source has types."""
    stored_numbers: Collection[str] = ()
    """The columns whose text was made from stored numbers, and so has decimal points."""
    repeats: Mapping[str, list[str]] = field(default_factory=dict)
    """The names given to later columns of one name."""
    suspects: Mapping[int, list[str]] = field(default_factory=dict)
    """The cells of rows that may hold units or totals, by row number."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._columns = {fold(name): column for name, column in self.columns.items()}
        self._expected: dict[str, Magnitudes] = {}
        self._ambiguous: set[str] = set()
        self._stored_numbers = set(map(fold, self.stored_numbers))
        self._numbers: dict[str, np.ndarray] = {}
        self._spellings: dict[str, tuple[np.ndarray, list[str]]] = {}
        self._missing: list[tuple[str | None, str]] = []
        for entry in self.options.missing:
            name, equals, value = entry.partition("=")
            if equals and fold(name) in self._columns:
                self._missing.append((fold(name), fold(value)))
                continue
            self._missing.append((None, fold(entry)))
            if equals and re.search(r"\w", name):  # no error: a file to predict for may lack an unused column
                self.notes.append(f"{self.origin}, --missing {entry}: {unknown('column', name, self.columns)}")

    def expect(self, magnitudes: Mapping[str, Magnitudes]) -> None:
        for name, expected in magnitudes.items():
            if self._expected.get(fold(name)) != expected and fold(name) in self._ambiguous:
                self._numbers.pop(fold(name), None)
            self._expected[fold(name)] = expected

    def where(self, row: int) -> str:
        return f"{self.origin}, row {row + 1}" if self.lines is None else f"{self.origin}, line {self.lines[row]}"

    def cells(self, name: str, rows: Sequence[int]) -> list[str]:
        column = self._columns[fold(name)]
        if isinstance(column, np.ndarray):
            return ["" if np.ma.is_masked(value) or value != value else str(value) for value in column[rows]]
        text = column()
        return [text[row].strip() for row in rows]

    def spellings(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Return a code for each row, -1 where missing, and the texts that the codes index, which may repeat."""
        if fold(name) not in self._spellings:
            column = self._text(name)
            index = {cell: code for code, cell in enumerate(dict.fromkeys(column))}
            codes = np.fromiter(map(index.__getitem__, column), np.int32, len(column))
            texts = [cell.strip() for cell in index]
            words, values = self._declared_missing(name)
            is_missing = [text in cells.BLANK or bool(words and fold(text) in words) for text in texts]
            if values:  # so that `0` also finds `0.0`
                mark = self.options.decimal or cells.decimal_mark(texts)[0] or "."
                is_missing = [
                    was or cells.parse_number(text, mark) in values for was, text in zip(is_missing, texts, strict=True)
                ]
            codes[np.array(is_missing, bool)[codes]] = -1
            self._spellings[fold(name)] = codes, texts
        return self._spellings[fold(name)]

    def numbers(self, name: str) -> np.ndarray:
        if fold(name) in self._numbers:
            return self._numbers[fold(name)]
        column = self._columns[fold(name)]
        words, declared = self._declared_missing(name)
        if isinstance(column, np.ndarray):
            values = np.ma.filled(column.astype(np.float64), math.nan)
        else:
            values = self._numbers[fold(name)] = self._parsed(name, column())
        values[np.isinf(values)] = STRAY
        values[np.isin(values, declared)] = math.nan
        if words and np.isinf(values).any():
            values[self.spellings(name)[0] < 0] = math.nan
        return values

    def dates(self, name: str, usual: str | None) -> tuple[np.ndarray, str | None]:
        """Return seconds, and whether "day" or "month" comes first. `usual` applies if the file shows neither order."""
        codes, texts = self.spellings(name)
        form = self.options.date_format or ""
        match = re.match(r"[^Yy]*?%([dm]).*%[dm]", form)
        order = {"d": "day", "m": "month"}[match[1]] if match else None

        def parse(text: str, first: str) -> float:
            seconds = cells.parse_with_format(text, form) if form else STRAY
            seconds = cells.parse_date(text, first) if seconds == STRAY else seconds
            return cells.parse_serial_date(text) if seconds == STRAY else seconds

        day = np.array([parse(text, order or "day") for text in texts])
        month = day if order else np.array([parse(text, "month") for text in texts])
        differing = np.flatnonzero(np.nan_to_num(day) != np.nan_to_num(month))
        if len(differing):
            lead = np.isfinite(day).sum() - np.isfinite(month).sum()
            example = texts[differing[0]]
            dotted = "day" if re.match(r"\d+\.", example) else None  # no country writes month.day.year
            order = "day" if lead > 0 else "month" if lead < 0 else usual or dotted
            if order is None:
                raise InputError(
                    f"{self.where(int(np.argmax(codes == differing[0])))}: {example!r} in column {name!r} may have "
                    "the day or the month first. Say which with --date-format, such as %d/%m/%Y or %m/%d/%Y."
                )
        return np.append(month if order == "month" else day, math.nan)[codes], order

    def fits_date_format(self, name: str) -> bool:
        if not (form := self.options.date_format):
            return False
        sample = [cell.strip() for cell in self._text(name)[:200] if fold(cell) not in cells.NO_VALUE]
        return sum(cells.parse_with_format(cell, form) != STRAY for cell in sample) > 0.9 * len(sample)

    def _text(self, name: str) -> list[str]:
        column = self._columns[fold(name)]
        if isinstance(column, np.ndarray):
            text = np.ma.getdata(column).astype(str)
            return np.where(np.ma.getmaskarray(column) | (text == "nan"), "", text).tolist()
        return column()

    def _parsed(self, name: str, text: list[str]) -> np.ndarray:
        mark = self._decimal_mark(name, text)
        if (values := cells.plain_numbers(text, mark)) is not None:
            return values
        codes, texts = self.spellings(name)
        return np.array([*(cells.parse_number(text, mark) for text in texts), math.nan])[codes]

    def _declared_missing(self, name: str) -> tuple[set[str], list[float]]:
        words = {word for column, word in self._missing if column in (None, fold(name))}
        values = (cells.parse_number(word, self.options.decimal or ".") for word in words)
        return words, [value for value in values if math.isfinite(value)]

    @cached_property
    def _usual_mark(self) -> str | None:
        return cells.decimal_mark(self.sample)[0]

    def _decimal_mark(self, name: str, text: list[str]) -> str:
        if fold(name) in self._stored_numbers:
            return "."
        mark, ambiguous = (self.options.decimal, None) if self.options.decimal else cells.decimal_mark(text)
        if mark or not ambiguous or self._usual_mark:
            return mark or self._usual_mark or "."
        self._ambiguous.add(fold(name))
        single = len(self.columns) == 1 and self.lines is not None
        usual = self.separator == "," or ("." in ambiguous and (self.separator is None or single))
        present = [cell for code, cell in zip(self.spellings(name)[0], text, strict=True) if code >= 0]
        if mark := settled_mark(present, "." if usual else None, self._expected.get(fold(name))):
            return mark
        sample = [cell for cell in text[:: len(text) // 200 + 1] if fold(cell) not in cells.NO_VALUE]
        if sum(map(cells.is_number, sample)) < len(sample) / 2:  # a column of words
            return "."
        raise InputError(
            f"{self.where(text.index(ambiguous))}: {ambiguous.strip()!r} in column {name!r} may have a decimal mark or "
            "a thousands separator. Give the decimal mark: --decimal . or --decimal ,"
        )
