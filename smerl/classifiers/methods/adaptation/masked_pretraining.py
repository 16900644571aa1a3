"""Masked pretraining: learn to restore the hidden parts of source and target rows; then ERM from that trunk."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Batch, Method, Need, evaluating
from smerl.settings import within

PATCHES = 7
"""The number of patches along each side of an image."""


@dataclass(frozen=True, kw_only=True)
class MaskedPretrainingConfig(TrainConfig):
    pretraining_share: float = within(0.5, 0.01, 0.999)
    """The share of the steps that use no labels."""
    masked_share: float = within(0.5, 0.01, 0.99)
    """The probability that a patch of an image, or a feature of a vector, is hidden."""


class MaskedPretraining(Method[MaskedPretrainingConfig]):
    """A masked autoencoder's objective (He et al., 2022): restore hidden inputs first. Small trunks gain little.

    The paper pretrains a large transformer for hundreds of epochs. Ours works on any trunk, with a linear decoder,
    for half of the steps. On MNIST, a linear probe of those features is hardly better than ERM on the same labels.
    """

    needs = (Need.TARGET,)
    works_through_trunk = True

    def setup(self) -> None:
        with evaluating(self.model), torch.no_grad():
            size = self.member.stem(self.data.train.x[:1]).numel()
        self.decoder = nn.Linear(self.member.heads.in_features, size)

    def stages(self) -> tuple[int, ...]:
        return (max(1, int(self.config.pretraining_share * self.total)),)

    def mask(self, x: Tensor) -> Tensor:
        if x.ndim != 4:
            return torch.rand_like(x) < self.config.masked_share
        chances = interpolate(torch.rand(len(x), 1, PATCHES, PATCHES, device=x.device), x.shape[2:])
        return (chances < self.config.masked_share).expand_as(x)

    def loss(self, batch: Batch) -> Tensor:
        if self.step >= self.stages()[0]:
            return super().loss(batch)
        with torch.no_grad():  # an encoder that could move its own targets would collapse
            x = self.member.stem(torch.cat([batch.x, self.target_batch()]))
        hidden = self.mask(x)
        restored = self.decoder(self.member.trunk(x * ~hidden)).view_as(x)
        return ((restored - x).square() * hidden).sum() / hidden.sum().clamp(min=1)
