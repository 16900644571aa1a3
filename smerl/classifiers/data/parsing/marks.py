"""Deciding whether 1.224 is a fraction or 1,224, where no cell of the file shows its decimal mark."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smerl.classifiers.data.parsing.cells import parse_number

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
