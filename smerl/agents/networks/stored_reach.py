"""The normalisers' `reach`, for weights and checkpoints that were saved without one.

It covers what each column did in training, so the policy acts as it always did on such observations.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from smerl.errors import InputError
from smerl.learning.normaliser import (
    FAINT,
    LEAST_DEVIATION,
    RANGE,
    SLIGHT_REACH,
    UNLIMITED,
    is_constant,
    mean_and_deviation,
)
from smerl.runs.files import read_arrays


def with_reach(arrays: Mapping[str, np.ndarray], checkpoint: Path | None = None) -> dict[str, np.ndarray]:
    """Return `arrays`, with a reach beside each normaliser's mean and scale.

    A scale does not show how far below `LEAST_DEVIATION` a column varied. The run's `checkpoint` may.
    """
    owners = [name.removesuffix("scale") for name in arrays if name.rpartition(".")[2] == "scale"]
    owners = [owner for owner in owners if f"{owner}mean" in arrays and f"{owner}reach" not in arrays]
    measured = _deviation_in(arrays)
    if checkpoint and any(_at_limit(arrays[f"{owner}scale"]).any() for owner in owners):
        with suppress(InputError, OSError):  # weights open without their checkpoint
            measured = _deviation_in(read_arrays(checkpoint)[0])
    reaches = {f"{owner}reach": _reach(arrays[f"{owner}mean"], arrays[f"{owner}scale"], measured) for owner in owners}
    return {**arrays, **reaches}


def _at_limit(scale: np.ndarray) -> np.ndarray:
    return scale >= 0.999 / LEAST_DEVIATION


def _deviation_in(checkpoint: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """Return the largest standard deviation that any of the run's learners saw in each column."""
    moments = [array for name, array in checkpoint.items() if name.endswith("observations.moments") and array.any()]
    return np.max([mean_and_deviation(array)[1] for array in moments], axis=0) if moments else None


def _reach(mean: np.ndarray, scale: np.ndarray, measured: np.ndarray | None) -> np.ndarray:
    if measured is not None and measured.shape == mean.shape:
        deviation = np.where(_at_limit(scale), measured, 1 / scale)
        reach = (RANGE * deviation + 1e-6 * np.abs(mean)) * scale
        doubtful = is_constant(mean, deviation) | (deviation < FAINT)
    else:
        # The mean of a column that varied at all is hardly ever a round number.
        is_round = np.isclose(mean, mean.astype(float).round(4), rtol=2e-7, atol=1e-9)
        reach = np.where(_at_limit(scale) & is_round, SLIGHT_REACH, RANGE)
        doubtful = _at_limit(scale) | is_constant(mean, 1 / scale)
    return np.where(doubtful, reach, UNLIMITED).astype(np.float32)
