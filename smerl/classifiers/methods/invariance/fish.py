"""Fish: a step on each domain in random order gives θ̃; then θ ← θ + ε (θ̃ - θ)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim import Optimizer

from smerl.classifiers.method import Batch
from smerl.classifiers.methods.invariance.domains import ByDomain, WarmupConfig
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class FishConfig(WarmupConfig):
    outer_rate: float = within(0.5, 0, 1)
    """The outer step size ε: the share of the way that the weights move towards the inner loop's result."""


class Fish(ByDomain[FishConfig]):
    """Gradient matching (Shi et al., 2022): make the domains' gradients agree. We measured no clear gain.

    It raises their inner product to first order: it takes a step on each domain, and then goes part of the way back.
    Our inner steps are AdamW's.
    """

    def update(self, batch: Batch, optimiser: Optimizer) -> Tensor:
        if self.warming:
            return super().update(batch, optimiser)
        batches, before = self.domain_batches(), [weight.detach().clone() for weight in self.model.parameters()]
        losses = [self.descend(self.loss(batches[n]), optimiser) for n in torch.randperm(len(batches)).tolist()]
        for weight, start in zip(self.model.parameters(), before, strict=True):
            weight.detach().lerp_(start, 1 - self.config.outer_rate)
        return torch.stack(losses).mean()
