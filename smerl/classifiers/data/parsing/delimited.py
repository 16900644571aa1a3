"""Delimited text: finding the separator and the header, and refusing rows that do not fit.

The `csv` module splits the lines. Unlike DuckDB's reader it says on which line a row began, and skips none unasked.
"""

import codecs
import csv
import gzip
import math
import re
import weakref
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
from charset_normalizer import from_bytes

from smerl.classifiers.data.parsing.cells import NO_VALUE, fold, is_number
from smerl.classifiers.data.parsing.extra_rows import MOST_SUSPECTS, summary_word
from smerl.classifiers.data.parsing.read_options import SEPARATOR_NAMES, ReadOptions
from smerl.classifiers.data.parsing.sheet import MAX_COLUMNS, Column, Sheet, distinct_names
from smerl.errors import InputError

MAX_LINE = 10_000_000
"""The most characters in a line, or in a quoted cell."""
HEAD = 100
"""The number of rows from which the layout is judged."""
MAX_TITLES = 30
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""The encodings that Excel saves in, the likeliest first."""
_NOT_WESTERN = re.compile(rb"[\xc0-\xff]{3,}|(?!(.)\1{3})[\x80-\xff]{4,}|[\xc2\xc3][\x80-\xbf]")
_SYMBOL_IN_WORD = re.compile(rb"[A-Za-z\xc0-\xff][\x9f\xa3\xb1\xb3\xb6\xb9\xbc\xbe\xbf][a-z\xe0-\xff]")
"""Any bytes pass for Windows-1252, where other alphabets become words like Ìîñêâà, and Polish ones like Wroc³aw."""
BLOCK = 100_000
"""The most cells that are kept as separate strings at a time."""

Record = tuple[int, list[str]]
"""The line on which a row begins, and the row's cells."""


class _BadQuote(InputError):
    pass


def read_delimited(path: Path, options: ReadOptions) -> Sheet:
    if options.encoding != ReadOptions.encoding and not _is_clearly_utf8(path):  # a run's flag reaches later files
        return _read_in_encoding(path, options)
    sheet = _read_in_encoding(path, replace(options, encoding=_encoding(path)))
    if sheet.options.encoding == "cp1252":
        sheet.notes.append(f"{path} was read as Windows-1252. If its letters come out wrong, give --encoding.")
    return sheet


def _read_in_encoding(path: Path, options: ReadOptions) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    separator = SEPARATOR_NAMES.get(options.separator or "", options.separator) or _separator(path, options)

    def read(quote: str, spanning: list[int]) -> Sheet:
        return sheet_of(path, options, separator, _records(path, options, separator, quote, spanning))

    spanning: list[int] = []
    try:
        sheet = read(options.quote or '"', spanning)
    except InputError as error:
        if not options.quote and (spanning or isinstance(error, _BadQuote)):
            with suppress(InputError):
                sheet = read("stray", [])
                sheet.notes.append(f"{path} has quotes that do not pair up, so each line was read as one row.")
                return sheet
        raise
    rows_by_line = 0
    if spanning and not options.quote and len(sheet.columns) > 1:
        with suppress(InputError):
            rows_by_line = read("stray", []).rows
    if rows_by_line > sheet.rows:  # two stray quotes may have swallowed the rows between them
        raise InputError(
            f"{path}, line {spanning[0]}: a quoted cell runs over lines that could be rows of their own. "
            "Give --quote none if they are rows, or --quote '\"' if they are one cell."
        )
    return sheet


def _open(path: Path, mode: str, **options: Any) -> Any:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, mode, **options)


def _is_clearly_utf8(path: Path) -> bool:
    with _open(path, "rb") as file, suppress(UnicodeError):
        return not codecs.getincrementaldecoder("utf-8")().decode(file.read(MAX_LINE)).isascii()
    return False


def _is_western(content: bytes) -> bool:
    letters = len(content.translate(None, bytes(range(128))))
    in_strange_words = sum(len(word[0]) for word in _NOT_WESTERN.finditer(content))
    return in_strange_words <= letters / 2 and len(_SYMBOL_IN_WORD.findall(content)) <= letters / 10


def _encoding(path: Path) -> str:
    with _open(path, "rb") as file:
        content = file.read()
    matches = from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    # The library's own ranking takes some UTF-8 tables, such as one with a ±, for Windows-1252.
    possible = [encoding for match in matches for encoding in match.could_be_from_charset]
    encoding = min(possible, key=ENCODINGS.index, default=None)
    if encoding is None or (encoding == "cp1252" and not _is_western(content)):
        raise InputError(
            f"{path} is not UTF-8, UTF-16 or Windows-1252 text, or does not read like it. Save it as UTF-8, or give "
            "--encoding, such as cp1250 (Central European), cp1251 (Cyrillic) or cp1252."
        )
    return encoding


def _lines(path: Path, options: ReadOptions) -> Iterator[str]:
    with _open(path, "rt", encoding=options.encoding, newline="") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise InputError(f"{path}, line {number} is over the limit of {MAX_LINE:,} characters.")
            if "\0" in line:
                raise InputError(f"{path}, line {number} has a NUL character. If it is text, try --encoding utf-16le.")
            if number > (options.skip or 0):
                yield line.removeprefix("\ufeff")


