"""Whether 1.224 is a fraction or 1,224, where no cell of the file shows its decimal mark."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smerl.classifiers.data.parsing.cells import number

_CODE_FOR_MISSING = re.compile(r"-?9+")


class Magnitudes(NamedTuple):
    """What training saw of a column's numbers. Powers of ten give no row's value away."""

    least: float
    """No number but zero was smaller."""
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
    """The decimal mark of a column in which every mark could be either, or None if the evidence does not decide.

    `usual` is the mark that files of this kind have, if they agree on one.
    """
    readings = {cell: (abs(number(cell, ".")), abs(number(cell, ","))) for cell in set(cells)}
    doubtful = {cell: pair for cell, pair in readings.items() if math.isfinite(sum(pair)) and pair[0] != pair[1]}
    if not doubtful:
        return usual or "."
    by_mark = dict(zip(".,", np.array(list(doubtful.values())).T, strict=True))
    if training:
        # The two readings are a thousand times apart, so there is room for a column to have moved.
        sized = [m for m, x in by_mark.items() if training.least / 3 <= np.median(x) <= 3 * training.greatest]
        is_whole = {mark: np.allclose(x, x.round(), rtol=0, atol=1e-6) for mark, x in by_mark.items()}
        fitting = [mark for mark in sized if is_whole[mark] or not training.whole]
        if usual in fitting:
            return usual
        if len(fitting) == 1:  # against the usual mark, only if both size and wholeness speak for it
            return fitting[0] if usual is None or (training.whole and sized == fitting) else None
    if usual == "." and all("." in cell for cell in doubtful):
        # A column of three decimals has them in nearly every cell. One of thousands has none in 987.
        bare = [
            x
            for cell, (x, y) in readings.items()
            if x == y < math.inf and not _CODE_FOR_MISSING.fullmatch(cell.strip())
        ]
        if max(bare, default=0) > 30 * by_mark["."].min():
            return None
    return usual
