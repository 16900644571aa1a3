"""(1 - s) · source cross-entropy + s · cross-entropy on a few labelled target rows."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Batch, Method, Need
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class ErmLabelsConfig(TrainConfig):
    labels: int | None = within(None, 1, 10_000)
    """How many target labels. By default all of --labelled, or the 16 that the random selector would ask for."""
    label_share: float = within(0.1, 0, 1)
    """s, their share of the loss. Without it, so few rows would hardly count."""
    checkpoint: str = "last"
    """The weights to keep. Validation rows are from the source, and cannot see what the labels taught."""


class ErmLabels(Method[ErmLabelsConfig]):
    """ERM with the few target labels added to its data: the rival of spending them on selection."""

    Config = ErmLabelsConfig
    needs = (Need.TARGET_LABELS,)

    def loss(self, batch: Batch) -> Tensor:
        rows, size, share = self.data.labelled, len(batch.index), self.config.label_share
        assert rows is not None
        few = Batch(rows, torch.arange(len(rows), device=rows.y.device) if len(rows) <= size else self.draw(rows))
        logits = self.model(torch.cat([batch.x, few.x]))[0]
        return (1 - share) * cross_entropy(logits[:size], batch.y) + share * cross_entropy(logits[size:], few.y)
