"""What an inversion may be given in an image's place: measurements of it, or versions with more of an attribute."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from smerl.classifiers.generators.inversion import Measure
from smerl.classifiers.shifts.corruptions import warp
from smerl.errors import InputError

MAX_ENTRIES = 2**26


def masked(known: Tensor) -> Measure:
    """Measure the pixels where `known` is 1."""
    return lambda x: x * known.to(x)


def compressed(shape: Sequence[int], share: float, device: torch.device | str = "cpu") -> Measure:
    """Measure random Gaussian projections, `share` times as many as an image of `shape` has values."""
    size = math.prod(shape)
    if size * (count := max(1, round(share * size))) > MAX_ENTRIES:
        raise InputError(f"Projecting {size:,} values onto {count:,} takes more than {MAX_ENTRIES:,} numbers.")
    matrix = torch.randn(size, count).to(device) / math.sqrt(count)
    return lambda x: x.flatten(1) @ matrix


def _warped(x: Tensor, degrees: float = 0, right: float = 0, scale: float = 1) -> Tensor:
    return warp(x, x.new_full([len(x)], math.radians(degrees)), x.new_tensor([[right, 0]] * len(x)), scale)


EDITS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "rotate": lambda x, amount: _warped(x, degrees=30 * amount),
    "translate": lambda x, amount: _warped(x, right=0.15 * amount),
    "zoom": lambda x, amount: _warped(x, scale=1 + 0.4 * amount),
    "brightness": lambda x, amount: (x + 0.4 * amount).clamp(0, 1),
}
"""Each edit takes images and an amount from 0 to 1."""
