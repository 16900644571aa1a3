"""Pseudo-Label: source cross-entropy + λ · cross-entropy on the model's own confident labels for target rows."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from smerl.classifiers.method import Batch, Method, Need
from smerl.classifiers.methods.adaptation.config import AdaptingConfig
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class PseudoLabelConfig(AdaptingConfig):
    target_weight: float = within(1.0, 0, 1000)
    """λ. Pseudo-Label rises to it over the first half of the steps after the warm-up."""
    warmup: int | None = within(None, 0, 10**9)
    """Updates on the source alone first, by default a third. Earlier labels can lock the target into one class."""
    threshold: float = within(0.95, 0, 1)
    """The confidence from which a target row counts."""


C = TypeVar("C", bound=PseudoLabelConfig)


class PseudoLabel(Method[C]):
    """Self-training (Lee, 2013): take confident predictions on the target for labels."""

    Config = PseudoLabelConfig
    needs = (Need.TARGET,)
    graph_safe = False

    def warmup(self) -> int:
        return self.total // 3 if self.config.warmup is None else self.config.warmup

    def agreement(self, student: Tensor, teacher: Tensor) -> Tensor:
        """From two sets of logits for the same rows. A row below the threshold adds 0 to the mean."""
        confidence, labels = teacher.detach().softmax(-1).max(-1)
        sure = confidence >= self.config.threshold
        self.logged = {"confident_share": sure.float().mean()}
        return (cross_entropy(student, labels, reduction="none") * sure).mean()

    def loss(self, batch: Batch) -> Tensor:
        if self.step < self.warmup():
            return super().loss(batch)
        source, target = self.model(torch.cat([batch.x, self.target_batch()]))[0].tensor_split([len(batch.index)])
        weight = self.config.target_weight * min(1, 2 * (self.step - self.warmup()) / (self.total - self.warmup()))
        return cross_entropy(source, batch.y) + weight * self.agreement(target, target)
