"""Fishr: the variance, across domains, of the variances of each row's gradient on the head."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from smerl.classifiers.methods.invariance.penalty import Domain, Penalised, PenaltyConfig, spread
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class FishrConfig(PenaltyConfig):
    smoothing: float = within(0.9, 0, 0.999)
    """How much of a domain's earlier variances it remembers."""


def gradient_variance(domain: Domain) -> Tensor:
    """A row's gradient is the outer product of its residuals and features, so none need be formed."""
    residuals, features = domain.residuals, pad(domain.features, (0, 1), value=1.0)
    mean, square = residuals.T @ features / len(features), residuals.square().T @ features.square() / len(features)
    return (square - mean.square()).flatten()


class Fishr(Penalised[FishrConfig]):
    """Invariant gradient variances (Ramé et al., 2022): match the curvature of the domains' risks."""

    Config = FishrConfig
    remembered: Tensor

    def setup(self) -> None:
        super().setup()
        size = sum(weight.numel() for weight in self.member.heads.parameters())
        self.register_buffer("remembered", torch.zeros(len(self.counts), size))

    def penalty(self, domains: list[Domain]) -> Tensor:
        ids, kept = torch.stack([own.batch.domain[0] for own in domains]), self.config.smoothing
        variances = torch.stack(list(map(gradient_variance, domains))).lerp(self.remembered[ids], kept)
        self.remembered[ids] = variances.detach()
        return spread(variances) / (1 - kept)  # only that share of them has a gradient
