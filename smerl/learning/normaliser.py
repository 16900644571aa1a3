"""Running standardisation of inputs, which does not magnify a column that hardly varied."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from smerl.learning.graphs import graphed
from smerl.learning.stacks import stack_in_place

Array = TypeVar("Array", Tensor, np.ndarray)

LEAST_DEVIATION = 1e-4
"""A column that varies less is scaled as if it varied this much."""
FAINT = 2e-5
"""A column that varies less may be a signal in tiny units, or noise about zero."""
RANGE = 8.0
"""A faint column's values are believed up to this many deviations from its mean."""
UNLIMITED = float(np.finfo(np.float32).max)
SLIGHT_REACH = 0.2
"""A column with no more reach than this has next to no say in what a network does."""


def is_constant(mean: Array, deviation: Array) -> Array:
    """Whether each column varies by no more than rounding, or by a jitter that is tiny beside its own size."""
    size = abs(mean)
    return (deviation <= 1e-6 * size + 1e-9) | ((deviation < 5e-4) & (deviation < size / 200))


def inverse_deviation(rows: np.ndarray) -> np.ndarray:
    """Return the factor that standardises each column of `rows`, or 0 for a constant column."""
    deviation = rows.std(axis=0, dtype=float)
    return ~is_constant(rows.mean(axis=0, dtype=float), deviation) / (deviation + 1e-8)


class Normaliser:
    """Subtracts the mean and divides by the deviation of all that `update` has seen, then clips to ±10.

    A standardised value beyond its column's `reach` reads as 0, the mean. Nothing can have been learned about a
    constant column, so its reach is 0. That of a faint one covers what it has done so far. Others have no limit.
    """

    def __init__(self, size: int, device: torch.device | str = "cpu") -> None:
        self.mean, self.scale = torch.zeros(size, device=device), torch.ones(size, device=device)
        self.reach = torch.full((size,), UNLIMITED, device=device)
        self.moments = torch.zeros(3, size, dtype=torch.float64, device=device)  # count, sum, sum of squares
        self.held: Tensor | None = None
        """The columns that `update` leaves as they are, if any."""

    @classmethod
    def stack(cls, parts: Sequence["Normaliser"]) -> "Normaliser":
        """Return a normaliser of (learners, rows, size) inputs, on the live statistics of each learner's in `parts`."""
        stacked = cls(0)
        stacked.mean = stack_in_place([part.mean for part in parts])[:, None]
        stacked.scale = stack_in_place([part.scale for part in parts])[:, None]
        stacked.reach = stack_in_place([part.reach for part in parts])[:, None]
        stacked.moments = stack_in_place([part.moments for part in parts]).transpose(0, 1)[:, :, None]
        held = [part.held for part in parts if part.held is not None]
        stacked.held = torch.stack(held)[:, None] if held else None
        return stacked

    @graphed
    def update(self, x: Tensor) -> None:
        x = x.double()
        self.moments += torch.stack([torch.ones_like(x), x, x * x]).sum(-2).view_as(self.moments)
        # On so few values NumPy takes a fifth of torch's time, and rounds alike.
        library: Any = np if x.is_cpu else torch
        moments, *statistics = (y.numpy() if x.is_cpu else y for y in (self.moments, self.mean, self.scale, self.reach))
        mean, square = moments[1:] / moments[0]
        variance = (square - mean * mean).clip(min=0)
        deviation = library.sqrt(variance)
        scale = 1 / library.sqrt(variance.clip(min=1e-8))
        reach = library.where(deviation < FAINT, deviation * (RANGE / LEAST_DEVIATION), UNLIMITED)
        reach = library.where(is_constant(mean, deviation), 0, reach)
        for values, new in zip(statistics, (mean, scale, reach), strict=True):
            values[...] = new if self.held is None else library.where(self.held, values, new)

    def __call__(self, x: Tensor) -> Tensor:
        standardised = (x - self.mean).mul_(self.scale)
        beyond = standardised.abs() > self.reach
        return standardised.clamp(-10, 10).masked_fill_(beyond, 0)

    def tensors(self) -> dict[str, Tensor]:
        return {"mean": self.mean, "scale": self.scale, "reach": self.reach, "moments": self.moments}


def mean_and_deviation(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and deviation from a normaliser's `moments`."""
    mean, square = moments[1:] / np.maximum(moments[0], 1)
    return mean, np.sqrt(np.maximum(square - mean * mean, 0))
