"""The baselines: empirical risk minimisation, alone, with resampling, or with a few target labels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Batch, Method, Need, balanced
from smerl.classifiers.methods.adaptation import AdaptingConfig
from smerl.settings import within


class Erm(Method[TrainConfig]):
    """Empirical risk minimisation: plain training, which is the baseline."""

    is_plain = True
    regresses = True


@dataclass(frozen=True, kw_only=True)
class GroupConfig(TrainConfig):
    checkpoint: str = "val-worst-group"
    """The rule that picks the weights to keep: val-worst-group, val-accuracy, val-balanced, val-loss or last."""


@dataclass(frozen=True, kw_only=True)
class ClassConfig(TrainConfig):
    checkpoint: str = "val-balanced"
    """The rule that picks the weights to keep: val-balanced, val-accuracy, val-worst-group, val-loss or last."""


class ClassResampling(Method[ClassConfig]):
    """ERM with classes drawn equally often."""

    def sampling(self) -> Tensor:
        return balanced(self.data.train.y)


class GroupResampling(Method[GroupConfig]):
    """ERM with groups drawn equally often."""

    regresses = True
    needs = (Need.GROUPS_OR_DOMAINS,)

    def sampling(self) -> Tensor:
        return balanced(self.data.train.group)


@dataclass(frozen=True, kw_only=True)
class ErmLabelsConfig(AdaptingConfig):
    labels: int | None = within(None, 1, 10_000)
    """The number of target labels. By default, all of --labelled, or the 16 that the random selector would ask for."""
    label_share: float = within(0.1, 0, 1)
    """The target labels' share s of the loss. Without it, so few rows would hardly count."""


class ErmLabels(Method[ErmLabelsConfig]):
    """ERM with a few target labels in its loss: the alternative to spending them on selection.

    It minimises (1 - s) · source cross-entropy + s · cross-entropy on the labelled target rows.
    """

    needs = (Need.TARGET_LABELS,)

    def loss(self, batch: Batch) -> Tensor:
        rows, size, share = self.data.labelled, len(batch.index), self.config.label_share
        assert rows is not None
        target = Batch(rows, torch.arange(len(rows), device=rows.y.device) if len(rows) <= size else self.draw(rows))
        logits = self.model(torch.cat([batch.x, target.x]))[0]
        return (1 - share) * cross_entropy(logits[:size], batch.y) + share * cross_entropy(logits[size:], target.y)
