"""V-REx: the variance of the domains' risks."""

import torch
from torch import Tensor

from smerl.classifiers.methods.invariance.penalty import Domain, Penalised, PenaltyConfig


class VRex(Penalised[PenaltyConfig]):
    """Risk extrapolation (Krueger et al., 2021): make every training domain equally hard."""

    Config = PenaltyConfig

    def penalty(self, domains: list[Domain]) -> Tensor:
        return torch.stack([own.risk for own in domains]).var(correction=0)
