"""Guards on standardisation, for tables and arrays alike: a feature that hardly varied must not be magnified."""

import math

import numpy as np

from smerl.classifiers.data.privacy import FEWEST_ROWS

ROUNDING = 1e-6
"""A relative difference that a few float32 operations can make."""
NEVER = 1e30
"""A limit that nothing reaches. It is finite, so that arithmetic on saved weights stays finite."""
MOSTLY = 0.9


def stray_distances(centre: float, spread: float) -> tuple[float, float]:
    """Return the distances from `centre` between which a value of a nearly constant feature is read as `centre`.

    Dividing by so small a spread would turn a slight change into an enormous input, of which training taught nothing.
    The rule needs only the two numbers that every stored run has, and leaves alone what lies near the training rows.
    """
    size = abs(centre)
    if spread <= ROUNDING * size:
        return max(40 * spread, 2 * ROUNDING * size), NEVER
    if spread <= 1e-3 * size:
        return 40 * spread, size / 2  # a placeholder, such as the year 0, is no slight change
    return (80 * spread, NEVER) if spread <= 1e-3 else (NEVER, NEVER)


def differ_by_rounding(values: np.ndarray) -> bool:
    """Return whether these distinct values, in rising order, are one number but for rounding errors."""
    width, size = values[-1] - values[0], abs(values[0])
    if np.array_equal(values, values.round()):
        return len(values) == 1
    return bool(width <= 1e-13 * size or (width <= ROUNDING * size and len(values) <= 16))


def most_exceptions(rows: int) -> float:
    """Return how many of `rows` must differ from a feature's usual value for it not to count as nearly constant."""
    return max((1 - MOSTLY) * rows, min(FEWEST_ROWS, rows / 4))


def spread_of_exceptions(deviations: np.ndarray) -> float:
    """Return the spread of a feature with one value in most rows, from each row's distance to it; otherwise 0.

    By the standard deviation, one exception in 10,000 rows would be an input of 100. By this spread it is about 1, and
    less if there are too few exceptions to learn much from. It is a power of two, so it gives no row's value away.
    """
    exceptions = np.abs(deviations[deviations != 0])
    if not 0 < len(exceptions) < most_exceptions(len(deviations)):
        return 0.0
    usual_input = min(1, len(exceptions) / FEWEST_ROWS)
    return 2.0 ** round(math.log2(float(exceptions.mean()) / usual_input))
