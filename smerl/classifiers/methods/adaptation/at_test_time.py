"""Adapting a trained network to the rows at hand, without labels. The saved network never changes."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.training.models.networks import Network
from smerl.errors import InputError

FEWEST_ROWS, MOST_ROWS, BATCH, LEARNING_RATE = 64, 16_384, 128, 1e-3


def norms_of(network: nn.Module, way: str) -> list[nn.Module]:
    kinds = (_BatchNorm, nn.LayerNorm, nn.GroupNorm) if way == "entropy" else (_BatchNorm,)
    found: list[nn.Module] = [module for module in network.modules() if isinstance(module, kinds)]
    if not found or (way == "entropy" and not any(list(norm.parameters()) for norm in found)):
        raise InputError(f"--adapt {way} needs a model with normalisation layers. Add --batch-norm.")
    return found


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1).mean()


def _shuffled(inputs: Inputs, device: torch.device) -> Iterator[Tensor]:
    """A file may be sorted by class, and a batch of one class has misleading statistics."""
    rows = torch.randperm(len(inputs), generator=torch.Generator().manual_seed(0))[:MOST_ROWS].to(device)
    return (inputs[part] for part in rows.tensor_split(max(1, len(rows) // BATCH)))


def adapted(network: Network, inputs: Inputs, way: str) -> Network:
    """A copy with the batch-norm statistics of `inputs` (Li et al., 2016).

    With `entropy`, one pass of Tent (Wang et al., 2021) comes first: only the norms' scales and shifts learn.
    """
    network, device = copy.deepcopy(network).eval().requires_grad_(False), next(network.parameters()).device
    norms = norms_of(network, way)
    batch_norms = [norm.train() for norm in norms if isinstance(norm, _BatchNorm)]
    if way == "entropy":
        optimiser = torch.optim.Adam([w.requires_grad_() for norm in norms for w in norm.parameters()], LEARNING_RATE)
        with torch.enable_grad():
            for x in _shuffled(inputs, device):
                optimiser.zero_grad()
                entropy(network(x)).backward()
                optimiser.step()
    for norm in batch_norms:
        norm.reset_running_stats()
        norm.momentum = None  # a plain mean over the batches
    with torch.no_grad():
        for x in _shuffled(inputs, device) if batch_norms else ():
            network(x)
    return network.eval()
