"""Spectral decoupling: the mean squared logit."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smerl.classifiers.methods.invariance.penalty import Domain, Penalised, PenaltyConfig
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class SdConfig(PenaltyConfig):
    penalty: float = within(0.1, 0, 10**9)
    """λ, the penalty's weight. Above 1 the whole loss is divided by it."""


class Sd(Penalised[SdConfig]):
    """Spectral decoupling (Pezeshki et al., 2021): keep an easy feature from starving the rest. It needs no domains."""

    Config = SdConfig
    needs = ()

    def penalty(self, domains: list[Domain]) -> Tensor:
        return torch.stack([own.logits.square().mean() for own in domains]).mean()
