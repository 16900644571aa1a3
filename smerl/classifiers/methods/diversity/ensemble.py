"""A deep ensemble: ERM several times over, each from its own initialisation and on its own batches."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Batch, Method, row_losses
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class EnsembleConfig(TrainConfig):
    members: int = within(5, 2, 64)
    """The number of networks. Training costs that many times as much as ERM."""


class Ensemble(Method[EnsembleConfig]):
    """A deep ensemble of independent networks. Their mean is the last candidate, and the default."""

    averaged = regresses = True

    def size(self) -> tuple[int, int]:
        return self.config.members, 1

    def loss(self, batch: Batch) -> Tensor:
        batches = [batch, *(Batch(batch.rows, self.draw(batch.rows)) for _ in self.model.members[1:])]
        pairs = zip(self.model.members, batches, strict=True)
        return torch.stack([row_losses(member(rows.x)[0], rows.y).mean() for member, rows in pairs]).sum()
