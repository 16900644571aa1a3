"""Fishr: the variance, across domains, of the variances of each row's gradient on the head."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from smerl.classifiers.methods.invariance.domains import DomainBatch, Penalised, PenaltyConfig, total_variance
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class FishrConfig(PenaltyConfig):
    smoothing: float = within(0.9, 0, 0.999)
    """The decay of the moving average of each domain's gradient variances."""


def gradient_variance(domain: DomainBatch) -> Tensor:
    """Return the variance of the rows' gradients on the head, which are outer products of residuals and features."""
    residuals, features = domain.residuals, pad(domain.features, (0, 1), value=1.0)
    mean, square = residuals.T @ features / len(features), residuals.square().T @ features.square() / len(features)
    return (square - mean.square()).flatten()


class Fishr(Penalised[FishrConfig]):
    """Invariant gradient variances (Ramé et al., 2022): match the curvature of the domains' risks."""

    remembered: Tensor

    def setup(self) -> None:
        super().setup()
        size = sum(weight.numel() for weight in self.member.heads.parameters())
        self.register_buffer("remembered", torch.zeros(len(self.counts), size))

    def penalty(self, domains: list[DomainBatch]) -> Tensor:
        decay = self.config.smoothing
        ids = torch.stack([domain.batch.domain[0] for domain in domains])
        variances = torch.stack(list(map(gradient_variance, domains))).lerp(self.remembered[ids], decay)
        self.remembered[ids] = variances.detach()
        return total_variance(variances) / (1 - decay)  # only that share of them has a gradient
