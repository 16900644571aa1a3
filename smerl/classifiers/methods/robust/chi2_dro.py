"""χ² DRO: the worst reweighting p of each batch of m rows with ½ mean (m·p - 1)² ≤ ρ."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Batch, Method
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class Chi2DroConfig(TrainConfig):
    radius: float = within(1.0, 0, 10**6)
    """The radius ρ of the χ² ball, which bounds how far the weights depart from uniform. At 0 this is ERM."""


def chi2_risk(losses: Tensor, radius: float) -> Tensor:
    """Return the worst reweighted loss. Its p ∝ (loss - η)₊ has a closed form on the top k rows, for the right k."""
    ordered = losses.sort(descending=True).values
    x = (ordered - ordered[0]).detach().double()
    k = torch.arange(1, len(x) + 1, device=x.device, dtype=x.dtype)
    mean = x.cumsum(0) / k
    spread = ((x * x).cumsum(0) / k - mean * mean).clamp(min=0).sqrt()
    room = k * (1 + 2 * radius) / len(x) - 1
    slope = torch.where(spread > 0, room.clamp(min=0).sqrt() / spread, 0)  # p = (1 + slope · (loss - mean)) / k
    next_is_out = (spread == 0) | (1 + slope * (x.roll(-1) - mean) <= 0)
    last = (((room >= 0) & next_is_out) | (k == len(x))).int().argmax(0, keepdim=True)
    p = (1 + slope[last] * (x - mean[last])) / k[last] * (k <= k[last])
    return ordered @ p.to(ordered.dtype)


class Chi2Dro(Method[Chi2DroConfig]):
    """χ² DRO (Levy et al., 2020): minimise the worst reweighting of each batch. It seldom raises accuracy.

    It needs no groups. As with `cvar-dro`, it lowers a rare group's log-loss, but the rows that it favours already make
    up most of ERM's gradient.

    This is the paper's batch estimator, solved exactly.
    """

    regresses = True

    def loss(self, batch: Batch) -> Tensor:
        return chi2_risk(self.losses(batch), self.config.radius)
