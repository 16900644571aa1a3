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
    """The share α of each batch, with the highest losses, that counts. At 1 this is ERM."""


def cvar(losses: Tensor, alpha: float) -> Tensor:
    """Return the largest Σ p · loss over distributions with p ≤ 1 / (α · rows)."""
    worst = alpha * len(losses)
    weights = (worst - torch.arange(len(losses), device=losses.device)).clamp(0, 1) / worst
    return losses.sort(descending=True).values @ weights.to(losses.dtype)


class CvarDro(Method[CvarDroConfig]):
    """Conditional value at risk (Levy et al., 2020): minimise the highest losses in each batch. It needs no groups."""

    regresses = True

    def loss(self, batch: Batch) -> Tensor:
        return cvar(self.losses(batch), self.config.alpha)