def _records(path: Path, options: ReadOptions, separator: str, quote: str, spanning: list[int]) -> Iterator[Record]:
    """Yield the rows, and add to `spanning` those that take several lines. "stray" quotes enclose no separator."""
    skipped, lines_read = options.skip or 0, 0
    mark = quote if len(quote) == 1 else None
    reader = csv.reader(_lines(path, options), delimiter=separator, quotechar=mark, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if reader.line_num > lines_read + 1:
                spanning.append(skipped + lines_read + 1)
            yield skipped + lines_read + 1, [_unquoted(cell) for cell in row] if quote == "stray" else row
            lines_read = reader.line_num
    except csv.Error as error:
        raise _BadQuote(
            f"{path}, line {skipped + lines_read + 1}: a quoted cell does not end properly ({error}). "
            "Correct it, or give --quote none if quotes are ordinary text."
        ) from None


def _unquoted(cell: str) -> str:
    whole = re.fullmatch(r'"((?:[^"]|"")*+)" *', cell)
    return whole[1].replace('""', '"') if whole else cell


def _separator(path: Path, options: ReadOptions) -> str:
    """Choose the separator that gives most rows one width. The comma loses ties, as text and numbers have it too."""
    lines = list(islice((line[:200_000] for line in _lines(path, options) if line.strip()), HEAD))
    named = options.header and not options.columns and lines and not re.search(r"[\t;|,]", lines[0])
    if named and any("," in line for line in lines) and all(map(is_number, lines[1:])):
        return "\t"  # a single column with decimal commas
    scores = {}
    for separator in "\t;|,":
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            rows = []
        if len(rows) < 2:  # a stray quote took them all
            rows = [line.split(separator) for line in lines]
        widths, usual = [len(row) for row in rows], _usual_width(rows)
        # Where the first line lacks it, that is a title, or else these are the commas of a single column of text.
        if usual > 1 and (
            widths[0] > 1 or widths.count(usual) > max(1, (len(rows) - min(widths.index(usual), 10)) / 2)
        ):
            scores[separator] = widths.count(usual) / len(rows)
    if scores:
        return max(scores, key=scores.__getitem__)
    words = lines[-1].split() if lines else []
    aligned = len(words) > 1 and all(len(line.split()) == len(words) for line in lines)
    return " " if aligned and sum(map(is_number, words)) > len(words) / 2 else "\t"


def _count_filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _extent(row: list[str]) -> int:
    return max((place for place, cell in enumerate(row, 1) if cell.strip()), default=0)


def _usual_width(rows: Iterable[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (width > 1, counts[width]), default=0)


def _find_header(rows: list[list[str]], options: ReadOptions) -> tuple[int, bool]:
    """Return how many of `rows` are titles, and whether the next is a header."""
    width = _usual_width(rows)
    declared = set(map(fold, options.columns))
    for place, row in enumerate(rows[:MAX_TITLES] if declared else []):
        names = set(map(fold, row)) - {""}
        if (names >= declared or (names < declared and len(names) > 1)) and all(
            _count_filled(row) < 3 for row in rows[:place]
        ):
            return place, True
    header = options.header and not declared
    fitting = [place for place, row in enumerate(rows) if len(row) == width]
    if options.skip is not None or fitting[0] > MAX_TITLES or (len(fitting) == 1 and (header or fitting[0] > 1)):
        return 0, header
    if not header:  # a padded line could be a row with gaps
        return next(at for at, row in enumerate(rows) if len(row) > 1 or width == 1 or is_number(row[0])), False
    extent = max(_extent(row) for row in rows if len(row) == width)
    full = next(place for place, row in enumerate(rows) if len(row) == width and _extent(row) == extent)
    above, row, below = rows[:full], rows[full], list(chain(*rows[full + 1 : full + 4]))
    sparse = all(_count_filled(title) <= max(2, extent / 2) or title[0].startswith("#") for title in above)
    if sparse and full <= MAX_TITLES and not any(map(is_number, row)) and any(map(is_number, below)):
        return full, True
    return next(
        (place for place, row in enumerate(above) if _count_filled(row) > 1), full if full <= MAX_TITLES else 0
    ), True


def _looks_like_data(names: list[str], rows: list[list[str]]) -> bool:
    """Return whether numbers head the columns of numbers, or a name is also a value of its column."""
    heads, repeated = [], False
    for name, *column in zip(names, *(row for row in rows if len(row) >= len(names) and row != names), strict=True):
        values = [cell for cell in map(fold, column) if cell not in NO_VALUE]
        repeated |= fold(name) in values
        if all(map(is_number, values[:10])) and fold(name) not in NO_VALUE and (values or is_number(name)):
            heads.append(name.strip())
    if not all(map(is_number, heads)):
        return False
    start = int(heads[0]) if len(heads) > 2 and re.fullmatch(r"0|(19|20)\d\d", heads[0]) else None
    counted = start is not None and heads == [str(start + place) for place in range(len(heads))]  # by pandas, or years
    return not counted and (bool(heads) or repeated)


def sheet_of(
    path: Path, options: ReadOptions, separator: str, records: Iterator[Record], stored_numbers: Collection[int] = ()
) -> Sheet:
    """Find the header and gather the rows. `stored_numbers` indexes the columns whose text was made from numbers."""
    head: list[Record] = []
    nonblank: list[Record] = []
    for record in records:
        head.append(record)
        if any(map(str.strip, record[1])):
            nonblank.append(record)
            if len(nonblank) == HEAD or len(record[1]) > MAX_COLUMNS:
                break
    if not nonblank:
        raise InputError(f"{path} has no rows.")
    if len(nonblank[-1][1]) > MAX_COLUMNS:
        raise InputError(f"{path}, line {nonblank[-1][0]} has over {MAX_COLUMNS:,} columns, which is the limit.")
    titles, has_header = _find_header([row for _, row in nonblank], options)
    notes = [f"{path}, line {line}: skipped as a title." for line, _ in nonblank[:titles]]
    first_line, first = nonblank[titles]
    body = [row for _, row in nonblank[titles + has_header :]]
    header = first if has_header else None
    if header and not options.columns and _looks_like_data(header, [row[: len(header)] for row in body]):
        doubt = f"{path}, line {first_line} looks like data, not column names"
        if options.skip is None:
            raise InputError(
                f"{doubt}: {separator.join(header)[:60]!r}. "
                f"Give --columns or --no-header; if it is the header, --skip {first_line - 1}."
            )
        notes.append(f"{doubt}.")

    # A separator may end the header alone, or every row alone. In a single row it may hide a shifted cell.
    usual = _usual_width(body) if header or options.columns else len(first)
    names = list(header or options.columns or [""] * usual)
    width = usual if _extent(names) <= usual < len(names) else len(names)
    names = [" ".join(name.split()) for name in names[:width]]
    labels = [name or f"c{place}" for place, name in enumerate(names, 1)]
    labels, renamed, renaming_notes = distinct_names(str(path), labels)

    store = _CellStore(width)
    lines = array("q")
    blank_lines, header_lines = [], []
    suspects: dict[int, list[str]] = {}
    last = first
    for line, row in chain((record for record in head if record[0] >= first_line + has_header), records):
        if not any(map(str.strip, row)):
            blank_lines.append(line if len(row) < 2 else 0)
        elif row == header and width > 1:
            header_lines.append(line)
        elif len(row) == width or (len(row) == usual > width and _extent(row) <= width):
            if not lines or (len(suspects) < MOST_SUSPECTS and summary_word(row)):
                suspects[len(lines)] = row
            lines.append(line)
            store.add(last := row)
        else:
            source = "--columns names" if options.columns and not header else f"line {first_line} has"
            raise InputError(
                f"{path}, line {line} has {len(row)} cell{'' if len(row) == 1 else 's'}, but {source} {width}: "
                f"{separator.join(row)[:60]!r}. Correct the line; or give --separator if {separator!r} is not the "
                "separator, or --skip if the table begins further down."
            )
    if not lines:
        raise InputError(f"{path} has a header and no rows.")
    store.flush()
    if header_lines:
        notes.append(f"{path}: skipped {len(header_lines):,} repeat(s) of the header, from line {header_lines[0]}.")
    if count := sum(line < lines[-1] for line in blank_lines):  # empty lines at the end get no note
        notes.append(f"{path}: skipped {count:,} blank row{'' if count == 1 else 's'}.")
    columns: dict[str, Column] = {
        label: partial(store.column, place)
        for place, label in enumerate(labels)
        if names[place] or (not header and place < width - 1) or any(map(str.strip, store.column(place)))
    }
    places = [place for place, label in enumerate(labels) if label in columns]
    return Sheet(
        origin=str(path),
        columns=columns,
        rows=len(lines),
        options=options,
        lines=np.array(lines),
        separator=separator,
        sample=list(islice(chain(*body), BLOCK)),
        stored_numbers=[label for place, label in enumerate(labels) if place in stored_numbers],
        repeats=renamed,
        suspects={at: [row[place] for place in places] for at, row in (suspects | {len(lines) - 1: last}).items()},
        notes=notes + renaming_notes,
    )


class _CellStore:
    """Stores cells by column, and moves them to a temporary file once they outgrow 32 MB."""

    def __init__(self, width: int) -> None:
        self._file = SpooledTemporaryFile(32 << 20)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._width = width
        self._ends = array("q", [0])
        self._rows: list[list[str]] = []

    def add(self, row: list[str]) -> None:
        self._rows.append(row)
        if len(self._rows) >= min(2000, max(50, BLOCK // self._width)):
            self.flush()

    def flush(self) -> None:
        for column in islice(zip(*self._rows, strict=False), self._width):
            self._ends.append(self._ends[-1] + self._file.write("\0".join(column).encode()))
        self._rows.clear()

    def column(self, place: int) -> list[str]:
        cells: list[str] = []
        for block in range(place, len(self._ends) - 1, self._width):
            self._file.seek(self._ends[block])
            cells += self._file.read(self._ends[block + 1] - self._ends[block]).decode().split("\0")
        return cells
