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
    """Conditional value at risk (Levy et al., 2020): minimise each batch's highest losses. It seldom raises accuracy.

    It needs no groups. It lowers a rare group's log-loss, by making the model less sure. Once a network fits most
    training rows, ERM's gradient comes from the same few rows, so the two differ little. Liu et al. (2021) also found
    that it attends to rows outside the rare groups; `jtt` is their remedy.

    This is the paper's batch estimator, solved exactly.
    """

    regresses = True

    def loss(self, batch: Batch) -> Tensor:
        return cvar(self.losses(batch), self.config.alpha)
