"""CVaR DRO: the mean loss of the worst share α of each batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Batch, Method
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class CvarDroConfig(TrainConfig):
    alpha: float = within(0.2, 1e-4, 1)
    """The share of rows whose loss counts. At 1 this is ERM."""


def cvar(losses: Tensor, alpha: float) -> Tensor:
    """max Σ p · loss over distributions with p ≤ 1 / (α · rows)."""
    worst = alpha * len(losses)
    weights = (worst - torch.arange(len(losses), device=losses.device)).clamp(0, 1) / worst
    return losses.sort(descending=True).values @ weights.to(losses.dtype)


class CvarDro(Method[CvarDroConfig]):
    """Conditional value at risk, by batches (Levy et al., 2020). It needs no groups."""

    Config = CvarDroConfig
    regresses = True

    def loss(self, batch: Batch) -> Tensor:
        return cvar(self.losses(batch), self.config.alpha)
