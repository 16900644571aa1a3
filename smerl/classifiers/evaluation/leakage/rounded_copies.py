"""Copies of training rows that were saved with fewer digits, as Excel saves the numbers that it shows."""

from dataclasses import replace

import numpy as np

from smerl.classifiers.data.examples import Examples
from smerl.classifiers.data.table import Table

MOST_DIGITS = 9


def equally_rounded(old: Examples, new: Examples, columns: list[str]) -> tuple[Examples, Examples] | None:
    """Round each of the `columns` to the digits that both tables have. Return None if that changes nothing."""
    tables = [rows.inputs for rows in (old, new) if isinstance(rows.inputs, Table)]
    if len(tables) < 2 or not all(table.has(name) for table in tables for name in columns):
        return None
    rounded, changed = {}, False
    for name in columns:
        pair = [table.numbers_or_inf(name) for table in tables]
        if not any(np.isinf(values).any() for values in pair):
            decimals, digits = np.min(list(map(_precision, pair)), axis=0)
            rounded[name] = [_rounded(values, decimals, digits) for values in pair]
            changed |= not np.allclose(np.concatenate(pair), np.concatenate(rounded[name]), 1e-9, 0, equal_nan=True)
    if not changed:
        return None
    old_table, new_table = (
        Table.of({name: rounded[name][side] if name in rounded else table.cells(name) for name in columns})
        for side, table in enumerate(tables)
    )
    return replace(old, inputs=old_table), replace(new, inputs=new_table)


def _precision(values: np.ndarray) -> tuple[int, int]:
    """The fewest decimals, and the fewest significant digits, with which a sample of `values` can be written."""
    sample = values[~np.isnan(values)][:: len(values) // 1000 + 1]

    def fits(decimals: int, digits: int) -> bool:
        return len(sample) > 0 and np.allclose(_rounded(sample, decimals, digits), sample, 1e-13, 0)

    decimals = next((count for count in range(MOST_DIGITS + 1) if fits(count, 17)), 300)
    return decimals, next((count for count in range(4, MOST_DIGITS + 1) if fits(300, count)), 17)


def _rounded(values: np.ndarray, decimals: int, digits: int) -> np.ndarray:
    sizes = np.floor(np.log10(np.nan_to_num(np.abs(values)).clip(1e-200)))
    scale = 10.0 ** np.clip(digits - 1 - sizes, 0, decimals)  # whole numbers keep all their digits
    return np.trunc(values * scale + np.sign(values) / 2) / scale  # halves go away from 0, as in Excel
