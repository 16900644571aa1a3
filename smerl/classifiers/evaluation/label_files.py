"""CSV files that people open in spreadsheets: rows to label, and predictions.

`to-label.csv` shows no candidate's guess, and its column `smerl_row` counts the data's rows from 1. You may sort its
rows and delete some. Save it as any kind of CSV, or beside it as `to-label.xlsx`. Once a table's sheet is answered, it
is moved beside the selection's folder, as `NAME-labelled.csv`. A selection records the weights and the data that it was
started on, and its folder is refused after either has changed. A larger budget goes on there, and keeps the answers.

Predictions have one line for each input row, in its order. Where the rows skip lines, as around blank ones, `line` says
where each began, and for images, `image` names the file. Classes are spelt as in the training data, after `--rename`.
Text that a spreadsheet would run as a formula gets an apostrophe before it.
"""

import csv
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from smerl.classifiers.data.examples import Raw
from smerl.classifiers.data.images.files import ImageFiles, is_image
from smerl.classifiers.data.labels import Names
from smerl.classifiers.data.parsing.reading import read_table
from smerl.classifiers.data.table import Table
from smerl.errors import InputError, unknown
from smerl.runs.files import replacing
from smerl.runs.folder import RunFolder

ROW = "smerl_row"
_FORMULA = re.compile(r"'*[=+\-@\t\r](?![\d.,]*([eE][+-]?\d+)?$)")  # a number or a lone sign is no formula


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], encoding: str = "utf-8") -> None:
    """Write a CSV file. Text that a spreadsheet would run gets an apostrophe before it."""
    with replacing(path) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)
        for cells in chain([header], rows):
            writer.writerow([f"'{x}" if isinstance(x, str) and _FORMULA.match(x) else x for x in cells])


def write_questions(path: Path, answers: Mapping[int, object], label: str, raw: Raw, table: Table | None) -> None:
    """Write the rows to label, with their `answers` so far and all that the data says of them, but no head's guess."""
    picked, shown = np.array(sorted(answers)), {}
    if isinstance(raw, ImageFiles):
        shown["image"] = [str(Path(file).resolve()) for file in raw.paths[picked]]
    for name in table.names if table is not None else ():
        assert table is not None
        cells = table.take(picked).cells(name)
        if name.casefold() not in (label.casefold(), ROW, *shown) and not (shown and any(map(is_image, cells))):
            shown[name] = cells
    lines = zip(picked + 1, map(answers.get, picked.tolist()), *shown.values(), strict=True)
    write_csv(path, [ROW, label, *shown], lines, "utf-8-sig")  # without the mark, Excel garbles accents


def read_answers(
    path: Path, asked: Sequence[int], label: str, classes: Sequence[str] | None, rename: Mapping[str, str]
) -> dict[int, Any]:
    """Return each row's class, or without `classes` its number, or None for a blank. Rows may be sorted or deleted."""
    workbook = path.with_suffix(".xlsx")  # Excel offers to save a CSV file as one
    if workbook.is_file() and workbook.stat().st_mtime_ns >= path.stat().st_mtime_ns:
        path = workbook
    table = read_table(path)
    rows = table.numbers(table.find(ROW)) - 1
    for line, row in enumerate(rows):
        if row not in asked or row in rows[:line]:
            raise InputError(f"{table.where(line)}: {ROW} is not one of those asked for, or is there twice.")
    column = table.find(f"'{label}" if table.has(f"'{label}") else label)
    if classes is None:
        answers = [None if np.isnan(number) else number for number in table.numbers(column).tolist()]
    else:
        answers = [None if code < 0 else code for code in _class_codes(table, column, classes, rename)]
    return dict(zip(map(int, rows), answers, strict=True))


def _class_codes(table: Table, column: str, classes: Sequence[str], rename: Mapping[str, str]) -> list[int]:
    codes, values = table.spellings(column)
    unquoted = [value[1:] if value.startswith("'") and _FORMULA.match(value) else value for value in values]
    labels = Names(codes, unquoted).among(classes)
    if (labels.codes >= len(classes)).any():  # spelt as the data was before its renames
        labels = Names(codes, unquoted).renamed(rename).among(classes)
    if len(strays := np.flatnonzero(labels.codes >= len(classes))):
        error = unknown("class", labels.values[labels.codes[strays[0]]], classes)
        raise InputError(f"{table.where(strays[0])}: {error} Delete the line if it fits none.")
    return labels.codes.tolist()


def move_sheets_out(folder: RunFolder, column: str, answers: Mapping[int, object]) -> list[str]:
    """Move the filled-in rows out of the chosen run, which may be handed on, and keep the `answers`. Return notes."""
    sheets = [sheet for sheet in (folder.to_label, folder.to_label.with_suffix(".xlsx")) if sheet.is_file()]
    if sheets == [folder.to_label] and len(read_table(folder.to_label).names) <= 2:
        return []
    run, notes = folder.path.resolve(), []
    for sheet in sheets:
        names = (f"{run.name}-labelled{f'-{number}' if number > 1 else ''}{sheet.suffix}" for number in count(1))
        copy = next(path for path in map(run.with_name, names) if not path.exists())
        try:
            shutil.copyfile(sheet, copy)
        except OSError:
            return [f"{sheet} holds rows of your data. Remove it before you hand the run on."]
        notes.append(f"The rows that you labelled are now in {copy}, so that the run holds none of them.")
    write_csv(folder.to_label, [ROW, column], [(row + 1, answers[row]) for row in sorted(answers)], "utf-8-sig")
    folder.to_label.with_suffix(".xlsx").unlink(missing_ok=True)
    return notes
