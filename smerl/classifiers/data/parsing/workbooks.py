"""Workbooks, as Excel and LibreOffice save them. Titles and the header are found as in a text file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from smerl.classifiers.data.parsing.delimited import sheet_of
from smerl.classifiers.data.parsing.read_options import ReadOptions
from smerl.classifiers.data.parsing.sheet import Sheet
from smerl.errors import InputError

MAX_CELLS = 100_000_000


class _Number(str):
    """The text of a cell that holds a number, and so has a decimal point whatever the workbook's language."""


def read_workbook(path: Path, options: ReadOptions) -> Sheet:
    """The first visible sheet that has cells. A formula counts as the value that was saved with it."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            first = next((sheet for sheet in sheets if sheet.height), None)
    except CalamineError as error:
        raise InputError(
            f"{path} is an archive, or a workbook that is damaged or has a password ({error}). Save the table as CSV."
        ) from None
    if first is None or first.start is None:
        raise InputError(f"{path} has no rows.")
    if first.height * first.width > MAX_CELLS:
        raise InputError(f"{path} spans over {MAX_CELLS:,} cells, which is the limit. Save the table as CSV.")
    rows: list[list[Any]] = first.to_python(preserve_errors=True)
    numbered = enumerate(rows, first.start[0] + 1)
    records = [(line, list(map(_text, row))) for line, row in numbered if line > (options.skip or 0)]
    numeric = {place for _, row in records for place, cell in enumerate(row) if isinstance(cell, _Number)}
    sheet = sheet_of(path, options, "\t", iter(records), numeric)
    if first.name != names[-1]:
        sheet.notes.append(f"{path} has {len(names)} sheets, and only sheet {names.index(first.name) + 1} was read.")
    return replace(sheet, sample=())  # stored numbers say nothing of how those in text cells were typed


def _text(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e16 else _Number(repr(cell))
    if hasattr(cell, "total_seconds"):
        return _text(cell.total_seconds())
    return str(cell).replace("\0", "")
