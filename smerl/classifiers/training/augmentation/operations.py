"""The operations that AugMix and PixMix draw from, each on its own images of a batch. Kornia does the work."""

from types import ModuleType

import torch
from torch import Tensor

from smerl.errors import InputError

MOST_LEVEL = 0.3
"""Of an operation's full strength: AugMix's severity of 3 in 10."""


def kornia() -> ModuleType:
    try:
        import kornia
    except ImportError:
        raise InputError('Image augmentations need an extra: in the clone, run pip install ".[augment]".') from None
    return kornia


def randomly_changed(x: Tensor, chosen: Tensor | None = None) -> Tensor:
    """One of nine operations on each image, or on the `chosen` ones. None adds noise, blur or brightness."""
    enhance, move = kornia().enhance, kornia().geometry.transform
    across, down = x.new_tensor([1, 0]), x.new_tensor([0, 1])
    operations = [
        lambda x, _: torch.where(x.amax((2, 3), True) > x.amin((2, 3), True), enhance.normalize_min_max(x), x),
        lambda x, _: enhance.equalize(x),
        lambda x, level: enhance.posterize(x, 4 - (4 * level.abs()).long()),
        lambda x, level: enhance.solarize(x, 1 - level.abs()),
        lambda x, level: move.rotate(x, 30 * level),
        lambda x, level: move.shear(x, 0.3 * level[:, None] * across),
        lambda x, level: move.shear(x, 0.3 * level[:, None] * down),
        lambda x, level: move.translate(x, x.shape[3] / 3 * level[:, None] * across),
        lambda x, level: move.translate(x, x.shape[2] / 3 * level[:, None] * down),
    ]
    picks, changed = torch.randint(len(operations), (len(x),), device=x.device), x.clone()
    levels = MOST_LEVEL * (2 * torch.rand(len(x), device=x.device) - 1)
    for number, operation in enumerate(operations):
        if len(rows := ((picks == number) & (True if chosen is None else chosen)).nonzero()[:, 0]):
            changed[rows] = operation(x[rows].clamp(0, 1), levels[rows])
    return changed
