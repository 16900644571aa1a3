"""Tables: rows and named columns, as a view onto the cells of one or more files."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from smerl.classifiers.data.labels import LabelType, as_array, cell_text, label_type_of
from smerl.classifiers.data.parsing.cells import Magnitudes, fold
from smerl.classifiers.data.parsing.read_options import ReadOptions
from smerl.classifiers.data.parsing.sheet import Column, Sheet, distinct_names
from smerl.errors import InputError, unknown


class Table:
    """A table, made by `Table.of` or `read_table`. Column names match in any letter case, and views copy no cells."""

    def __init__(
        self, sheets: Sequence[Sheet], names: Iterable[str] | None = None, rows: np.ndarray | None = None
    ) -> None:
        self._sheets = list(sheets)
        self._starts = np.cumsum([0, *(sheet.rows for sheet in sheets)])
        self.names = list(sheets[0].columns if names is None else names)
        self._names = {fold(name): name for name in self.names}
        self._rows = np.arange(self._starts[-1]) if rows is None else rows
        self.notes = list(dict.fromkeys(note for sheet in sheets for note in sheet.notes))

    @classmethod
    def of(cls, data: Any, decimal: str | None = None) -> "Table":
        """Make a table from columns in memory.

        Args:
            data: A mapping of names to sequences, or anything like a DataFrame.
            decimal: The decimal mark in cells that are text. By default it is detected.
        """
        if isinstance(data, Table):
            return data
        keys = data.keys() if hasattr(data, "keys") else getattr(data, "column_names", getattr(data, "columns", None))
        if keys is None:
            raise InputError(f"A table is a mapping of names to columns or a DataFrame, not {type(data).__name__}.")
        names, repeats, notes = distinct_names("The table", [str(key).strip() for key in keys])
        if repeats and hasattr(data, "iloc"):
            columns = [data.iloc[:, place] for place in range(len(names))]
        else:
            columns = [data[key] for key in keys]
        arrays = {name: _array(name, values) for name, values in zip(names, columns, strict=True)}
        if len(lengths := {len(array): name for name, array in arrays.items()}) > 1:
            sizes = ", ".join(f"{name!r} has {length:,}" for length, name in lengths.items())
            raise InputError(f"The table's columns differ in length: {sizes}.")
        sheet = Sheet(
            origin="the table",
            columns={name: as_column(array) for name, array in arrays.items()},
            rows=max(lengths, default=0),
            options=ReadOptions(decimal=decimal),
            originals=arrays,
            stored_numbers={name for name, array in arrays.items() if _holds_fractions(array)},
            repeats=repeats,
            notes=notes,
        )
        return cls([sheet])

    @classmethod
    def concat(cls, tables: Iterable["Table"]) -> "Table":
        """Join the rows of `tables`, which must have the same columns, under the first table's names."""
        if not (tables := list(tables)):
            raise InputError("There are no tables to join.")
        first = tables[0]
        rows, start = [], 0
        for table in tables:
            for one, other in ((first, table), (table, first)):
                if lacking := [repr(name) for name in one.names if not other.has(name)]:
                    raise InputError(f"{other.origin} lacks {', '.join(lacking[:10])}, which {one.origin} has.")
            rows.append(table._rows + start)
            start += table._starts[-1]
        return cls([sheet for table in tables for sheet in table._sheets], first.names, np.concatenate(rows))

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def origin(self) -> str:
        return " + ".join(dict.fromkeys(sheet.origin for sheet in self._sheets))

    def take(self, indices: np.ndarray) -> "Table":
        """Select the rows at `indices`, in that order."""
        return Table(self._sheets, self.names, self._rows[indices] if len(indices) else self._rows[:0])

    def without(self, names: Iterable[str]) -> "Table":
        """Drop the columns in `names`."""
        dropped = {self.find(name) for name in names}
        return Table(self._sheets, [name for name in self.names if name not in dropped], self._rows)

    def has(self, name: str) -> bool:
        return fold(name) in self._names

    def find(self, name: str) -> str:
        """Return the name of a column as the table spells it."""
        if not self.has(name):
            raise InputError(f"{self.origin}: {unknown('column', name, self.names)}")
        return self._names[fold(name)]

    def repeats(self, name: str) -> list[str]:
        """Return the new names of the later columns that had this name in their file."""
        return [twin for twin in self._sheets[0].repeats.get(fold(name), ()) if self.has(twin)]

    def label_type(self, name: str) -> LabelType | None:
        """Return the column's type, or None if it is from a text file or a workbook."""
        original = self._sheets[0].originals.get(self.find(name))
        return None if original is None else label_type_of(original)

    def expect(self, magnitudes: Mapping[str, Magnitudes]) -> None:
        """Let what training saw in these columns settle a number that reads both ways, such as 1.224."""
        for sheet in self._sheets:
            sheet.expect(magnitudes)

    def where(self, row: int) -> str:
        """Name the file and line of a row, for an error message."""
        sheet, place = self._locate(row)
        return sheet.where(place)

    def lines(self) -> np.ndarray | None:
        """Return the line on which each row begins, or None unless all rows are from text files."""
        parts = [sheet.lines for sheet in self._sheets if sheet.lines is not None]
        return self._gather(parts) if len(parts) == len(self._sheets) else None

    def cells(self, name: str) -> list[str]:
        """Return a column's cells as typed. Unlike `spellings`, this caches nothing, so it suits a few rows."""
        parts = np.searchsorted(self._starts, self._rows, side="right") - 1
        cells = np.empty(len(self), object)
        for part in np.unique(parts):
            rows = self._rows[parts == part] - self._starts[part]
            cells[parts == part] = self._sheets[part].cells(self.find(name), rows.tolist())
        return cells.tolist()

    def spellings(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Return a code for each row, -1 where missing, and the sorted distinct texts that the codes index."""
        parts, texts = [], list[str]()
        for sheet in self._sheets:
            codes, sheet_texts = sheet.spellings(self.find(name))
            parts.append(np.where(codes < 0, -1, codes + len(texts)))
            texts += sheet_texts
        codes = self._gather(parts)
        used = np.unique(codes[codes >= 0]).tolist()
        index = {text: code for code, text in enumerate(sorted({texts[code] for code in used}))}
        recoded = np.full(len(texts) + 1, -1)
        recoded[used] = [index[texts[code]] for code in used]
        return recoded[codes], list(index)

    def numbers(self, name: str, *, strict: bool = True) -> np.ndarray:
        """Parse a column as numbers, NaN where missing. Other text is refused, or is infinite if not `strict`."""
        values = self._gather([sheet.numbers(self.find(name)) for sheet in self._sheets])
        return self._checked(name, values, "a number", "") if strict else values

    def numbers_or_inf(self, name: str) -> np.ndarray:
        """Parse a column as numbers, but never refuse it: all of it is infinite if its decimal mark is ambiguous."""
        try:
            return self.numbers(name, strict=False)
        except InputError:
            return np.full(len(self), np.inf)

    def dates(self, name: str, order: str | None = None) -> tuple[np.ndarray, str | None]:
        """Return seconds since 1970, and whether "day" or "month" comes first. `order` settles an ambiguous file."""
        parts, orders = zip(*(sheet.dates(self.find(name), order) for sheet in self._sheets), strict=True)
        values = self._checked(name, self._gather(parts), "a date", ", or give --date-format")
        return values, next(filter(None, orders), None)

    def times(self, name: str) -> np.ndarray:
        """Return values that order the rows by a column of dates or numbers, with NaN where missing."""
        values = self.numbers(name, strict=False)
        is_numeric = np.isfinite(values).sum() >= np.isinf(values).sum() and not self.fits_date_format(name)
        return self.numbers(name) if is_numeric else self.dates(name)[0]

    def fits_date_format(self, name: str) -> bool:
        """Return whether the column is written in the user's date format, which may look like a number."""
        return any(sheet.fits_date_format(self.find(name)) for sheet in self._sheets)

    def counts_rows(self, values: np.ndarray) -> bool:
        """Return whether `values`, one a row, go up by one from each row of a file to the next."""
        return len(self) >= 8 * len(self._sheets) and len(np.unique(values - self._rows)) <= len(self._sheets)

    def _gather(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return (parts[0] if len(parts) == 1 else np.concatenate(parts))[self._rows]

    def _locate(self, row: int) -> tuple[Sheet, int]:
        part = int(np.searchsorted(self._starts, self._rows[row], side="right")) - 1
        return self._sheets[part], int(self._rows[row] - self._starts[part])

    def _checked(self, name: str, values: np.ndarray, kind: str, remedy: str) -> np.ndarray:
        if len(strays := np.flatnonzero(np.isinf(values))):
            sheet, row = self._locate(strays[np.argmin(self._rows[strays])])
            more = f" (nor are {len(strays) - 1:,} more cells)" if len(strays) > 1 else ""
            [cell] = sheet.cells(name, [row])
            raise InputError(
                f"{sheet.where(row)}: {cell[:60]!r} in column {self.find(name)!r} is not {kind}{more}."
                f" Correct it, or name it in --missing{remedy}."
            )
        return values


def _array(name: object, values: Any) -> np.ndarray:
    # Lists go in as objects, since NumPy would turn [1, 2.5] into floats and pad every text to the longest.
    array = as_array(values) if hasattr(values, "__array__") else np.array(values, object)
    if array.ndim != 1:
        raise InputError(f"Column {name!r} must be a sequence with one value a row, not of shape {array.shape}.")
    return values if np.ma.isMaskedArray(values) else array


def _holds_fractions(array: np.ndarray) -> bool:
    return array.dtype == object and any(isinstance(x, float | np.floating | Decimal) and x == x for x in array)


def as_column(array: np.ndarray) -> Column:
    if array.dtype.kind in "iuf":
        return array.copy()
    shared: dict[str, str] = {}  # a category's rows then hold one string between them
    values = list(array) if array.dtype.kind == "M" else array.tolist()  # `tolist` makes nanosecond dates integers
    text = [shared.setdefault(cell, cell) for cell in map(cell_text, values)]
    return lambda: text
