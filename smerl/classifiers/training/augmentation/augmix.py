"""AugMix (Hendrycks et al., 2020): the loss on clean rows + 12 · JS(clean, one mixture of changes, another)."""

import math
from types import ModuleType

import torch
from torch import Tensor, nn
from torch.distributions import Dirichlet

from smerl.errors import InputError

CHAINS, DEPTH, WEIGHT = 3, 3, 12.0
MAX_LEVEL = 0.3
"""The largest share of an operation's full strength, which is AugMix's severity of 3 in 10."""


def kornia() -> ModuleType:
    try:
        import kornia
    except ImportError:
        raise InputError('Image augmentations need an extra: in the clone, run pip install ".[augment]".') from None
    return kornia


def randomly_changed(x: Tensor, chosen: Tensor | None = None) -> Tensor:
    """Apply one of nine operations to each image, or to the `chosen` ones. None adds noise, blur or brightness."""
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
    levels = MAX_LEVEL * (2 * torch.rand(len(x), device=x.device) - 1)
    for number, operation in enumerate(operations):
        if len(rows := ((picks == number) & (True if chosen is None else chosen)).nonzero()[:, 0]):
            changed[rows] = operation(x[rows].clamp(0, 1), levels[rows])
    return changed


def mixture(x: Tensor) -> Tensor:
    """Mix three chains of one to three operations in Dirichlet shares, and blend that with the image."""
    chains = x.repeat(CHAINS, 1, 1, 1)
    depths = torch.randint(DEPTH, (len(chains),), device=x.device)
    for depth in range(DEPTH):
        chains = randomly_changed(chains, depths >= depth)
    shares = Dirichlet(x.new_ones(CHAINS)).sample((len(x),))
    mixed = torch.einsum("nk,knchw->nchw", shares, chains.unflatten(0, (CHAINS, -1)))
    return x.lerp(mixed, torch.rand(len(x), 1, 1, 1, device=x.device))


def jensen_shannon(logits: Tensor) -> Tensor:
    """Return the mean divergence among the views in `logits`, of shape (heads, views, rows, classes)."""
    log_p = logits.log_softmax(-1)
    return (log_p.exp() * (log_p - log_p.logsumexp(1, keepdim=True) + math.log(log_p.shape[1]))).sum(-1).mean()


def consistency(model: nn.Module, x: Tensor) -> Tensor:
    return WEIGHT * jensen_shannon(model(torch.cat([x, mixture(x.repeat(2, 1, 1, 1))])).unflatten(1, (3, -1)))
