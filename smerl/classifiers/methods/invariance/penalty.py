"""What the penalties share: (mean risk over domains + λ · penalty) / max(λ, 1), after a warm-up."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from smerl.classifiers.method import Batch
from smerl.classifiers.methods.invariance.domains import ByDomain, WarmupConfig
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class PenaltyConfig(WarmupConfig):
    penalty: float = within(1.0, 0, 10**9)
    """λ, the penalty's weight. Above 1 the whole loss is divided by it, and small batches make it too noisy."""
    warmup_penalty: float = within(0.0, 0, 10**9)
    """λ during the warm-up."""


class Domain(NamedTuple):
    """One domain's part of a batch, through the model."""

    batch: Batch
    features: Tensor
    logits: Tensor

    @property
    def risk(self) -> Tensor:
        return cross_entropy(self.logits, self.batch.y)

    @property
    def residuals(self) -> Tensor:
        """The gradient of each row's loss with respect to its logits."""
        return self.logits.softmax(-1) - one_hot(self.batch.y, self.logits.shape[-1])


C = TypeVar("C", bound=PenaltyConfig)


class Penalised(ByDomain[C]):
    def penalty(self, domains: list[Domain]) -> Tensor:
        raise NotImplementedError

    @property
    def weight(self) -> float:
        return self.config.warmup_penalty if self.warming else self.config.penalty

    def through_model(self, batches: list[Batch]) -> list[Domain]:
        """In one pass, so that batch normalisation sees the domains together."""
        features = self.member.features(torch.cat([batch.x for batch in batches]))
        parts = features.split([len(batch.index) for batch in batches])
        return [Domain(batch, own, self.member.logits(own)[0]) for batch, own in zip(batches, parts, strict=True)]

    def loss(self, batch: Batch) -> Tensor:
        domains = self.through_model(self.domain_batches())
        risk = torch.stack([domain.risk for domain in domains]).mean()
        if not self.weight:
            return risk
        penalty = self.penalty(domains)
        self.logged = {"risk": risk.detach(), "penalty": penalty.detach()}
        return risk + self.weight * penalty

    def regularised(self, loss: Tensor) -> Tensor:
        return super().regularised(loss) / max(self.weight, 1)


def spread(vectors: Tensor) -> Tensor:
    """The mean squared distance of (domains, size) from their mean."""
    return vectors.var(0, correction=0).sum()
