"""The weak and strong augmentations of self-training, for standardised images and vectors. No image is mirrored."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample


def weakly(x: Tensor) -> Tensor:
    """Move images by up to an eighth of their side, and leave vectors as they are."""
    return _warped(x, 0.0) if x.ndim == 4 else x


def strongly(x: Tensor) -> Tensor:
    """Also turn, stretch, shear, re-contrast and cut out images. Vectors take 30% of their values from other rows."""
    if x.ndim != 4:
        donors = torch.randint(len(x), x.shape, device=x.device)
        return torch.where(torch.rand_like(x) < 0.3, x.gather(0, donors), x)
    x = _warped(x, 1.0)
    mean = x.mean((2, 3), keepdim=True)
    contrast, row, column = _uniform(x, 3)[..., None, None, None]
    rows, columns = (torch.linspace(-1, 1, side, device=x.device) for side in x.shape[2:])
    hole = ((rows[:, None] - row).abs() < 0.3) & ((columns - column).abs() < 0.3)
    return mean + (x - mean) * (1 + 0.5 * contrast) * ~hole


def _uniform(x: Tensor, count: int) -> Tensor:
    return 2 * torch.rand(count, len(x), device=x.device) - 1


def _warped(x: Tensor, strength: float) -> Tensor:
    right, down = _uniform(x, 2) / 4
    turn, wide, tall, shear = strength * _uniform(x, 4)
    cos, sin = (turn * math.pi / 9).cos(), (turn * math.pi / 9).sin()
    matrix = torch.stack([1.4**wide * cos, 0.3 * shear - sin, right, sin, 1.4**tall * cos, down], 1).view(-1, 2, 3)
    return grid_sample(x, affine_grid(matrix, list(x.shape), False), padding_mode="border", align_corners=False)
