"""IRMv1: the mean over domains of (∂ risk / ∂ w)², where w = 1 scales the logits."""

import torch
from torch import Tensor

from smerl.classifiers.methods.invariance.penalty import Domain, Penalised, PenaltyConfig


class Irm(Penalised[PenaltyConfig]):
    """Invariant risk minimisation (Arjovsky et al., 2019): features on which one classifier is best in every domain."""

    Config = PenaltyConfig

    def penalty(self, domains: list[Domain]) -> Tensor:
        return torch.stack([squared_mean((own.residuals * own.logits).sum(-1)) for own in domains]).mean()


def squared_mean(slopes: Tensor) -> Tensor:
    """From the products of different rows. The square of a batch's mean would also punish the noise in it."""
    return (slopes.sum().square() - slopes.square().sum()) / max(1, len(slopes) * (len(slopes) - 1))
