"""AugMix (Hendrycks et al., 2020): the loss on clean rows + 12 · JS(clean, one mixture of changes, another)."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Dirichlet

from smerl.classifiers.training.augmentation.operations import randomly_changed

CHAINS, DEPTH, WEIGHT = 3, 3, 12.0


def mixture(x: Tensor) -> Tensor:
    """Three chains of one to three operations, in Dirichlet shares; then a uniform share of that with the image."""
    chains = x.repeat(CHAINS, 1, 1, 1)
    depths = torch.randint(DEPTH, (len(chains),), device=x.device)
    for depth in range(DEPTH):
        chains = randomly_changed(chains, depths >= depth)
    shares = Dirichlet(x.new_ones(CHAINS)).sample((len(x),))
    mixed = torch.einsum("nk,knchw->nchw", shares, chains.unflatten(0, (CHAINS, -1)))
    return x.lerp(mixed, torch.rand(len(x), 1, 1, 1, device=x.device))


def jensen_shannon(logits: Tensor) -> Tensor:
    """Among the views in (heads, views, rows, classes), as a mean over heads and rows."""
    own = logits.log_softmax(-1)
    return (own.exp() * (own - own.logsumexp(1, keepdim=True) + math.log(own.shape[1]))).sum(-1).mean()


def consistency(model: nn.Module, x: Tensor) -> Tensor:
    return WEIGHT * jensen_shannon(model(torch.cat([x, mixture(x.repeat(2, 1, 1, 1))])).unflatten(1, (3, -1)))
